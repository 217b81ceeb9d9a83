//! Making the triggers, and tables that do not fit or that change.

use cached_sqlx::{Watch, watch};

use super::shop::{Outbox, Shop, flush, items, open, price};
use crate::support::wait_until;

async fn refusal(shop: &Shop, watch: Watch) -> String {
    Outbox::builder(shop.db.clone()).watch(watch).start().await.unwrap_err().to_string()
}

on_databases! { [postgres sqlite]
    async fn a_watch_that_does_not_fit_is_an_error_at_start(shop) {
        shop.run("CREATE TABLE weights (kilos real); CREATE VIEW cheap AS SELECT id FROM items").await;
        for (watch, cause) in [
            (watch!(table = "itmes", tag = "item-shelf:<shelf>"), "`itmes` cannot start: there is no such table"),
            (watch!(table = "items", tag = "item-shelf:<rack>"), "no column `rack`, only `id`, `shelf`"),
            (watch!(table = "items", tag = "item-shelf:<shelf>", columns = ["price"]), "no column `price`"),
            (watch!(table = "items", tag = "item-shelf:<shelf>", partition = "org"), "no column `org`"),
            (watch!(table = "weights", tag = "item-shelf:<kilos>"), "which cannot be in a key"),
            (watch!(table = "cheap", tag = "item-shelf:<id>"), "it is a view"),
        ] {
            let error = refusal(shop, watch).await;
            assert!(error.contains(cause), "{error}");
        }
    }

    async fn names_stay_names(shop) {
        shop.run(r#"CREATE TABLE "Odd ""one'; --\" ("order" bigint, "it's $$ ""x""\" text)"#).await;
        let odd = watch!(table = r#"Odd "one'; --\"#, key = "v1:item-price:<order>", tag = r"it's\$$", partition = r#"it's $$ "x"\"#, columns = ["order"]);
        let outbox = shop.watching(odd).await;
        price(&shop.db, 1).await;
        shop.run(r#"UPDATE items SET cents = 5; INSERT INTO "Odd ""one'; --\" VALUES (1, NULL)"#).await;
        flush(&outbox).await;
        assert_eq!(price(&shop.db, 1).await, Some(5));
    }

    async fn a_migration_can_run_the_statements(shop) {
        let sql = Outbox::builder(shop.db.clone()).watch(items()).sql().await.unwrap();
        shop.run(&sql).await;
        shop.run(&sql).await;
        if shop.postgres.is_some() {
            shop.run("CREATE ROLE app LOGIN; GRANT SELECT, INSERT, UPDATE, DELETE ON cached_outbox, cached_outbox_caches TO app").await;
            shop.url = shop.url.replace("test@", "app@");
            let other = Outbox::builder(open(&shop.url).await).watch(watch!(table = "items", tag = "item-shelf:<id>"));
            assert!(other.start().await.unwrap_err().to_string().contains("in a migration"));
        }
        let outbox = shop.watching(items()).await;
        shop.assert_current("before").await;
        shop.run("UPDATE items SET cents = 5").await;
        flush(&outbox).await;
        shop.assert_current("after").await;
    }

    async fn a_table_that_is_rebuilt_is_watched_again(shop) {
        // The process that relays has no watch.
        shop.start(&shop.process(), []).await;
        let outbox = shop.watching(items()).await;
        shop.assert_current("before").await;
        shop.run("BEGIN; CREATE TABLE new AS SELECT id, shelf, 5 + cents AS cents FROM items; DROP TABLE items; ALTER TABLE new RENAME TO items; COMMIT").await;
        wait_until("the template is cleared", async || price(&shop.db, 1).await == Some(5)).await;
        flush(&outbox).await;
        shop.assert_current("rebuilt").await;
        shop.run("UPDATE items SET cents = 6").await;
        flush(&outbox).await;
        shop.assert_current("after").await;
    }
}

on_databases! { [postgres]
    async fn a_new_partition_does_not_stop_a_user_without_rights(shop) {
        shop.run("DROP TABLE items; CREATE TABLE items (id bigint, shelf bigint, cents bigint DEFAULT 0) PARTITION BY LIST (shelf)").await;
        shop.run(&Outbox::builder(shop.db.clone()).watch(items()).sql().await.unwrap()).await;
        shop.run("CREATE TABLE first PARTITION OF items DEFAULT; CREATE ROLE app LOGIN; GRANT ALL ON cached_outbox, cached_outbox_caches TO app").await;
        shop.url = shop.url.replace("test@", "app@");
        let outbox = shop.watching(items()).await;
        shop.assert_current("before").await;
        shop.run("INSERT INTO items VALUES (1, 1)").await;
        flush(&outbox).await;
        shop.assert_current("after").await;

        shop.run("REVOKE DELETE ON cached_outbox FROM app; UPDATE items SET cents = 1").await;
        wait_until("a relay that fails shows its backlog", async || {
            shop.cache.stats().await.outbox.is_some_and(|outbox| outbox.backlog == 1)
        }).await;
    }

    async fn a_changed_column_fails_no_write(shop) {
        let outbox = shop.watching(watch!(table = "public.items", key = "v1:item-price:<id>", tag = "item-shelf:<views>")).await;
        let mut session = shop.db.acquire().await.unwrap();
        for (cents, change) in (1..).zip(["SELECT 1", "ALTER TABLE items ALTER views TYPE text", "ALTER TABLE items DROP views"]) {
            price(&shop.db, 1).await;
            shop.run(change).await;
            sqlx::query("UPDATE items SET cents = $1").bind(cents).execute(&mut *session).await.unwrap();
            flush(&outbox).await;
            assert_eq!(price(&shop.db, 1).await, Some(cents));
        }
    }
}
