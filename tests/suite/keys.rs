//! How values render, and that different ones never render alike.

use std::collections::HashMap;
use std::fmt::Debug;

use cached_runtime::{Cache, Key, KeyPart, cache, invalidate, key};
use proptest::prelude::*;

use crate::support::{Answer, Db, Found, seeded};

#[derive(Clone, Debug, PartialEq, KeyPart)]
struct UserId(u64);

#[derive(KeyPart)]
struct TypedId<T>(u64, std::marker::PhantomData<T>);

#[derive(Clone, Debug, PartialEq, KeyPart)]
enum Sort {
    Newest,
    Near(i32, i32),
    By { column: String },
}

#[derive(Clone, Debug, PartialEq, KeyPart)]
struct Filter<T> {
    words: Vec<T>,
    sort: Option<Sort>,
    #[key_part(display)]
    address: std::net::SocketAddr,
}

#[derive(Key)]
#[key("v2:item:<id>")]
struct ItemKey {
    id: u64,
}

#[derive(Key)]
#[key("group:<0>")]
struct GroupTag(u64);

fn text(part: impl KeyPart) -> String {
    key!("<part>").to_string()
}

#[test]
fn values_render_as_documented() {
    let (id, day) = (42, "2027-01-04 10:00");
    assert_eq!(key!("v2:product:<id>").to_string(), "v2:product:42");
    assert_eq!(key!("day:<%day>").to_string(), "day:2027-01-04%2010%3A00");
    assert_eq!(ItemKey { id: 7 }.text(), "v2:item:7");
    assert_eq!(text("{a}:!@é"), "%7Ba%7D%3A%21%40%C3%A9");
    assert_eq!(
        text((-1, true, 'x', "", None::<u8>, [Some(None), Some(Some(1))])),
        "(-1,true,x,'',~,[~~,1])"
    );
    assert_eq!(text(uuid::Uuid::max()), "ffffffff-ffff-ffff-ffff-ffffffffffff");
    let filter = Filter {
        words: vec!["a"],
        sort: Some(Sort::Near(1, 2)),
        address: ([127, 0, 0, 1], 80).into(),
    };
    assert_eq!(text(filter), "([a],Near(1,2),127.0.0.1%3A80)");
}

#[test]
fn equal_values_render_equally_across_types() {
    assert_eq!(
        [text(7_u32), text(7_i64), text(UserId(7)), text(Box::new(7_u8)), text(Some(7))],
        ["7"; 5]
    );
    assert_eq!(text(TypedId::<f64>(7, std::marker::PhantomData)), "7");
    assert_eq!(text("a b"), text(String::from("a b")));
    assert_eq!(text([1, 2]), text(vec![1_u8, 2]));
}

#[test]
fn a_hashed_part_and_debug_hide_the_value() {
    let token = "hunter2";
    let hashed = key!("v1:session:<#token>").to_string();
    assert!(!hashed.contains(token) && hashed.len() == "v1:session:".len() + 32, "{hashed}");
    assert!(!format!("{:?}", key!("v1:session:<token>")).contains(token));
}

/// A small alphabet of the characters that mean something, so that near-collisions are common.
fn tricky() -> impl Strategy<Value = String> + Clone {
    r"(:|,|%|3A|~|'|\[|\]|\(|\)|a|Newest){0,3}"
}

