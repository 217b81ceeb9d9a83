//! The methods of `Cache`.

use std::time::Duration;

use cached_runtime::{Cache, Delivery, Options, cache, key};
use futures_util::future::join_all;

use crate::support::{ABSENT, Answer, Db, Down, Found, Row, builder, ms, spawn, wait_until};

const HOUR: Options = Options::ttl(Duration::from_secs(3600));

async fn by_hand(db: &Db, id: u64) -> Answer {
    Cache::current()
        .get_or_load(key!("v1:manual:<id>"), HOUR.lock().tag(key!("manual")), || db.read(id))
        .await
}

#[cache(key = "v1:manual:<id>", ttl = 1h, tag = "manual", skip(db))]
async fn by_attribute(db: Db, id: u64) -> Answer {
    db.read(id).await
}

on_both_stores! {
    async fn get_or_load_shares_loads_and_entries_with_the_attribute(_, db) {
        db.set_latency(ms(50));
        join_all((0..20).map(|_| by_hand(db, 1))).await;
        assert_eq!((by_attribute(db.clone(), 1).await.version(), db.loads()), (0, 1));
        assert_eq!((by_attribute(db.clone(), ABSENT).await, by_hand(db, ABSENT).await, db.loads()), (Ok(None), Ok(None), 2));
        db.set_down(true);
        assert_eq!(by_hand(db, 2).await, Err(Down));
        db.set_down(false);
        assert_eq!(by_hand(db, 2).await.version(), 0);
    }

    async fn a_refusal_is_not_hidden_by_the_old_value(_, _) {
        let allowed = async |answer: Result<bool, u16>| {
            let options = Options::ttl(ms(50)).stale_if_error(ms(3_600_000)).transient(|status| *status >= 500);
            Cache::current().get_or_load(key!("v1:allowed-by-hand"), options, || async { answer }).await
        };
        assert_eq!(allowed(Ok(true)).await, Ok(true));
        tokio::time::sleep(ms(100)).await;
        assert_eq!(allowed(Err(503)).await, Ok(true));
        wait_until("the source is asked again", async || allowed(Err(403)).await == Err(403)).await;
        assert_eq!(allowed(Err(503)).await, Err(503));
    }

    async fn set_get_and_invalidate(backend, _) {
        let (cache, other, key) = (Cache::current(), backend.process(), key!("v1:greeting"));
        assert_eq!(other.get::<String>(&key).await, None);
        for text in ["hello", "again"] {
            assert!(cache.set(&key, text.to_owned(), HOUR).await);
            assert_eq!(other.get::<String>(&key).await.as_deref(), Some(text));
        }
        assert_eq!(other.get::<u8>(&key).await, None);
        assert_eq!(cache.invalidate(&key).await, Delivery::Delivered);
        assert_eq!(other.get::<String>(&key).await, None);
    }

    async fn of_two_sets_at_once_the_last_stays(_, _) {
        let (cache, key) = (Cache::current(), key!("v1:contended"));
        tokio::join!(biased; cache.set(&key, 1_u8, HOUR), cache.set(&key, 2_u8, HOUR));
        assert_eq!(cache.get(&key).await, Some(2_u8));
    }

    async fn set_voids_a_load_in_flight(_, db) {
        let mut hold = db.hold_next();
        let slow = spawn(by_attribute(db.clone(), 1));
        hold.reached().await;
        assert!(Cache::current().set(key!("v1:manual:1"), Row { id: 1, group: 1, version: 9 }, HOUR.tag(key!("manual"))).await);
        drop(hold);
        assert_eq!((slow.await.unwrap().version(), by_attribute(db.clone(), 1).await.version()), (0, 9));
    }

    async fn a_dropped_guard_invalidates(_, db) {
        by_hand(db, 1).await.version();
        let mut guard = Cache::current().invalidate_on_exit();
        guard.tag(key!("manual"));
        db.write(1);
        drop(guard);
        assert_eq!(by_hand(db, 1).await.version(), 1);
    }
}

on_every_store! {
    async fn clear_empties_the_cache_and_voids_loads(_, db) {
        join_all((1..3000).map(|id| by_hand(db, id))).await;
        let mut hold = db.hold_next();
        let slow = spawn(by_attribute(db.clone(), 0));
        hold.reached().await;
        assert_eq!(Cache::current().clear().await, Delivery::Delivered);
        drop(hold);
        slow.await.unwrap().version();
        join_all((0..3000).map(|id| by_hand(db, id))).await;
        assert_eq!(db.loads(), 6000);
    }
}

on_stores! { [server]
    async fn clear_spares_other_namespaces_and_other_programs(backend, db) {
        let server = backend.servers()[0];
        let [one, two] = ["one", " two: "].map(|name| builder(&server.url()).namespace(name).timeout(ms(20_000)).build().unwrap());
        server.command::<()>(&["SET", "one:v1:theirs", &"x".repeat(100), "EX", "100"]);
        server.command::<()>(&["LPUSH", "one:queue", "job"]);
        one.scope(by_hand(db, 1)).await.version();
        two.scope(by_hand(db, 1)).await.version();
        one.clear().await;
        let entries: Vec<_> = server.keys().into_iter().filter(|key| !key.contains('!')).collect();
        assert_eq!(entries, ["one:queue", "one:v1:theirs", "two:v1:manual:1"]);
        assert_eq!(["flushall", "flushdb", "del"].map(|command| server.calls(command)), [0; 3]);
    }
}
