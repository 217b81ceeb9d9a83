//! What each kind of statement invalidates.

use cached_runtime::{Cache, Key, cache};
use cached_sqlx::watch;
use sqlx::AnyPool;

use super::shop::{flush, is_cached, items, page, price};
use crate::support::{ms, wait_until};

#[derive(Key)]
#[key("v1:item-price:<id>")]
struct PriceKey {
    id: i64,
}

#[cache(key = "v1:item-price:<id>", ttl = 1h, shared, skip(db))]
async fn shared_price(db: &AnyPool, id: i64) -> Option<i64> {
    cached_runtime::bypass(price(db, id)).await
}

on_databases! { [postgres sqlite]
    async fn every_kind_of_statement(shop) {
        let outbox = shop.start(&shop.process(), [items()]).await.0;
        let emptying = if shop.postgres.is_some() { "TRUNCATE items" } else { "DELETE FROM items" };
        for statement in [
            "INSERT INTO items (id, shelf) VALUES (4, 3)",
            "UPDATE items SET shelf = 2 WHERE id = 1",
            "UPDATE items SET id = 5 WHERE id = 2",
            "UPDATE items SET cents = cents + 1",
            "INSERT INTO items (id, shelf) VALUES (1, 3) ON CONFLICT (id) DO UPDATE SET shelf = 3",
            "DELETE FROM items WHERE id = 5",
            "DELETE FROM shelves WHERE id = 2",
            emptying,
        ] {
            shop.assert_current("before").await;
            shop.run(statement).await;
            flush(&outbox).await;
            shop.assert_current(statement).await;
        }
        assert_eq!(shop.count("cached_outbox").await, 0);
    }

    async fn a_write_from_outside_reaches_a_nested_page_and_spares_the_rest(shop) {
        shop.start(&shop.process(), [items()]).await;
        shop.assert_current("before").await;
        shop.run_outside("UPDATE items SET cents = 7 WHERE id = 2").await;
        wait_until("the page follows", async || page(&shop.db, 1).await == [Some(0), Some(7)]).await;
        assert!(is_cached(&shop.cache, 1).await && is_cached(&shop.cache, 3).await);
    }

    async fn a_statement_of_several_pages(shop) {
        let outbox = shop.watching(items()).await;
        assert_eq!(price(&shop.db, 3500).await, None);
        shop.run("WITH RECURSIVE ids (id) AS (SELECT 10 UNION ALL SELECT id + 1 FROM ids WHERE id < 3500) INSERT INTO items (id) SELECT id FROM ids").await;
        flush(&outbox).await;
        assert_eq!((price(&shop.db, 3500).await, shop.count("cached_outbox").await), (Some(0), 0));
    }

    async fn only_the_columns_that_matter(shop) {
        let outbox = shop.watching(watch!(table = " items ", key = PriceKey, columns = ["cents"])).await;
        shop.assert_current("before").await;
        shop.run("UPDATE items SET views = 9, cents = cents").await;
        flush(&outbox).await;
        assert!(is_cached(&shop.cache, 1).await);
        shop.run("UPDATE items SET cents = 9 WHERE id = 1; UPDATE items SET id = 4 WHERE id = 2").await;
        flush(&outbox).await;
        assert_eq!([price(&shop.db, 1).await, price(&shop.db, 2).await, price(&shop.db, 4).await], [Some(9), None, Some(0)]);
    }

    async fn a_column_names_the_tenant(shop) {
        shop.run("UPDATE items SET tenant = 'a:b' WHERE id < 3").await;
        let outbox = shop.watching(watch!(table = "items", key = "v1:item-price:<id>", partition = "tenant")).await;
        let tenants = ["a:b", "c"].map(|name| shop.cache.partition(name));
        let read = async |tenant: &Cache, id| tenant.scope(price(&shop.db, id)).await;
        for tenant in &tenants {
            assert_eq!((read(tenant, 1).await, read(tenant, 3).await), (Some(0), Some(0)));
        }
        assert_eq!(shared_price(&shop.db, 2).await, Some(0));
        shop.run("UPDATE items SET cents = 5").await;
        flush(&outbox).await;
        assert_eq!((read(&tenants[0], 1).await, read(&tenants[1], 1).await), (Some(5), Some(0)));
        assert_eq!((read(&tenants[1], 3).await, shared_price(&shop.db, 2).await), (Some(5), Some(5)));
    }

    async fn again_after_bounds_what_a_replica_has_served(shop) {
        let outbox = shop.watching(watch!(table = "items", key = PriceKey, again_after = 20s)).await;
        shop.run("UPDATE items SET cents = 5").await;
        flush(&outbox).await;
        price(&shop.db, 1).await;
        assert!(shop.cache.inspect("v1:item-price:1").await.unwrap().unwrap().ttl <= ms(20_000));
    }
}

on_databases! { [sqlite]
    async fn or_replace_deletes_without_a_trigger(shop) {
        shop.run("UPDATE items SET code = id").await;
        let outbox = shop.watching(items()).await;
        for statement in [
            "INSERT OR REPLACE INTO items (id, shelf) VALUES (1, 3)",
            "REPLACE INTO items (id, shelf, code) VALUES (4, 3, '2')",
            "UPDATE OR REPLACE items SET code = '3' WHERE id = 1",
        ] {
            shop.assert_current("before").await;
            shop.run(statement).await;
            flush(&outbox).await;
            shop.assert_current(statement).await;
        }
    }
}

on_databases! { [postgres]
    async fn partitions_replication_and_other_users(shop) {
        shop.run("DROP TABLE items;
            CREATE TABLE items (id bigint, shelf bigint, cents bigint DEFAULT 0) PARTITION BY LIST (shelf);
            CREATE TABLE first PARTITION OF items FOR VALUES IN (1);
            CREATE TABLE rest PARTITION OF items DEFAULT;
            INSERT INTO items VALUES (1, 1), (2, 1), (3, 2);
            CREATE ROLE clerk; GRANT ALL ON items TO clerk").await;
        let outbox = shop.watching(items()).await;
        for statement in [
            "UPDATE first SET cents = 1",
            "UPDATE items SET shelf = 2 WHERE id = 1",
            "SET session_replication_role = replica; UPDATE items SET cents = 2",
            "SET ROLE clerk; UPDATE items SET cents = 3",
            "TRUNCATE rest",
        ] {
            shop.assert_current("before").await;
            shop.run_outside(statement).await;
            flush(&outbox).await;
            shop.assert_current(statement).await;
        }
    }
}
