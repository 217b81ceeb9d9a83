//! Patterns: the parts of a [`Group`](super::Group) that a value with many dependencies records.
//!
//! A group is a hash that many templates and tenants share. A pattern is text, so it has only the
//! names of one kind and one partition. It is derived from the rendered name, because a writer may
//! spell a name by any template.

use smallvec::SmallVec;

use super::names::{KeySpace, Kind, MAX_KEY_LEN, Name, is_shortened};
use super::template::{Segment, Template};

pub(super) const PATTERN: &str = "!pattern:{";
/// Stands for one segment that has a digit.
const ONE_SEGMENT: &str = "*";
/// Stands for all the remaining segments.
const ALL_SEGMENTS: &str = "**";

/// How much of a name its pattern keeps.
#[derive(Clone, Copy)]
pub(crate) enum Precision {
    /// Each segment without a digit: `*:user:*:name`.
    AllWords,
    /// The first such segment, unless it is the last one: `*:user:**`.
    FirstWord,
}

impl Precision {
    pub const ALL: [Self; 2] = [Self::AllWords, Self::FirstWord];
}

/// A parsed pattern.
pub(crate) struct Pattern<'a> {
    pub kind: Kind,
    pub partitions: &'a str,
    segments: &'a str,
}

fn has_digit(segment: &str) -> bool {
    segment.bytes().any(|byte| byte.is_ascii_digit())
}

/// Returns the partitions that `text` begins with, and the rest.
fn split_partitions(text: &str) -> (&str, &str) {
    let partitions = text.split_inclusive(':').take_while(|segment| segment.starts_with('@'));
    text.split_at(partitions.map(str::len).sum())
}

impl KeySpace {
    /// The name of a pattern's version, which is in the Cluster slot of its group's. `None` unless
    /// `member` is a key, a tag, a filter or the version of one. It is called on the root space.
    pub fn get_pattern_name(&self, member: &str, precision: Precision) -> Option<Name> {
        let (kind, text) = self.parse(self.owner_of(member))?;
        let (partitions, rendered) = split_partitions(text);
        let marker = match kind {
            Kind::Entry => "key",
            Kind::Tag => "tag",
            _ => "filter",
        };
        let mut segments: SmallVec<&str, 8> = rendered
            .split(':')
            .map(|segment| if has_digit(segment) { ONE_SEGMENT } else { segment })
            .collect();
        let kept_count = match precision {
            Precision::AllWords => is_shortened(rendered).then_some(segments.len() - 1),
            Precision::FirstWord => {
                let first_word = segments.iter().position(|segment| *segment != ONE_SEGMENT);
                Some(first_word.map_or(usize::MAX, |index| index + 1).min(segments.len() - 1))
            }
        };
        if let Some(kept_count) = kept_count {
            segments.truncate(kept_count);
            segments.push(ALL_SEGMENTS);
        }
        let group = self.group_version(self.group_of(member));
        let segments = segments.join(":");
        Some(
            [self.namespace(), PATTERN, &group, "}:", marker, ":", partitions, &segments]
                .concat()
                .into(),
        )
    }

    /// The patterns that a write to `member` invalidates.
    pub fn list_pattern_names(&self, member: &str) -> impl Iterator<Item = Name> {
        Precision::ALL.into_iter().filter_map(|precision| self.get_pattern_name(member, precision))
    }

    /// A quick test that may say `false` for two names with the same patterns, but never the reverse.
    pub fn have_same_patterns(&self, one: &str, other: &str) -> bool {
        let (one, other) = (self.owner_of(one), self.owner_of(other));
        let [mut segments, mut other_segments] =
            [one, other].map(|name| name.as_bytes().split(|byte| *byte == b':'));
        let is_variable =
            |segment: &[u8]| segment.iter().any(u8::is_ascii_digit) && !segment.contains(&b'@');
        let is_alike = |segment: &[u8]| {
            other_segments.next().is_some_and(|other| {
                segment.iter().eq(other) || (is_variable(segment) && is_variable(other))
            })
        };
        one.len().max(other.len()) < MAX_KEY_LEN / 2
            && segments.all(is_alike)
            && other_segments.next().is_none()
    }

    pub fn parse_pattern<'a>(&self, name: &'a str) -> Option<Pattern<'a>> {
        let text = name.strip_prefix(self.namespace())?.strip_prefix(PATTERN)?;
        let (marker, text) = text.split_once("}:")?.1.split_once(':')?;
        let kind = match marker {
            "key" => Kind::Entry,
            "tag" => Kind::Tag,
            _ => Kind::Filter,
        };
        let (partitions, segments) = split_partitions(text);
        Some(Pattern { kind, partitions, segments })
    }
}

impl Pattern<'_> {
    /// Whether one of its names can come from `template`.
    pub fn overlaps(&self, template: &Template) -> bool {
        let mut expected = template.segments.iter();
        for own in self.segments.split(':') {
            let is_match = match (own, expected.next()) {
                (_, None) => false,
                (ALL_SEGMENTS, _) => return true,
                (ONE_SEGMENT, Some(Segment::Literal(text))) => has_digit(text) || *text == own,
                (ONE_SEGMENT, Some(_)) => true,
                (_, Some(segment)) => segment.admits(own),
            };
            if !is_match {
                return false;
            }
        }
        expected.next().is_none()
    }
}

impl std::fmt::Display for Pattern<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kind = if self.kind == Kind::Tag { "tags" } else { "keys" };
        write!(f, "{kind} {}{}", self.partitions, self.segments)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::{KeySpace, Name};
    use crate::key::intern;

    fn list_patterns(member: &str) -> Vec<Name> {
        KeySpace::new("n1").list_pattern_names(&format!("n1:{member}")).collect()
    }

    #[test]
    fn the_names_are_fixed() {
        let expected = ["key:*:user:*:posts", "key:*:user:**"]
            .map(|text| format!("n1:!pattern:{{n1:!group:820}}:{text}"));
        assert_eq!(list_patterns("!version:{n1:v1:user:7:name}")[1], expected[1]);
        assert_eq!(list_patterns("v1:user:7:posts"), expected);
        assert_eq!(list_patterns("!tag:{user:7}")[0], "n1:!pattern:{n1:!group:521}:tag:user:*");
        assert_eq!(
            list_patterns("@acme:v1:user:7")[0],
            "n1:!pattern:{n1:!group:898}:key:@acme:*:user:*"
        );
        assert!(list_patterns("!group:5").is_empty());
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(4000) })]

        #[test]
        fn the_quick_test_is_right_when_it_says_true(
            one in "(@[a1]:)?([a12]{1,2}:){0,2}[a12]",
            other in "(@[a1]:)?([a12]{1,2}:){0,2}[a12]",
            is_tag: bool,
        ) {
            let root = KeySpace::new("");
            let [one, other] = [one, other].map(|text| if is_tag { format!("!tag:{{{text}}}") } else { text });
            if root.have_same_patterns(&one, &other) {
                prop_assert!(root.list_pattern_names(&one).eq(root.list_pattern_names(&other)));
            }
        }

        #[test]
        fn a_pattern_overlaps_the_template_of_its_member(first in "[a1]{1,600}", second in "[a1]{1,3}") {
            let (root, template) = (KeySpace::new(""), intern("v1:<first>:item:x<second>"));
            let name = root.key(|out| out.literal(&format!("v1:{first}:item:x{second}")));
            for pattern in root.list_pattern_names(&name) {
                prop_assert!(root.parse_pattern(&pattern).unwrap().overlaps(template));
            }
        }
    }
}
