//! A hit equals what the body returned, or the value is not stored.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::net::IpAddr;
use std::sync::Arc;

use cached_runtime::{Cache, Options, Value, cache, key};
use proptest::prelude::*;
use serde::{Deserialize, Serialize};

use crate::support::{
    Answer, Db, Found, Row, TestBackend, builder, get_template_stats, logs, ms, seeded,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Tree {
    Unit(()),
    Number(i64),
    Float(f64),
    Text(String),
    Maybe(Option<Option<Box<Tree>>>),
    Outcome(Result<u8, u8>),
    List(Vec<Tree>),
    Map(BTreeMap<i8, Tree>),
}

fn trees() -> impl Strategy<Value = Tree> {
    let leaves = prop_oneof![
        Just(Tree::Unit(())),
        any::<i64>().prop_map(Tree::Number),
        prop::num::f64::ANY.prop_map(Tree::Float),
        any::<String>().prop_map(Tree::Text),
        any::<Result<u8, u8>>().prop_map(Tree::Outcome),
    ];
    leaves.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            prop::option::of(prop::option::of(inner.clone().prop_map(Box::new)))
                .prop_map(Tree::Maybe),
            prop::collection::vec(inner.clone(), 0..3).prop_map(Tree::List),
            prop::collection::btree_map(any::<i8>(), inner, 0..3).prop_map(Tree::Map),
        ]
    })
}

#[cache(key = "v1:msgpack:<id>", ttl = 1m, skip(value))]
async fn msgpack<T: Value>(id: usize, value: &T) -> T {
    value.clone()
}

#[cache(key = "v1:json:<id>", ttl = 1m, codec = json, skip(value))]
async fn json<T: Value>(id: usize, value: &T) -> T {
    value.clone()
}

#[cache(key = "v1:bincode:<id>", ttl = 1m, codec = bincode, skip(value))]
async fn bincode<T: Value>(id: usize, value: &T) -> T {
    value.clone()
}

