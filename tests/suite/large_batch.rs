//! Batches with so many bytes that other workers help to decode them.

use std::collections::{HashMap, HashSet};
use std::sync::{Condvar, Mutex};
use std::thread::{self, ThreadId};
use std::time::Duration;

use cached_runtime::cache;
use serde::{Deserialize, Deserializer, Serialize};
use test_servers::Server;

use crate::support::{ABSENT, Db, Row, connect, get_template_stats, spawn, wait_until};

const IDS: u64 = 1200;

#[derive(Clone, Serialize, Deserialize)]
struct Page {
    row: Row,
    text: String,
}

async fn read_pages(db: &Db, ids: &[u64]) -> HashMap<u64, Page> {
    let rows = db.read_many(ids).await.unwrap().into_iter();
    rows.map(|(id, row)| (id, Page { row, text: format!("{id:400}") })).collect()
}

#[cache(key = "v1:page:<ids[]>", ttl = 1h, batch, tag = "page:<ids[]>", skip(db))]
async fn pages(db: &Db, ids: &[u64]) -> HashMap<u64, Page> {
    read_pages(db, ids).await
}

#[cache(key = "v1:page:<ids[]>", ttl = 1h, batch, skip(db))]
async fn untagged_pages(db: &Db, ids: &[u64]) -> HashMap<u64, Page> {
    read_pages(db, ids).await
}

#[cache(key = "v1:page:<id>", ttl = 1h, skip(db))]
async fn untagged_page(db: &Db, id: u64) -> Option<Page> {
    read_pages(db, &[id]).await.remove(&id)
}

/// Writes every hundredth row, and checks that `read` loads just those.
async fn finds_what_was_written(read: impl AsyncFn(&Db, &[u64]) -> HashMap<u64, Page>) {
    let (server, db) = (Server::start(), Db::default());
    let ids = Vec::from_iter([ABSENT].into_iter().chain(0..IDS));
    let written = Vec::from_iter((0..IDS).step_by(100));
    let test = async {
        pages(&db, &ids).await;
        for &id in &written {
            db.write(id);
            // As an eviction would, this leaves the entry in place.
            server.command::<()>(&["UNLINK", &format!("!tag:{{page:{id}}}")]);
        }
        let found = read(&db, &ids).await;
        assert_eq!(found.len() as u64, IDS);
        for (id, Page { row, text }) in found {
            let expected = (id, written.contains(&id).into(), format!("{id:400}"));
            assert_eq!((row.id, row.version, text), expected);
        }
        assert_eq!(db.queries()[1..].concat(), written);
    };
    connect(&server.url()).scope(test).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn each_id_gets_its_own_value_and_tags_are_checked() {
    finds_what_was_written(async |db, ids| {
        let found = pages(db, ids).await;
        let figures = get_template_stats("v1:page:<ids[]>").await;
        assert_eq!((figures.store_hits, figures.negative_hits), (IDS + 1 - IDS / 100, 1));
        found
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn tags_that_the_batch_does_not_declare_are_checked_too() {
    finds_what_was_written(async |db, ids| {
        let found = untagged_pages(db, ids).await;
        assert_eq!(get_template_stats("v1:page:<ids[]>").await.store_hits, IDS + 1 - IDS / 100);
        found
    })
    .await;
}

#[tokio::test]
async fn tags_that_a_single_call_does_not_declare_are_checked_too() {
    finds_what_was_written(async |db, ids| {
        let mut found = HashMap::new();
        for &id in ids {
            found.extend(untagged_page(db, id).await.map(|page| (id, page)));
        }
        found
    })
    .await;
}

#[cache(key = "v1:aging:<ids[]>", ttl = 1h, stale = 1h, batch, skip(db))]
async fn aging_pages(db: &Db, ids: &[u64]) -> HashMap<u64, Page> {
    read_pages(db, ids).await
}

#[cache(key = "v1:aging:<id>", ttl = 1ms, stale = 1h, skip(db))]
async fn short_lived_page(db: &Db, id: u64) -> Option<Page> {
    read_pages(db, &[id]).await.remove(&id)
}

on_stores! { [server]
    async fn fresh_values_and_a_stale_one_come_back_together(_, db) {
        let ids = Vec::from_iter(0..IDS);
        aging_pages(db, &ids[1..]).await;
        short_lived_page(db, 0).await;
        wait_until("one is served stale", async || {
            let found = aging_pages(db, &ids).await;
            assert!(ids.iter().all(|id| found[id].row.id == *id));
            get_template_stats("v1:aging:<ids[]>").await.stale_hits > 0
        })
        .await;
    }
}

/// The threads that have decoded a [`Gregarious`], once the test wants to know.
static DECODERS: (Mutex<Option<HashSet<ThreadId>>>, Condvar) = (Mutex::new(None), Condvar::new());

/// Waits until a second thread decodes one, and then panics on that thread.
#[derive(Clone, Serialize)]
struct Gregarious(String);

impl<'de> Deserialize<'de> for Gregarious {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut decoders = DECODERS.0.lock().unwrap();
        let is_second = decoders
            .as_mut()
            .is_some_and(|all| all.insert(thread::current().id()) && all.len() == 2);
        DECODERS.1.notify_all();
        let is_alone = |all: &mut Option<HashSet<_>>| all.as_ref().is_some_and(|all| all.len() < 2);
        let wait = DECODERS.1.wait_timeout_while(decoders, Duration::from_secs(30), is_alone);
        assert!(!wait.unwrap().1.timed_out(), "no other thread helped");
        assert!(!is_second, "the second thread's panic");
        String::deserialize(deserializer).map(Self)
    }
}

#[cache(key = "v1:gregarious:<ids[]>", ttl = 1h, batch)]
async fn gregarious(ids: Vec<u64>) -> HashMap<u64, Gregarious> {
    ids.into_iter().map(|id| (id, Gregarious(format!("{id:400}")))).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_idle_worker_helps_and_its_panic_reaches_the_caller() {
    let server = Server::start();
    let test = async {
        gregarious(Vec::from_iter(0..IDS)).await;
        *DECODERS.0.lock().unwrap() = Some(HashSet::new());
        let panic = spawn(gregarious(Vec::from_iter(0..IDS))).await.err().unwrap().into_panic();
        assert_eq!(panic.downcast_ref(), Some(&"the second thread's panic"));
        assert_eq!(gregarious(Vec::from_iter(0..IDS)).await.len() as u64, IDS);
    };
    connect(&server.url()).scope(test).await;
}
