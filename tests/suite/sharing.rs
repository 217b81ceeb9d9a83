//! One load: in a process, and with `lock` across processes.

use std::time::Instant;

use cached_runtime::{Cache, cache};
use futures_util::future::join_all;
use test_servers::Server;
use tokio::time::sleep;

use crate::support::child::{self, Child};
use crate::support::{Answer, Db, Down, Found, connect, get_template_stats, ms, spawn, wait_until};

#[cache(key = "v1:unlocked:<id>", ttl = 1m, skip(db))]
async fn unlocked(db: Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:locked:<id>", ttl = 600, jitter = 10%, lock, skip(db))]
async fn locked(db: Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:leased:<id>", ttl = 1m, lock(lease = 600ms), xfetch = off, skip(db))]
async fn leased(db: Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:impatient:<id>", ttl = 1m, lock(wait = 300ms), skip(db))]
async fn load_with_short_wait(db: Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:reentrant", ttl = 1m, lock, skip(depth))]
async fn reentrant(depth: u8) -> u8 {
    if depth == 0 { 0 } else { Box::pin(reentrant(depth - 1)).await + 1 }
}

#[cache(key = "v1:fragile", ttl = 1m, lock, skip(db))]
async fn fragile(db: Db) -> u32 {
    db.read(1).await.version()
}

async fn waits_for_the_lock(cache: &Cache, template: &str) {
    wait_until("it waits", async || cache.stats().await.template(template).lock_waits > 0).await;
}

on_both_stores! {
    async fn callers_in_a_process_share_a_load(_, db) {
        db.set_latency(ms(100));
        for answer in join_all((0..500).map(|_| spawn(unlocked(db.clone(), 1)))).await {
            assert_eq!(answer.unwrap().version(), 0);
        }
        assert_eq!(db.loads(), 1);
    }

    async fn waiters_share_an_error_that_is_clone(_, db) {
        let mut hold = db.hold_next();
        db.set_down(true);
        let callers = join_all((0..50).map(|_| spawn(unlocked(db.clone(), 1))));
        hold.reached().await;
        wait_until("all wait", async || get_template_stats("v1:unlocked:<id>").await.misses == 50).await;
        drop(hold);
        assert!(callers.await.into_iter().all(|answer| answer.unwrap() == Err(Down)));
        assert_eq!(db.loads(), 1);
    }

    async fn a_load_three_times_the_lease_is_made_once_and_stored(backend, db) {
        db.set_latency(ms(1800));
        let processes = [(); 3].map(|()| backend.process());
        join_all(processes.iter().map(|process| process.scope(leased(db.clone(), 1)))).await;
        assert_eq!((leased(db.clone(), 1).await.version(), db.loads()), (0, 1));
    }

    async fn a_dropped_or_panicking_loader_hands_over_to_one_waiter(backend, db) {
        let mut hold = db.hold_next();
        let dropped = spawn(fragile(db.clone()));
        hold.reached().await;
        let other = backend.process();
        let waiters: Vec<_> = (0..10).map(|_| tokio::spawn(other.scope(fragile(db.clone())))).collect();
        waits_for_the_lock(&other, "v1:fragile").await;

        db.set_down(true);
        let mut second_hold = db.hold_next();
        dropped.abort();
        second_hold.reached().await;
        db.set_down(false);
        drop(second_hold);
        let panics = join_all(waiters).await.iter().filter(|result| result.is_err()).count();
        assert_eq!((panics, db.loads()), (1, 3));
    }

    async fn a_lock_stalls_no_other_key(_, db) {
        let mut hold = db.hold_next();
        let held = spawn(locked(db.clone(), 1));
        hold.reached().await;
        assert_eq!(locked(db.clone(), 2).await.version(), 0);
        assert!(!held.is_finished());
    }

    async fn a_call_that_meets_its_own_lock_does_not_wait(_, _) {
        assert_eq!((reentrant(3).await, reentrant(0).await), (3, 3));
        assert_eq!(get_template_stats("v1:reentrant").await.wait_timeouts, 0);
    }

    async fn callers_that_time_out_together_share_a_load(backend, db) {
        let mut hold = db.hold_next();
        let stuck = tokio::spawn(backend.process().scope(load_with_short_wait(db.clone(), 1)));
        hold.reached().await;
        db.set_latency(ms(200));
        join_all((0..20).map(|_| load_with_short_wait(db.clone(), 1))).await.into_iter().for_each(|answer| _ = answer.version());
        assert!((2..=3).contains(&db.loads()) && !stuck.is_finished(), "{} loads", db.loads());
    }
}

on_stores! { [server]
    async fn waiters_are_woken_and_poll_slowly(backend, db) {
        let mut hold = db.hold_next();
        let holder = spawn(locked(db.clone(), 1));
        hold.reached().await;
        let other = backend.process();
        let waiters = join_all((0..200).map(|_| tokio::spawn(other.scope(locked(db.clone(), 1)))));
        waits_for_the_lock(&other, "v1:locked:<id>").await;

        let server = backend.servers()[0];
        let (started, scripts, messages) = (Instant::now(), server.calls("evalsha"), server.calls("publish"));
        sleep(ms(1000)).await;
        let polls = server.calls("evalsha") - scripts;
        assert!(polls <= 2 + 5 * started.elapsed().as_secs(), "{polls} polls");
        drop(hold);
        holder.await.unwrap().version();
        waiters.await;
        assert_eq!((db.loads(), server.calls("publish") - messages), (1, 1));

        locked(db.clone(), 2).await.version();
        assert_eq!(server.calls("publish") - messages, 1, "nobody waited");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn eight_processes_of_fifty_tasks_make_one_load() {
    if child::is_child() {
        let (cache, db) =
            (connect(&std::env::var("CACHE_URL").unwrap()).install().unwrap(), Db::default());
        db.set_latency(ms(500));
        cache.stats().await;
        child::send_message("ready");
        child::wait_for_parent();
        join_all((0..50).map(|_| tokio::spawn(locked(db.clone(), 1))))
            .await
            .into_iter()
            .for_each(|answer| _ = answer.unwrap().version());
        return child::send_message(db.loads());
    }
    let server = Server::start();
    let start = |()| {
        Child::start(
            "sharing::eight_processes_of_fifty_tasks_make_one_load",
            &[("CACHE_URL", &server.url())],
        )
    };
    let mut children = [(); 8].map(start);
    children.iter_mut().for_each(|child| assert_eq!(child.read_message(), "ready"));
    children.iter_mut().for_each(Child::go);
    assert_eq!(
        children.iter_mut().map(|child| child.read_message().parse::<u32>().unwrap()).sum::<u32>(),
        1
    );
}

#[tokio::test]
async fn a_killed_holder_is_replaced_within_the_lease() {
    let db = Db::default();
    if child::is_child() {
        connect(&std::env::var("CACHE_URL").unwrap()).install().unwrap();
        let mut hold = db.hold_next();
        tokio::spawn(leased(db, 1));
        hold.reached().await;
        child::send_message("loading");
        return child::wait_for_parent();
    }
    let server = Server::start();
    let mut holder = Child::start(
        "sharing::a_killed_holder_is_replaced_within_the_lease",
        &[("CACHE_URL", &server.url())],
    );
    assert_eq!(holder.read_message(), "loading");
    let cache = connect(&server.url());
    let waiter = tokio::spawn(cache.scope(leased(db.clone(), 1)));
    waits_for_the_lock(&cache, "v1:leased:<id>").await;
    // The holder blocks its own runtime, and its lease is renewed all the same.
    sleep(ms(900)).await;
    assert_eq!(db.loads(), 0);

    drop(holder);
    let killed = Instant::now();
    waiter.await.unwrap().version();
    assert!(killed.elapsed() < ms(600 + 600), "{:?}", killed.elapsed());
    assert_eq!(db.loads(), 1);
}
