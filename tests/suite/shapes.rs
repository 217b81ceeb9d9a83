//! An entry is a miss for a reader whose type has changed, and a value that would come back
//! different is not stored.

use std::collections::HashMap;
use std::fmt::Debug;

use cached_runtime::{Cache, Codec, Options, cache, key};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::support::{Down, get_template_stats, ms};

macro_rules! types {
    ($($item:item)*) => {$(#[derive(Clone, Debug, Default, Serialize, Deserialize)] $item)*};
}

types! {
    struct User { id: u32, banned_until: Option<u32> }
    struct SameUser { id: u32, banned_until: Option<u32> }
    struct Renamed { id: u32, blocked_until: Option<u32> }
    struct Removed { id: u32 }
    struct Retyped { id: i64, banned_until: Option<u32> }
    struct WithOption { id: u32, banned_until: Option<u32>, note: Option<u32> }
    struct WithDefault { id: u32, banned_until: Option<u32>, #[serde(default)] score: u32 }
    struct WithSkipped {
        id: u32,
        banned_until: Option<u32>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        roles: Vec<u32>,
    }
    struct Flattened<T> { page: u32, #[serde(flatten)] user: T }
    #[serde(tag = "kind")]
    enum Tagged<T> { #[default] Nobody, Member { user: T } }
    #[serde(tag = "kind")]
    enum Standing { #[default] New, Trial { until: Option<u32> }, Banned { until: Option<u32> } }
    #[serde(tag = "kind")]
    enum RenamedStanding {
        Trial { until: Option<u32> },
        Banned { banned_until: Option<u32> },
        #[default]
        #[serde(other)]
        Unknown,
    }
    #[serde(untagged)]
    enum Access { #[default] Unknown, Granted { user: u32 }, Denied { user: u32 } }
    struct Login { name: String, #[serde(skip)] password_hash: String }
}

trait Value: Debug + Clone + Serialize + DeserializeOwned + Send + Sync + 'static {}
impl<T: Debug + Clone + Serialize + DeserializeOwned + Send + Sync + 'static> Value for T {}

/// Stores one value, and says whether a reader of the other's type is served it.
async fn is_hit(codec: Codec, stored: impl Value, reader: impl Value) -> bool {
    let (cache, options) = (Cache::current(), || Options::ttl(ms(60_000)).codec(codec));
    cache.set(key!("v1:shaped"), stored, options()).await;
    assert!(cache.inspect("v1:shaped").await.unwrap().is_some());
    let mut is_hit = true;
    let load = || async {
        is_hit = false;
        Ok::<_, Down>(reader)
    };
    assert!(cache.get_or_load(key!("v1:shaped"), options(), load).await.is_ok());
    is_hit
}

/// At the top, deep inside, in a tagged enum and flattened.
async fn hits<T: Value + Default>() -> Vec<bool> {
    fn deep<T>(user: T) -> HashMap<String, Vec<(u8, Option<T>)>> {
        [("team".into(), vec![(1, Some(user))])].into()
    }
    let (old, new, mut hits) = (|| User { id: 1, banned_until: Some(9) }, T::default, Vec::new());
    for codec in [Codec::Msgpack, Codec::Json, Codec::Bincode] {
        hits.push(is_hit(codec, old(), new()).await);
        hits.push(is_hit(codec, deep(old()), deep(new())).await);
        if codec != Codec::Bincode {
            hits.push(
                is_hit(codec, Tagged::Member { user: old() }, Tagged::Member { user: new() }).await,
            );
            hits.push(
                is_hit(
                    codec,
                    Flattened { page: 1, user: old() },
                    Flattened { page: 1, user: new() },
                )
                .await,
            );
        }
    }
    hits
}

#[cache(key = "v1:banned", ttl = 1h)]
async fn renamed() -> Renamed {
    Renamed { id: 1, blocked_until: Some(9) }
}

#[cache(key = "v1:login", ttl = 1h)]
async fn login() -> Vec<Login> {
    vec![Login { name: "ada".into(), password_hash: "hash".into() }]
}

#[cache(key = "v1:accesses", ttl = 1h)]
async fn accesses() -> Vec<Access> {
    vec![Access::Denied { user: 1 }]
}

#[cache(key = "v1:directory", ttl = 1h)]
async fn directory() -> HashMap<u32, User> {
    (0..100).map(|id| (id, User { id, banned_until: None })).collect()
}

on_both_stores! {
    async fn an_unchanged_shape_is_a_hit(_, _) {
        assert_eq!(hits::<SameUser>().await, [true; 10]);
    }

    async fn a_changed_shape_is_a_miss(_, _) {
        assert_eq!(hits::<Renamed>().await, [false; 10]);
        assert_eq!(hits::<Removed>().await, [false; 10]);
        assert_eq!(hits::<Retyped>().await, [false; 10]);
        assert_eq!(hits::<WithOption>().await, [false; 10]);
        assert_eq!(hits::<WithDefault>().await, [false; 10]);
        let mut with_skipped = hits::<WithSkipped>().await;
        // Serde tells no serializer of a field that it skips in a flattened struct.
        with_skipped.remove(7);
        with_skipped.remove(3);
        assert_eq!(with_skipped, [false; 8]);
    }

    async fn one_variant_does_not_vouch_for_another(_, _) {
        let (until, reader) = (Some(9), RenamedStanding::default);
        assert!(is_hit(Codec::Msgpack, Standing::Trial { until }, reader()).await);
        assert!(!is_hit(Codec::Msgpack, Standing::Banned { until }, reader()).await);
        assert!(!is_hit(Codec::Msgpack, Standing::New, reader()).await);
    }

    async fn a_banned_user_stays_banned_after_a_rename(_, _) {
        let old = User { id: 1, banned_until: Some(9) };
        Cache::current().set(key!("v1:banned"), old, Options::ttl(ms(60_000))).await;
        assert_eq!((renamed().await.blocked_until, renamed().await.blocked_until), (Some(9), Some(9)));
        let figures = get_template_stats("v1:banned").await;
        assert_eq!((figures.loads, figures.undecodable > 0), (1, true));
    }

    async fn a_skipped_field_is_never_served_empty(_, _) {
        for _ in 0..2 {
            assert_eq!(login().await[0].password_hash, "hash");
        }
    }

    async fn an_untagged_variant_never_comes_back_as_its_twin(_, _) {
        for _ in 0..2 {
            let denied = || async { Ok::<_, Down>(Access::Denied { user: 1 }) };
            let access = Cache::current().get_or_load(key!("v1:access"), Options::ttl(ms(60_000)), denied).await;
            assert!(matches!(access, Ok(Access::Denied { .. })));
            assert!(matches!(accesses().await[..], [Access::Denied { .. }]));
        }
    }

    async fn the_order_of_a_map_is_no_difference(_, _) {
        assert_eq!((directory().await.len(), directory().await.len()), (100, 100));
        assert_eq!(get_template_stats("v1:directory").await.loads, 1);
    }
}
