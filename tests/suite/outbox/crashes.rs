//! A writer is killed at each step of its transaction.

use std::future::poll_fn;
use std::pin::pin;

use cached_runtime::bypass;

use super::shop::{Outbox, Shop, flush, is_cached, items, open, price, set_price};
use crate::support::child::{Child, get_test_name, send_message, wait_for_parent};
use crate::support::{builder, wait_until};

const FIRST: i64 = 100;
const MAX_STEPS: i64 = 100;

/// Stops the whole process at its so-manyth wait. It writes one row that only a writer names, and
/// one that only the watch does.
async fn run_writer() {
    let [url, server, id] = ["DATABASE", "SERVER", "ID"].map(|name| std::env::var(name).unwrap());
    let (id, cache) = (id.parse::<i64>().unwrap(), builder(&server).build().unwrap());
    let outbox = Outbox::builder(open(&url).await).cache(&cache).start().await.unwrap();
    let mut writing = pin!(cache.scope(outbox.transaction(async |tx| {
        set_price(tx, id, 1).await?;
        sqlx::query("UPDATE items SET shelf = 3, cents = 1 WHERE id = $1")
            .bind(-id)
            .execute(&mut **tx)
            .await
    })));
    let mut steps = FIRST..id;
    let result = poll_fn(|task| {
        let poll = writing.as_mut().poll(task);
        if poll.is_pending() && steps.next().is_none() {
            send_message("stopped");
            wait_for_parent();
        }
        poll
    });
    result.await.unwrap();
    send_message("finished");
    wait_for_parent();
}

async fn kill_at_every_step(shop: &mut Shop, is_store_down: bool) {
    let ids = || (FIRST..FIRST + MAX_STEPS).flat_map(|id| [id, -id]);
    let rows = Vec::from_iter(ids().map(|id| format!("({id})"))).join(",");
    shop.run(&format!("INSERT INTO items (id) VALUES {rows}")).await;
    let outbox = shop
        .watching(cached_sqlx::watch!(
            table = "items",
            key = "v1:item-price:<id>",
            columns = ["shelf"]
        ))
        .await;
    for id in ids() {
        price(&shop.db, id).await;
    }
    if is_store_down {
        shop.server.command::<()>(&["SAVE"]);
        shop.server.kill();
    }
    let (mut url, server) = (shop.url.clone(), shop.server.url());
    // With a delay, each round trip is a wait.
    let _proxy = shop.postgres.as_ref().map(|postgres| {
        let proxy = test_servers::Proxy::start(postgres.port());
        proxy.delay(crate::support::ms(2));
        url = url.replace(&postgres.port().to_string(), &proxy.port().to_string());
        proxy
    });
    let test = get_test_name();
    let finishes = move |id: &i64| {
        let variables = [("DATABASE", &*url), ("SERVER", &server), ("ID", &id.to_string())];
        Child::start(&test, &variables).read_message() == "finished"
    };
    let last = tokio::task::spawn_blocking(move || (FIRST..FIRST + MAX_STEPS).find(finishes))
        .await
        .unwrap()
        .unwrap();
    if is_store_down {
        shop.server.restart();
        wait_until("the store is back", async || shop.cache.stats().await.outage.is_none()).await;
    }
    flush(&outbox).await;
    for id in ids() {
        assert_eq!(price(&shop.db, id).await, bypass(price(&shop.db, id)).await, "step {id}");
    }
    assert_eq!((price(&shop.db, FIRST).await, price(&shop.db, -last).await), (Some(0), Some(1)));
    assert!(last > FIRST + 3 && is_cached(&shop.cache, FIRST).await);
}

/// Leads until it is killed.
async fn run_relay() {
    let [url, server] = ["DATABASE", "SERVER"].map(|name| std::env::var(name).unwrap());
    let cache = crate::support::connect(&server);
    Outbox::builder(open(&url).await).cache(&cache).watch(items()).start().await.unwrap();
    wait_until("it leads", async || cache.stats().await.outbox.is_some()).await;
    send_message("leading");
    tokio::task::spawn_blocking(wait_for_parent).await.unwrap();
}

/// What the child process of a test runs.
async fn run_child() {
    if std::env::var_os("ID").is_some() { run_writer().await } else { run_relay().await }
}

on_databases! { [postgres sqlite] child = run_child;
    async fn with_the_store_up(shop) {
        kill_at_every_step(shop, false).await;
    }

    async fn with_the_store_down(shop) {
        kill_at_every_step(shop, true).await;
    }

    async fn another_process_takes_over_from_a_killed_relay(shop) {
        let mut leader = Child::start(&get_test_name(), &[("DATABASE", &shop.url), ("SERVER", &shop.server.url())]);
        assert_eq!(leader.read_message(), "leading");
        let outbox = shop.watching(items()).await;
        shop.assert_current("before").await;
        // It dies with the row read, and its deletes unanswered.
        shop.server.command::<()>(&["CLIENT", "PAUSE", "300", "WRITE"]);
        shop.run("UPDATE items SET cents = 5").await;
        tokio::time::sleep(crate::support::ms(100)).await;
        drop(leader);
        flush(&outbox).await;
        shop.assert_current("after").await;
        assert!(shop.cache.stats().await.outbox.is_some());
    }
}
