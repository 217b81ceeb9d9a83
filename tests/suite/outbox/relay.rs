//! Who relays, and what it does with rows that are late, foreign or cannot be delivered.

use cached_runtime::{Cache, Delivery};
use cached_sqlx::watch;
use futures_util::future::join_all;
use test_servers::{Cluster, Server};

use super::shop::{Shop, flush, is_cached, items, list, price};
use crate::support::{builder, connect, ms, wait_until};

async fn leaders(caches: &[Cache]) -> Vec<usize> {
    let stats = join_all(caches.iter().map(Cache::stats)).await;
    (0..caches.len()).filter(|&index| stats[index].outbox.is_some()).collect()
}

async fn assert_current_in(shop: &Shop, caches: &[&Cache]) {
    for cache in caches {
        cache.scope(shop.assert_current("in each cache")).await;
    }
}

on_databases! { [postgres sqlite]
    async fn one_process_works_and_the_others_ask_nothing(shop) {
        let caches = [(); 4].map(|()| shop.process());
        let started = join_all(caches.iter().map(|cache| shop.start(cache, [items()]))).await;
        wait_until("one leads", async || leaders(&caches).await.len() == 1).await;
        let leader = leaders(&caches).await[0];
        // With no connection left in its pool, a follower that asked anything would open one.
        let (follower, pool) = ((leader + 1) % 4, &started[(leader + 1) % 4].1);
        while pool.size() > 0 {
            pool.acquire().await.unwrap().close().await.unwrap();
        }
        let claims = shop.server.calls("evalsha");
        wait_until("each has bid again", async || shop.server.calls("evalsha") > claims + 12).await;
        assert_eq!((leaders(&caches).await, pool.size()), (vec![leader], 0));

        started[leader].1.close().await;
        shop.assert_current("before").await;
        shop.run("UPDATE items SET cents = 5").await;
        flush(&started[follower].0).await;
        shop.assert_current("after").await;
    }

    async fn a_row_from_a_newer_release_blocks_nothing_and_stays(shop) {
        shop.watching(items()).await;
        shop.assert_current("before").await;
        shop.run(r#"WITH RECURSIVE rows (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM rows WHERE n < 1500)
            INSERT INTO cached_outbox (message) SELECT '{"watch2":{}}' FROM rows;
            UPDATE items SET cents = 5"#).await;
        wait_until("the others are delivered", async || shop.count("cached_outbox").await == 1500).await;
        shop.assert_current("after").await;
        wait_until("the statistics point it out", async || {
            shop.cache.stats().await.warnings().iter().any(|line| line.starts_with("1500 rows wait"))
        }).await;
    }

    async fn two_releases_side_by_side_and_the_removal_of_one(shop) {
        let (old, old_pool) = shop.start(&shop.process(), [watch!(table = "items", key = "v1:item-price:<id>")]).await;
        let new = shop.watching(watch!(table = "items", tag = "item-shelf:<shelf>")).await;
        shop.assert_current("before").await;
        shop.run("UPDATE items SET cents = 5, shelf = 3 WHERE id = 1").await;
        flush(&old).await;
        shop.assert_current("the old release delivers both").await;

        old_pool.close().await;
        let others = new.other_watches().await.unwrap();
        assert_eq!(Vec::from_iter(others.iter().map(|watch| &*watch.table)), ["items"]);
        new.remove_watch(&others[0]).await.unwrap();
        shop.run("UPDATE items SET cents = 6, shelf = 2 WHERE id = 1").await;
        flush(&new).await;
        assert_eq!((price(&shop.db, 1).await, list(&shop.db, 2).await), (Some(5), vec![1, 3]));
        assert_eq!(new.other_watches().await.unwrap(), []);
    }

    async fn each_cache_gets_every_row(shop) {
        let (server, embedded, off) = (Server::start(), Cache::embedded(), builder("off").build().unwrap());
        let (second, mut outboxes) = (connect(&server.url()), Vec::new());
        let caches = [&shop.cache, &second, &embedded];
        assert_eq!(shop.start(&off, [items()]).await.0.flush(ms(0)).await.unwrap(), Delivery::Off);
        for cache in caches {
            outboxes.push(shop.start(cache, [items()]).await);
        }
        assert_current_in(shop, &caches).await;
        shop.run("UPDATE items SET cents = 5").await;
        join_all(outboxes.iter().map(|(outbox, _)| flush(outbox))).await;
        assert_current_in(shop, &caches).await;
        wait_until("the rows go", async || shop.count("cached_outbox").await == 0).await;

        // One stays away for so long that the rows no longer wait for it.
        outboxes[1].1.close().await;
        shop.run("UPDATE items SET cents = 6").await;
        let long_ago = if shop.postgres.is_some() { "'2000-01-01'" } else { "0" };
        shop.run(&format!("UPDATE cached_outbox_caches SET seen_at = {long_ago}")).await;
        wait_until("the rows go", async || shop.count("cached_outbox").await == 0).await;
        assert_eq!(second.scope(price(&shop.db, 1)).await, Some(5));
        shop.start(&second, [items()]).await;
        assert_current_in(shop, &[&second]).await;
    }

    async fn the_backlog_of_an_outage_is_counted(shop) {
        let outbox = shop.watching(items()).await;
        shop.server.kill();
        shop.run("UPDATE items SET cents = 5").await;
        wait_until("it is counted", async || {
            shop.cache.stats().await.outbox.is_some_and(|outbox| outbox.backlog == 3 && outbox.age > ms(100))
        }).await;
        assert_eq!(outbox.flush(ms(0)).await.unwrap(), Delivery::Queued);
        shop.server.restart();
        wait_until("it is gone", async || shop.cache.stats().await.outbox == Some(Default::default())).await;
    }
}

on_databases! { [postgres]
    async fn transactions_that_commit_out_of_order(shop) {
        let outbox = shop.watching(items()).await;
        shop.assert_current("before").await;
        let mut early = shop.db.begin().await.unwrap();
        sqlx::query("UPDATE items SET cents = 5 WHERE id = 1").execute(&mut *early).await.unwrap();
        shop.run("UPDATE items SET cents = 6 WHERE id = 3").await;
        flush(&outbox).await;
        // This one stays, so that the relay looks for new rows after it.
        shop.run("INSERT INTO cached_outbox (message) VALUES ('unknown')").await;
        wait_until("it is stuck", async || shop.cache.stats().await.outbox.is_some_and(|outbox| outbox.backlog == 1)).await;
        assert_eq!((price(&shop.db, 1).await, price(&shop.db, 3).await), (Some(0), Some(6)));
        early.commit().await.unwrap();
        wait_until("the early one arrives", async || price(&shop.db, 1).await == Some(5)).await;
    }
}

on_databases! { [sqlite]
    async fn a_dead_shard_holds_up_only_its_own_rows(shop) {
        let mut cluster = Cluster::start(3, 0);
        let cache = builder(&cluster.url()).timeout(ms(5000)).build().unwrap();
        let outbox = shop.start(&cache, [watch!(table = "items", key = "v1:item-price:<id>")]).await.0;
        let ids = Vec::from_iter(10..40);
        for &id in &ids {
            cache.scope(price(&shop.db, id)).await;
        }
        let spared = Vec::from_iter(ids.iter().filter(|id| cluster.owner_of(&format!("v1:item-price:{id}")) != 0));
        cluster.nodes()[0].command::<()>(&["SAVE"]);
        cluster.nodes_mut()[0].kill();
        shop.run(&format!("INSERT INTO items (id) VALUES {}", Vec::from_iter(ids.iter().map(|id| format!("({id})"))).join(","))).await;
        for &id in spared {
            wait_until("the others are reached", async || !is_cached(&cache, id).await).await;
        }
        assert!(shop.count("cached_outbox").await > 0);
        cluster.nodes_mut()[0].restart();
        flush(&outbox).await;
        for id in ids {
            assert_eq!(cache.scope(price(&shop.db, id)).await, Some(0));
        }
    }

    async fn a_long_outage_does_not_fill_the_disk(shop) {
        let (_, pool) = shop.start(&shop.cache, [items()]).await;
        shop.assert_current("before").await;
        pool.close().await;
        shop.run(r#"UPDATE items SET cents = 5;
            WITH RECURSIVE rows (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM rows WHERE n < 1000000)
            INSERT INTO cached_outbox (message) SELECT '{"writers":{"records":[]}}' FROM rows"#).await;
        let (_, pool) = shop.start(&builder("off").build().unwrap(), []).await;
        wait_until("it is compacted", async || shop.count("cached_outbox").await < 1_000_000).await;
        pool.close().await;
        shop.run(r#"DELETE FROM cached_outbox WHERE message LIKE '{"writers%'"#).await;
        assert_eq!(shop.count("cached_outbox").await, 1);
        shop.watching(items()).await;
        shop.assert_current("after").await;
    }
}
