//! How long entries live, and which values get one.

use std::time::Duration;

use cached_runtime::{Cache, cache, key};
use tokio::time::sleep;

use crate::support::{ABSENT, Answer, Db, Down, Found, get_template_stats, ms};

#[cache(key = "v1:short:<id>", ttl = 700ms, xfetch = off, skip(db))]
async fn short(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:jittered:<id>", ttl = 1000, jitter = 10%, lock, tag = "group:<return.group>", tag = "all", skip(db))]
async fn jittered(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:negative:<id>", ttl = 1h, skip(db))]
async fn negative(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:never-negative:<id>", ttl = 1h, negative_ttl = off, skip(db))]
async fn never_negative(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:brief-negative:<id>", ttl = 1h, negative_ttl = 5s, skip(db))]
async fn brief_negative(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:token:<id>", ttl = |row| Duration::from_secs(row.group * 100), jitter = 10%, skip(db))]
async fn token(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:picky:<id>", ttl = 1m, when = id > 0, keep = |row| row.version > 0, skip(db))]
async fn picky(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:hot:<id>", ttl = 2s, skip(db))]
async fn hot(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:eager:<id>", ttl = 10s, xfetch = 1e9, skip(db))]
async fn eager(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

/// The whole time for which it is fresh, in seconds.
async fn lifetime(key: impl AsRef<str>) -> Option<f64> {
    let entry =
        Cache::current().inspect(key).await.unwrap().filter(|entry| entry.content != "empty")?;
    Some((entry.age + entry.ttl).as_secs_f64())
}

on_both_stores! {
    async fn an_entry_is_served_until_its_ttl(_, db) {
        short(db, 1).await.version();
        db.write(1);
        assert_eq!(short(db, 1).await.version(), 0);
        sleep(ms(750)).await;
        assert_eq!(short(db, 1).await.version(), 1);
    }

    async fn jitter_spreads_expiries_over_its_range(backend, db) {
        let mut tenths = [0; 10];
        for id in 0..500 {
            jittered(db, id).await.version();
            let lifetime = lifetime(key!("v1:jittered:<id>")).await.unwrap();
            assert!((1000.0..=1100.0).contains(&lifetime), "{lifetime}");
            tenths[((lifetime - 1000.0) / 10.001) as usize] += 1;
        }
        assert!(tenths.iter().all(|count| (15..100).contains(count)), "{tenths:?}");

        db.set_down(true);
        assert_eq!(jittered(db, 1000).await, Err(Down));
        for server in backend.servers() {
            assert!(server.keys().len() > 520);
            server.keys().iter().for_each(|key| assert!(server.command::<i64>(&["PTTL", key]) > 0, "{key} has no TTL"));
        }
    }

    async fn none_has_a_ttl_of_its_own(_, db) {
        let id = ABSENT;
        for _ in 0..2 {
            let answers = [negative(db, id).await, brief_negative(db, id).await, never_negative(db, id).await, jittered(db, id).await];
            assert_eq!(answers, [Ok(None), Ok(None), Ok(None), Ok(None)]);
        }
        assert_eq!(lifetime(key!("v1:negative:<id>")).await, Some(30.0));
        assert_eq!(lifetime(key!("v1:brief-negative:<id>")).await, Some(5.0));
        // Neither with `off`, nor with a tag that a `None` cannot have.
        assert_eq!(db.loads(), 2 + 2 * 2);
    }

    async fn a_values_own_deadline_is_a_ceiling(_, db) {
        for id in (0..100).map(|tens| tens * 10 + 3) {
            token(db, id).await.version();
            assert!((270.0..=300.0).contains(&lifetime(key!("v1:token:<id>")).await.unwrap()));
        }
        token(db, 10).await.version();
        assert_eq!(lifetime("v1:token:10").await, None);
    }

    async fn when_and_keep_decide_what_is_stored(_, db) {
        db.write(0);
        db.write(2);
        for id in [0, 0, 1, 1, 2, 2] {
            picky(db, id).await.version();
        }
        assert_eq!(db.queries(), [[0], [0], [1], [1], [2]]);
        assert_eq!(Cache::current().inspect("v1:picky:0").await, Ok(None));
    }

    async fn xfetch_renews_a_hot_key_before_it_expires(_, db) {
        db.set_latency(ms(100));
        while db.loads() < 3 {
            hot(db, 1).await.version();
            sleep(ms(2)).await;
        }
        let figures = get_template_stats("v1:hot:<id>").await;
        assert_eq!((figures.misses, figures.early_refreshes), (1, 2));
    }
}

on_stores! { [embedded]
    async fn xfetch_waits_for_the_last_fifth_and_survives_a_failure(_, db) {
        db.set_latency(ms(1));
        eager(db, 1).await.version();
        sleep(ms(7900)).await;
        assert_eq!((eager(db, 1).await.version(), db.loads()), (0, 1));
        sleep(ms(200)).await;
        db.set_down(true);
        assert_eq!((eager(db, 1).await.version(), eager(db, 1).await.version(), db.loads()), (0, 0, 2));
    }
}