/// Whether MessagePack stored it. `Debug` is the judge, since the types need no `PartialEq`.
async fn round_trip<T: Value + Debug>(id: usize, value: T) -> bool {
    for _ in 0..2 {
        let results =
            [msgpack(id, &value).await, json(id, &value).await, bincode(id, &value).await];
        results.iter().for_each(|result| assert_eq!(format!("{result:?}"), format!("{value:?}")));
    }
    let entry = Cache::current().inspect(key!("v1:msgpack:<id>")).await.unwrap();
    entry.is_some_and(|entry| entry.content != "empty")
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Forgetful {
    #[serde(skip)]
    dropped: u8,
}

#[cache(key = "v1:forgetful:<dropped>", ttl = 1m)]
async fn forgetful(dropped: u8) -> Forgetful {
    Forgetful { dropped }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Tagged {
    Host { address: IpAddr },
}

#[cache(key = "v1:shape:<id>", ttl = 1m, skip(db))]
async fn row(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

/// It has neither `PartialEq` nor a `Debug` that shows the secret.
#[derive(Clone, Serialize, Deserialize)]
struct Account {
    name: String,
    #[serde(skip_serializing)]
    totp_secret: Option<String>,
}

impl Debug for Account {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

#[derive(Clone, Serialize, Deserialize)]
enum Members {
    Some { by_role: BTreeMap<u8, Vec<(IpAddr, Option<Account>)>> },
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Aliased {
    #[serde(alias = "a", alias = "z")]
    display_name: String,
    #[serde(default, alias = "remark", skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    timeout: std::time::Duration,
}

fn create_account() -> Account {
    Account { name: "ann".into(), totp_secret: Some("secret".into()) }
}

#[cache(key = "v1:account", ttl = 1m)]
async fn get_account() -> Account {
    create_account()
}

#[cache(key = "v1:members", ttl = 1m, codec = json)]
async fn get_members() -> Members {
    Members::Some { by_role: [(1, vec![([127, 0, 0, 1].into(), Some(create_account()))])].into() }
}

#[cache(key = "v1:aliased", ttl = 1m)]
async fn get_aliased() -> Vec<Aliased> {
    vec![Aliased { display_name: "ann".into(), note: None, timeout: ms(1) }]
}

on_both_stores! {
    async fn a_field_that_is_not_serialized_is_never_lost(_, _) {
        let (cache, options) = (Cache::current(), Options::ttl(ms(60_000)));
        for _ in 0..2 {
            let manual = cache.get_or_load(key!("v1:manual-account"), &options, async || Ok::<_, ()>(create_account()));
            let Members::Some { mut by_role } = get_members().await;
            let member = by_role.remove(&1).unwrap().remove(0).1.unwrap();
            for account in [manual.await.unwrap(), get_account().await, msgpack(1, &create_account()).await, member] {
                assert_eq!(account.totp_secret.as_deref(), Some("secret"));
            }
            let skipped = cache.get_or_load(key!("v1:manual-skipped"), &options, async || Ok::<_, ()>(Forgetful { dropped: 1 }));
            assert_eq!(skipped.await.unwrap().dropped, 1);
        }
        assert!(!cache.set(key!("v1:manual-account"), create_account(), &options).await);
        assert!(!cache.set(key!("v1:manual-skipped"), Forgetful { dropped: 1 }, &options).await);
    }

    async fn aliases_and_omitted_fields_do_not_prevent_caching(_, _) {
        assert_eq!(get_aliased().await[0].display_name, get_aliased().await[0].display_name);
        assert_eq!(get_template_stats("v1:aliased").await.loads, 1);
    }

    async fn values_come_back_equal_or_are_not_stored(_, _) {
        use proptest::strategy::ValueTree;
        let (mut runner, trees) = (proptest::test_runner::TestRunner::new(seeded(1)), trees());
        let mut stored = 0;
        for id in 0..400 {
            stored += usize::from(round_trip(id, trees.new_tree(&mut runner).unwrap().current()).await);
        }
        assert!((200..400).contains(&stored), "{stored} were stored");
    }

    async fn what_a_codec_would_change_is_not_stored(_, _) {
        assert!(!round_trip(1, vec![Some(None::<u8>)]).await);
        assert!(!round_trip(2, vec![Some(())]).await);
        assert!(!round_trip(3, vec![Ok::<u8, u8>(1), Err(2)]).await);
        assert!(round_trip(4, vec![Ok::<u8, u8>(1)]).await);
        assert!(round_trip(5, f64::NAN).await);
        assert!(round_trip(6, Arc::new((u128::MAX, String::from("a")))).await);
        assert!(round_trip(7, Tagged::Host { address: [127, 0, 0, 1].into() }).await);
        assert!(round_trip(8, None::<u8>).await);
    }

    async fn a_changed_shape_is_a_miss_and_is_replaced(_, db) {
        let id = 1;
        assert!(Cache::current().set(key!("v1:shape:<id>"), "an older type".to_owned(), Options::ttl(ms(60_000))).await);
        assert_eq!((row(db, 1).await.version(), row(db, 1).await.version(), db.loads()), (0, 0, 1));
        assert_eq!(Cache::current().get::<Row>(key!("v1:shape:<id>")).await.unwrap().id, 1);
    }

    async fn large_values_are_compressed_for_a_server(backend, _) {
        let text = "the same words again ".repeat(50_000);
        assert!(round_trip(1, text).await);
        assert_eq!(get_template_stats("v1:msgpack:<id>").await.largest_value < 10_000, !backend.is_embedded());
    }

    async fn values_over_a_limit_are_returned_and_not_stored(backend, _) {
        let cache = builder(&backend.url()).timeout(ms(20_000)).max_stored_size(1000).max_unpacked_size(100_000);
        let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(5000).collect();
        cache.build().unwrap().scope(async {
            assert!(!round_trip(1, noise).await);
            assert!(!round_trip(2, "a".repeat(200_000)).await);
            assert!(round_trip(3, "a".repeat(50_000)).await);
            assert_eq!(get_template_stats("v1:msgpack:<id>").await.oversized, 4);
        }).await;
    }
}

#[test]
fn a_type_that_drops_data_is_counted_and_warned_of_once() {
    TestBackend::embedded().run(async |_, _| {
        for _ in 0..3 {
            assert_eq!(forgetful(1).await.dropped, 1);
        }
        assert_eq!(get_template_stats("v1:forgetful:<dropped>").await.unstorable, 3);
        assert_eq!(logs::lines_with("values::forgetful").len(), 1);
    });
}
