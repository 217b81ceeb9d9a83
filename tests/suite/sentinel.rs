//! A primary behind a Sentinel.

use test_servers::Sentinel;

use crate::support::rows::App;
use crate::support::{Db, builder, connect, wait_until};

async fn fail_over_to_a_replica_that_missed_deletes(kills_the_primary: bool) {
    let (mut sentinel, db) = (Sentinel::start(), Db::default());
    let app = App::new(builder(&sentinel.url()).build().unwrap(), &db);
    for id in 1..=3 {
        app.warm(id).await;
    }
    sentinel.stall_replication();
    app.write_by_key(1).await;
    app.write_by_tag(2).await;
    app.flush().await;
    assert!(sentinel.replica().keys().contains(&"v1:served:1".into()));
    if kills_the_primary {
        sentinel.primary_mut().kill();
    }
    sentinel.failover();

    let mut unused = 100..;
    wait_until("it writes to the new primary", async || {
        assert_eq!((app.read(1).await, app.read(2).await), (1, 1));
        let id = unused.next().unwrap();
        app.read(id).await;
        sentinel.primary().keys().contains(&format!("v1:served:{id}"))
    })
    .await;
    app.flush().await;
    let other = App::new(connect(&sentinel.url()), &db);
    assert_eq!((other.read(1).await, other.read(2).await, other.is_hit(3).await), (1, 1, true));
}

#[tokio::test]
async fn the_old_value_is_gone_after_a_crash() {
    fail_over_to_a_replica_that_missed_deletes(true).await;
}

#[tokio::test]
async fn the_old_value_is_gone_after_a_planned_failover() {
    fail_over_to_a_replica_that_missed_deletes(false).await;
}

#[tokio::test]
async fn a_dead_sentinel_does_not_stop_caching() {
    let mut sentinel = Sentinel::start();
    let app = App::new(builder(&sentinel.url()).build().unwrap(), &Db::default());
    app.warm(1).await;
    sentinel.sentinel_mut().kill();
    let index = format!(":{}:", sentinel.sentinel().port());
    wait_until("it has noticed", async || !crate::support::logs::lines_with(&index).is_empty())
        .await;
    app.exercise(1).await;
}