fn all_distinct<T: PartialEq + Debug>(values: Vec<T>, render: impl Fn(&T) -> String) {
    let mut seen = HashMap::new();
    for value in &values {
        assert_eq!(*seen.entry(render(value)).or_insert(value), value);
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn different_arguments_never_render_the_same_key(values in prop::collection::vec((tricky(), tricky()), 1000)) {
        all_distinct(values, |(left, right)| key!("v1:<left>:<%right>").to_string());
    }

    #[test]
    fn nor_do_nested_ones(values in prop::collection::vec(
        prop::option::of(prop::collection::vec(prop::option::of(prop::option::of(tricky())), 0..3)), 1000
    )) {
        all_distinct(values, |value| text(value));
    }

    #[test]
    fn nor_do_derived_ones(values in prop::collection::vec((prop_oneof![
        Just(Sort::Newest),
        (-1..2, -1..2).prop_map(|(x, y)| Sort::Near(x, y)),
        tricky().prop_map(|column| Sort::By { column }),
    ], tricky()), 1000)) {
        all_distinct(values, |value| text(value));
    }

    #[test]
    fn no_value_forges_a_separator_or_a_hash_tag(value in any::<String>()) {
        prop_assert_eq!(text(&value).find([':', '{', '}', '!', '@', '#', ' ', '*']), None);
    }
}

#[cache(key = "v1:text:<text>", ttl = 1m, tag = "text:<text>")]
async fn echo(text: &str) -> String {
    text.to_owned()
}

#[cache(key = ItemKey { id }, ttl = 1m, tag = GroupTag(return.group), skip(db))]
async fn item(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[invalidate(key = ItemKey { id: ids[] })]
async fn write_items(db: &Db, ids: &[u64]) {
    ids.iter().for_each(|id| db.write(*id));
}

#[invalidate(key = "v2:item:<versions[].0>")]
async fn write_map(db: &Db, versions: HashMap<u64, u32>) {
    versions.into_keys().for_each(|id| db.write(id));
}

on_both_stores! {
    async fn a_map_yields_its_keys_and_values(_, db) {
        item(db, 1).await.version();
        write_map(db, [(1, 1)].into()).await;
        assert_eq!(item(db, 1).await.version(), 1);
    }

    async fn long_keys_keep_their_head_and_stay_apart(backend, _) {
        let texts = ["a", "b"].map(|end| "é".repeat(5000) + end);
        for text in texts.iter().chain(&texts) {
            assert_eq!(echo(text).await, *text);
        }
        assert_eq!(crate::support::get_template_stats("v1:text:<text>").await.hits(), 2);
        for key in backend.servers().iter().flat_map(|server| server.keys()).filter(|key| !key.starts_with('!')) {
            assert!(key.len() <= 512 && key.starts_with("v1:text:%C3%A9"), "{key}");
        }
    }

    async fn a_declared_key_joins_readers_writers_and_manual_calls(_, db) {
        item(db, 1).await.version();
        write_items(db, &[1, 2]).await;
        assert_eq!(item(db, 1).await.version(), 1);
        db.write(1);
        Cache::current().invalidate_tag(GroupTag(1)).await;
        assert_eq!(item(db, 1).await.version(), 2);
        assert_eq!(Cache::current().get(ItemKey { id: 1 }).await, item(db, 1).await.unwrap());
    }
}

#[test]
fn equal_decimals_render_equally() {
    let decimal = |number: &str| text(number.parse::<rust_decimal::Decimal>().unwrap());
    assert_eq!(
        ["0.2", "0.20", "-0.00", "100", "100.0"].map(decimal),
        ["0.2", "0.2", "0", "100", "100"]
    );
}

#[test]
fn an_instant_renders_equally_in_every_zone_and_crate() {
    let (seconds, nanos) = (1_800_000_000, 250_000_000);
    for hours in [0, 2, -11] {
        let chrono = chrono::DateTime::from_timestamp(seconds, nanos as u32).unwrap();
        let jiff = jiff::Timestamp::new(seconds, nanos).unwrap();
        let time = time::OffsetDateTime::from_unix_timestamp(seconds)
            .unwrap()
            .replace_nanosecond(nanos as u32);
        let parts =
            [
                text(chrono.with_timezone(
                    &chrono::FixedOffset::east_opt(i32::from(hours) * 3600).unwrap(),
                )),
                text(jiff),
                text(jiff::ZonedDateTime::new(jiff, jiff::tz::offset(hours).to_time_zone())),
                text(time.unwrap().to_offset(time::UtcOffset::from_hms(hours, 0, 0).unwrap())),
            ];
        assert_eq!(parts, [(); 4].map(|()| text("2027-01-15T08:00:00.25Z")));
    }
    assert_eq!(text(jiff::civil::date(2027, 1, 4)), "2027-01-04");
}

#[test]
fn a_template_that_is_known_by_its_text_is_that_of_the_macro() {
    use cached_runtime::private::{intern, placeholders_of};
    let (id, r#type) = (1, 2);
    let template = cached_runtime::Key::template(&cached_runtime::key!(
        "shop:v01:v2:v3:a<id>b:<#id>:<%r#type>:v"
    ));
    assert_eq!(intern(template.text), template);
    assert_eq!(Vec::from_iter(placeholders_of(template.text)), ["id", "id", "type"]);
}
