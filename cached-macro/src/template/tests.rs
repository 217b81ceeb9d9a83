use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Segment, Step, Style, Template};

fn print(template: &Template) -> String {
    let print = |segment: &Segment| match segment {
        Segment::Literal(text) => text.clone(),
        Segment::Version(version) => format!("v{version}"),
        Segment::Value { before, placeholder, after } => {
            format!("{before}{}{after}", placeholder.text)
        }
    };
    template.segments.iter().map(print).collect::<Vec<_>>().join(":")
}

#[test]
fn a_placeholder_has_a_style_a_root_and_steps() {
    let template = Template::parse("item:n-<#return.items[].0>.json").unwrap();
    let placeholder = template.placeholders().next().unwrap();
    assert_eq!((placeholder.style, placeholder.root.as_str()), (Style::Hashed, "return"));
    assert_eq!(
        placeholder.steps,
        [Step::Field("items".into()), Step::Each, Step::Field("0".into())]
    );
    assert_eq!(template.outline(), "item:n-<>.json");
}

#[test]
fn only_the_first_plain_version_counts() {
    let segments = Template::parse("v01:v2:v3").unwrap().segments;
    assert_eq!(
        segments,
        [Segment::Literal("v01".into()), Segment::Version(2), Segment::Literal("v3".into())]
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4096, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_is_refused_or_parsed_without_loss(text in r"([<>:%#.\[\]{}v01aé_r ]|<a>|\[\]|\PC){0,12}") {
        if let Ok(template) = Template::parse(&text) {
            prop_assert_eq!(print(&template), text.as_str());
            prop_assert_eq!(template.placeholders().count(), text.matches('<').count());
        }
    }

    #[test]
    fn well_formed_templates_parse(text in r"v[1-9](:([a-z-]{1,4}|[a-z]?<[%#]?[a-z]{1,3}(\.[a-z]{1,3}|\[\]){0,3}>)){0,5}") {
        prop_assert!(Template::parse(&text).unwrap().has_version());
    }
}
