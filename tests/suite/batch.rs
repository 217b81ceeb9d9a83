//! Many ids in one call.

use std::collections::{BTreeMap, HashMap};

use cached_runtime::{Cache, Key, cache, key};
use futures_util::future::join_all;

use crate::support::{ABSENT, Answer, Db, Down, Found, Row, get_template_stats, ms, spawn};

#[cache(key = "v1:batched:<id>", ttl = 1h, lock, tag = "batched:<id>", skip(db))]
async fn one(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:batched:<ids[]>", ttl = 1h, lock, batch, tag = "batched:<ids[]>", skip(db))]
async fn many(db: &Db, ids: &[u64]) -> Result<HashMap<u64, Row>, Down> {
    db.read_many(ids).await
}

#[derive(Key)]
#[key("v1:named:<tenant>:<name>")]
struct NameKey<'a> {
    tenant: u8,
    name: &'a str,
}

#[cache(key = NameKey { tenant, name: &names[] }, ttl = 1h, batch, tag = "length:<tenant>:<return.id>", skip(db))]
async fn named(db: Db, tenant: u8, names: Vec<String>) -> BTreeMap<String, Row> {
    let mut rows = db
        .read_many(&names.iter().map(|name| name.len() as u64).collect::<Vec<_>>())
        .await
        .unwrap();
    names
        .into_iter()
        .map(|name| (name.clone(), rows.remove(&(name.len() as u64)).unwrap()))
        .collect()
}

on_every_store! {
    async fn the_body_sees_only_the_missing_ids(_, db) {
        one(db, 2).await.version();
        assert_eq!(many(db, &[]).await, Ok(HashMap::new()));
        assert_eq!(many(db, &[1, 2, 3, 1, ABSENT]).await.unwrap().len(), 3);
        assert_eq!((one(db, 3).await.version(), one(db, ABSENT).await), (0, Ok(None)));
        db.write(3);
        Cache::current().invalidate_tag(key!("batched:3")).await;
        assert_eq!(many(db, &[1, 2, 3, ABSENT]).await.unwrap()[&3].version, 1);
        assert_eq!(db.queries(), [&[2][..], &[1, 3, ABSENT], &[3]]);
    }

    async fn overlapping_batches_load_each_id_once(backend, db) {
        db.set_latency(ms(20));
        let (mut rng, processes) = (fastrand::Rng::with_seed(1), [(); 3].map(|()| backend.process()));
        let batches: Vec<Vec<u64>> = (0..30).map(|_| (0..40).map(|_| rng.u64(..200)).collect()).collect();
        let calls = batches.iter().zip(processes.iter().cycle()).map(|(ids, process)| process.scope(many(db, ids)));
        for (rows, ids) in join_all(calls).await.into_iter().zip(&batches) {
            assert!(ids.iter().all(|id| rows.as_ref().unwrap()[id].id == *id));
        }
        let mut loaded = db.queries().concat();
        loaded.sort_unstable();
        assert!(loaded.is_sorted_by(|one, next| one < next), "an id was loaded twice");
        for process in processes {
            assert_eq!(process.stats().await.template("v1:batched:<ids[]>").wait_timeouts, 0);
        }
    }
}

#[cache(key = "v1:respelled:<names[]>", ttl = 1h, batch)]
async fn respelled(names: &[String]) -> HashMap<String, u8> {
    names.iter().map(|name| (name.to_lowercase(), 1)).collect()
}

on_both_stores! {
    async fn an_id_that_comes_back_respelled_reaches_the_caller_and_is_not_cached_as_absent(_, _) {
        assert_eq!(respelled(&["A".into(), "b".into()]).await, [("a".into(), 1), ("b".into(), 1)].into());
        let figures = get_template_stats("v1:respelled:<names[]>").await;
        assert_eq!((figures.fills, figures.unstorable), (1, 1));
    }

    async fn an_invalidation_voids_only_its_own_id(_, db) {
        let names = || vec!["a".to_owned(), "bb".to_owned()];
        let mut hold = db.hold_next();
        let slow = spawn(named(db.clone(), 7, names()));
        hold.reached().await;
        db.write(2);
        Cache::current().invalidate_tag(key!("length:7:2")).await;
        drop(hold);
        slow.await.unwrap();
        assert_eq!(named(db.clone(), 7, names()).await["bb"].version, 1);
        assert_eq!(db.queries(), [&[1, 2][..], &[2]]);
    }

    async fn an_error_stores_nothing_and_frees_the_locks(backend, db) {
        db.set_down(true);
        assert_eq!(many(db, &[1, 2]).await, Err(Down));
        db.set_down(false);
        assert_eq!(backend.process().scope(many(db, &[1, 2])).await.unwrap().len(), 2);
        assert_eq!(get_template_stats("v1:batched:<ids[]>").await.fills, 0);
    }
}

on_stores! { [server]
    async fn one_read_covers_a_thousand_names(backend, db) {
        let (server, ids) = (backend.servers()[0], Vec::from_iter(0..1500));
        many(db, &ids).await.unwrap();
        let reads = server.calls("mget");
        assert_eq!(many(db, &ids).await.unwrap().len(), 1500);
        // Each id has an entry and a tag.
        assert_eq!((server.calls("mget") - reads, db.loads()), (3, 1));
    }
}
