//! The audit finds missing invalidations, and nothing else.

use std::collections::HashMap;

use cached_runtime::testing::TestConfig;
use cached_runtime::{Cache, Options, cache, key, untracked};
use tokio::time::sleep;

use crate::support::{
    Answer, Db, Down, Found, Row, TestBackend, builder, get_template_stats, logs, ms, wait_until,
};

const ROW: &str = "v1:audited:<id>";

#[cache(key = "v1:audited:<id>", ttl = 1h, local = 1h, skip(db))]
async fn row(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:audited-page", ttl = 1h, stale = 1h, skip(db))]
async fn page(db: &Db) -> u32 {
    row(db, 1).await.version()
}

#[cache(key = "v1:audited-report", ttl = 1h, skip(db))]
async fn report(db: &Db) -> u32 {
    untracked(row(db, 1)).await.version()
}

#[cache(key = "v1:audited-batch:<ids[]>", ttl = 1h, batch, skip(db))]
async fn rows(db: &Db, ids: &[u64]) -> Result<HashMap<u64, Row>, Down> {
    db.read_many(ids).await
}

#[cache(key = "v1:audited-greeting", ttl = 1h, skip(name))]
fn greeting_without_its_argument(name: &str) -> String {
    format!("hello, {name}")
}

#[cache(key = "v1:audited-flaky", ttl = 1h, skip(answer))]
async fn flaky(answer: Result<u8, Down>) -> Result<u8, Down> {
    answer
}

fn auditing(backend: &TestBackend, share: f64) -> Cache {
    let mut config = TestConfig::default();
    config.audit = Some(share);
    backend.create_process_with(&config)
}

async fn is_found(template: &str) {
    wait_until("it is found", async || get_template_stats(template).await.failed_audits == 1).await;
}

on_both_stores! {
    async fn a_writer_without_invalidate(backend, db) {
        let by_hand = async || Cache::current().get_or_load(key!("v1:audited-by-hand"), Options::ttl(ms(60_000)), || db.read(1)).await;
        let read = async || [page(db).await, rows(db, &[1, 2]).await.unwrap()[&1].version, by_hand().await.version()];
        auditing(backend, 1.0).scope(async {
            assert_eq!(read().await, [0; 3]);
            db.write(1);
            assert_eq!(read().await, [0; 3], "the caller gets the cached value");
            for template in [ROW, "v1:audited-batch:<ids[]>", "v1:audited-by-hand"] {
                is_found(template).await;
            }
            let outer = get_template_stats("v1:audited-page").await;
            assert_eq!((outer.audits, outer.failed_audits), (1, 0), "it is the inner function's");
            wait_until("the entries are dropped", async || read().await == [1; 3]).await;
            assert!(Cache::current().stats().await.to_string().contains("audited hits were wrong"));
        }).await;
    }

    async fn a_key_that_lacks_an_argument(backend, _) {
        auditing(backend, 1.0).scope(async {
            assert_eq!(greeting_without_its_argument("secret-ann"), greeting_without_its_argument("secret-bob"));
            is_found("v1:audited-greeting").await;
        }).await;
        assert!(!logs::lines_with("greeting_without_its_argument").is_empty());
        assert_eq!(logs::lines_with("secret-"), [""; 0]);
    }
}

on_stores! { [embedded]
    async fn what_is_explained_untracked_or_fails_is_not_counted(backend, db) {
        auditing(backend, 1.0).scope(async {
            report(db).await;
            db.write(1);
            row(db, 1).await.version();
            sleep(ms(900)).await;
            Cache::current().invalidate(key!("v1:audited:1")).await;
            assert_eq!((row(db, 1).await.version(), report(db).await), (1, 0));
            assert_eq!((flaky(Ok(1)).await, flaky(Err(Down)).await), (Ok(1), Ok(1)));
            sleep(ms(2000)).await;
            let stats = Cache::current().stats().await;
            assert!(stats.template(ROW).audits > 0 && stats.templates.iter().all(|row| row.failed_audits == 0), "{stats}");
        }).await;
    }

    async fn it_takes_its_share_of_local_hits(backend, db) {
        auditing(backend, 0.01).scope(async {
            for _ in 0..100_000 {
                row(db, 1).await.version();
            }
            let audits = get_template_stats(ROW).await.audits;
            assert!((800..1200).contains(&audits), "{audits}");
        }).await;
    }
}

#[tokio::test]
async fn the_setting() {
    use crate::support::child::{Child, is_child, send_message};
    if is_child() {
        let db = Db::default();
        row(&db, 1).await.version();
        row(&db, 1).await.version();
        let figures = get_template_stats(ROW).await;
        return send_message(format!(
            "{} {} {}",
            Cache::builder().build().is_ok(),
            figures.hits(),
            figures.audits
        ));
    }
    for (text, expected) in [(" 100 % ", "true 1 1"), ("Off", "true 1 0"), ("1", "false 1 0")] {
        assert_eq!(
            Child::start("audit::the_setting", &[("CACHE_AUDIT", text)]).read_message(),
            expected
        );
    }
    assert!(
        builder("memory://").audit(101.0).build().unwrap_err().to_string().contains("percentage")
    );
}
