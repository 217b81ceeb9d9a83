//! Tag versions, member sets and the log.

use std::collections::HashMap;
use std::time::Duration;

use cached_runtime::{Cache, Delivery, cache, key};
use futures_util::future::join_all;

use crate::support::{Answer, Db, Down, Found, Row, get_template_stats, spawn, wait_until};

#[cache(key = "v1:member:<id>", ttl = 1h, tag = "all", tag = "member:<id>", skip(db))]
async fn member(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:page:<ids>", ttl = 1h, tag = "shown:<return[].id>", tag = "asked:<ids[]>", skip(db))]
async fn page(db: Db, ids: Vec<u64>) -> Result<Vec<Row>, Down> {
    Ok(db.read_many(&ids).await?.into_values().collect())
}

on_every_store! {
    async fn a_tag_reaches_all_its_members_and_frees_them(backend, db) {
        let cache = Cache::current();
        join_all((0..2500).map(|id| member(db, id))).await;
        let members = cache.tag_members(key!("all")).await.unwrap();
        assert_eq!((members.len(), members[0].as_str()), (2500, "v1:member:0"));

        assert_eq!(cache.invalidate_tag(key!("all")).await, Delivery::Delivered);
        assert_eq!(cache.tag_members(key!("all")).await, Ok(vec![]));
        member(db, 7).await.version();
        assert_eq!(db.loads(), 2501);
        let is_gone = async |id: u64| id == 7 || cache.inspect(key!("v1:member:<id>")).await == Ok(None);
        // The embedded store leaves that to a task which a test's cache lacks. `memory.rs` covers it.
        wait_until("they are unlinked", async || backend.is_embedded() || !join_all((0..2500).map(is_gone)).await.contains(&false)).await;
        assert_eq!(cache.tag_members(key!("all")).await, Ok(vec!["v1:member:7".into()]));
    }
}

on_quick_stores! {
    async fn each_element_is_a_tag(_, db) {
        let (ids, cache) = (Vec::from_iter(0..1000), Cache::current());
        let read = async || page(db.clone(), ids.clone()).await.unwrap().len();
        assert_eq!((read().await, read().await, db.loads()), (1000, 1000, 1));
        cache.invalidate_tag(key!("shown:1000")).await;
        assert_eq!((read().await, db.loads()), (1000, 1));
        cache.invalidate_tag(key!("shown:999")).await;
        assert_eq!((read().await, db.loads()), (1000, 2));
        cache.invalidate_tag(key!("asked:500")).await;
        assert_eq!((read().await, db.loads()), (1000, 3));
    }

        async fn a_long_load_keeps_up_with_the_log(backend, db) {
        // The ring goes round twice for each load, and the second one's own tag is long gone from
        // it.
        for (id, own_tag, refused) in [(1, 0, 0), (2, 2, 1)] {
            let mut hold = db.hold_next();
            let slow = spawn(page(db.clone(), vec![id]));
            hold.reached().await;
            Cache::current().invalidate_tag(key!("shown:<own_tag>")).await;
            for _ in 0..3 {
                invalidate_others(12_000).await;
                let reads = || backend.servers().iter().map(|server| server.calls("getrange")).sum::<u64>();
                tokio::time::sleep(Duration::from_millis(250)).await;
                let before = reads();
                wait_until("the log is read", async || backend.is_embedded() || reads() > before).await;
            }
            drop(hold);
            slow.await.unwrap().unwrap();
            assert_eq!(get_template_stats("v1:page:<ids>").await.refused_fills, refused);
        }
    }
}

async fn invalidate_others(count: u32) {
    let cache = Cache::current();
    join_all((0..count).map(|other| cache.invalidate_tag(key!("other:<other>")))).await;
}

on_stores! { [embedded]
    async fn a_log_that_goes_round_between_two_reads_voids_the_load(_, db) {
        // The second round wraps around the end of the ring.
        for (id, others, refused) in [(1, 16_000, 0), (2, 1000, 0), (3, 16_385, 1)] {
            let mut hold = db.hold_next();
            let slow = spawn(page(db.clone(), vec![id]));
            hold.reached().await;
            invalidate_others(others).await;
            drop(hold);
            slow.await.unwrap().unwrap();
            assert_eq!(get_template_stats("v1:page:<ids>").await.refused_fills, refused);
        }
    }
}

#[cache(key = "v1:hours:<ids[]>", ttl = |hours| Duration::from_secs(hours * 3600), batch, tag = "hours")]
async fn hours(ids: &[u64]) -> HashMap<u64, u64> {
    ids.iter().map(|&id| (id, id)).collect()
}

on_stores! { [server]
    async fn a_tag_lasts_as_long_as_the_longest_lived_entry_of_a_batch(backend, _) {
        hours(&[2, 1, 5, 3]).await;
        for record in ["!tag:{hours}", "!members:{hours}"] {
            let left: u64 = backend.servers()[0].command(&["PTTL", record]);
            assert_eq!((left + 60_000) / 3_600_000, 5, "{record}");
        }
        assert_eq!(Cache::current().tag_members(key!("hours")).await.unwrap().len(), 4);
    }

    async fn deleting_a_tags_records_never_revives_an_entry(backend, db) {
        let server = backend.servers()[0];
        member(db, 1).await.version();
        // Without its set, the invalidation leaves the entry where it is.
        server.command::<()>(&["UNLINK", "!members:{all}"]);
        db.write(1);
        Cache::current().invalidate_tag(key!("all")).await;
        assert!(server.keys().contains(&"v1:member:1".into()));
        member(db, 2).await.version();
        server.command::<()>(&["UNLINK", "!tag:{all}", "!members:{all}"]);
        member(db, 3).await.version();
        assert_eq!(member(db, 1).await.version(), 1);
    }

    async fn a_hit_is_one_command_with_its_argument_tags(backend, db) {
        let server = backend.servers()[0];
        member(db, 1).await.version();
        let commands = || ["get", "mget", "evalsha"].map(|command| server.calls(command)).iter().sum::<u64>();
        let before = commands();
        member(db, 1).await.version();
        assert_eq!(commands() - before, 1);
    }
}
