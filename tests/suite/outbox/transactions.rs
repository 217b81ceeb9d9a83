//! `Outbox::transaction`.

use cached_runtime::{cache, invalidate, transaction};
use sqlx::{Acquire, AnyConnection, AnyPool};

use super::shop::{Outbox, flush, is_cached, items, price, set_price};
use crate::support::{isolated, spawn, wait_until};

#[cache(key = "v1:item-price:<id>", ttl = 1h, local = 1h, skip(db))]
async fn local_price(db: &AnyPool, id: i64) -> Option<i64> {
    cached_runtime::bypass(price(db, id)).await
}

#[invalidate(tag = "item-shelf:<shelf>", key = "v1:item-price:<id>")]
async fn add(db: &mut AnyConnection, id: i64, shelf: i64) -> sqlx::Result<()> {
    sqlx::query("INSERT INTO items (id, shelf) VALUES ($1, $2)")
        .bind(id)
        .bind(shelf)
        .execute(db)
        .await
        .map(drop)
}

async fn run(db: &mut AnyConnection, sql: &'static str) -> sqlx::Result<()> {
    sqlx::raw_sql(sql).execute(db).await.map(drop)
}

on_databases! { [postgres sqlite]
    async fn it_delivers_after_the_commit_and_before_it_returns(shop) {
        let (outbox, other, db) = (shop.without_relay([]).await, shop.process(), shop.db.clone());
        let writing = spawn(async move {
            outbox.transaction(async |tx| {
                set_price(tx, 1, 5).await?;
                let (db, other) = (db.clone(), other.clone());
                let reader = tokio::spawn(async move { (other.scope(price(&db, 1)).await, is_cached(&other, 1).await) });
                assert_eq!(reader.await.unwrap(), (Some(0), true));
                Ok::<_, sqlx::Error>(7)
            }).await
        });
        assert_eq!(writing.await.unwrap().unwrap(), 7);
        assert_eq!(price(&shop.db, 1).await, Some(5));
        assert!(is_cached(&shop.cache, 1).await, "nothing is in doubt");
        wait_until("its row is gone", async || shop.count("cached_outbox").await == 0).await;
    }

    async fn so_are_its_watched_rows_and_no_others(shop) {
        let outbox = shop.without_relay([items()]).await;
        shop.assert_current("before").await;
        shop.run("UPDATE items SET cents = 1 WHERE id = 3").await;
        outbox.transaction(async |tx| run(tx, "UPDATE items SET cents = 5 WHERE id = 1").await).await.unwrap();
        assert_eq!((price(&shop.db, 1).await, price(&shop.db, 3).await), (Some(5), Some(0)));
        wait_until("its row is gone", async || shop.count("cached_outbox").await == 1).await;
    }

    async fn a_rollback_leaves_nothing(shop) {
        let outbox = shop.without_relay([items()]).await;
        let failed = outbox.transaction(async |tx| {
            set_price(tx, 1, 5).await?;
            Err::<(), _>(sqlx::Error::RowNotFound)
        });
        assert!(matches!(failed.await, Err(sqlx::Error::RowNotFound)));
        let panicking = spawn(async move {
            outbox.transaction(async |tx| set_price(tx, 1, 6).await.map(|()| panic!("on purpose"))).await
        });
        assert!(panicking.await.unwrap_err().is_panic());
        assert_eq!((shop.count("cached_outbox").await, price(&shop.db, 1).await), (0, Some(0)));
    }

    async fn savepoints_and_a_transaction_inside_and_around(shop) {
        let outbox = shop.without_relay([]).await;
        shop.assert_current("before").await;
        transaction(async {
            outbox.transaction(async |tx| {
                let mut kept = tx.begin().await?;
                transaction(add(&mut kept, 4, 1)).await?;
                kept.commit().await?;
                let mut undone = tx.begin().await?;
                set_price(&mut undone, 2, 9).await?;
                assert!(add(&mut undone, 1, 1).await.is_err());
                undone.rollback().await?;
                set_price(tx, 1, 5).await
            }).await.unwrap();
            assert!(!is_cached(&shop.cache, 1).await, "its own commit is past");
        }).await;
        shop.assert_current("after").await;
        assert_eq!([price(&shop.db, 1).await, price(&shop.db, 2).await, price(&shop.db, 4).await], [Some(5), Some(0), Some(0)]);
    }

    async fn a_nested_call(shop) {
        let outbox = shop.without_relay([]).await;
        shop.assert_current("before").await;
        let outer = outbox.transaction(async |tx| {
            set_price(tx, 1, 5).await?;
            outbox.transaction(async |inner| set_price(inner, 2, 6).await).await?;
            assert!(!is_cached(&shop.cache, 2).await && is_cached(&shop.cache, 1).await);
            Ok::<_, sqlx::Error>(())
        });
        match outer.await {
            Ok(()) => assert_eq!((price(&shop.db, 1).await, price(&shop.db, 2).await), (Some(5), Some(6))),
            Err(error) => assert!(shop.postgres.is_none() && error.to_string().contains("savepoint"), "{error}"),
        }
    }

    async fn a_tenants_row_reaches_another_namespace(shop) {
        let named = |namespace: &str| isolated(&shop.server.url(), namespace);
        let (own, other) = (named("own"), named("other"));
        let (outbox, relay) = (shop.start(&own, []).await.0, shop.start(&other, []).await.0);
        let tenant = other.partition(7);
        wait_until("it is cached", async || {
            tenant.scope(price(&shop.db, 1)).await;
            is_cached(&tenant, 1).await
        }).await;
        own.partition(7).scope(outbox.transaction(async |tx| set_price(tx, 1, 5).await)).await.unwrap();
        flush(&relay).await;
        assert_eq!(tenant.scope(price(&shop.db, 1)).await, Some(5));
    }
}

async fn serializable(
    outbox: &Outbox,
    id: i64,
    both_wrote: &tokio::sync::Barrier,
) -> sqlx::Result<()> {
    outbox
        .transaction(async |tx| {
            run(tx, "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE").await?;
            sqlx::query("INSERT INTO items (id) VALUES ($1)").bind(id).execute(&mut **tx).await?;
            both_wrote.wait().await;
            Ok(())
        })
        .await
}

on_databases! { [postgres]
    async fn serializable_ones_do_not_conflict_and_read_only_ones_work(shop) {
        let (outbox, barrier) = (shop.without_relay([items()]).await, tokio::sync::Barrier::new(2));
        assert_eq!((local_price(&shop.db, 4).await, price(&shop.db, 5).await), (None, None));
        tokio::try_join!(serializable(&outbox, 4, &barrier), serializable(&outbox, 5, &barrier)).unwrap();
        assert_eq!((local_price(&shop.db, 4).await, price(&shop.db, 5).await), (Some(0), Some(0)));
        outbox.transaction(async |tx| run(tx, "SET TRANSACTION READ ONLY; SELECT 1").await).await.unwrap();
    }

    async fn one_of_very_many_rows_clears_their_templates(shop) {
        let outbox = shop.without_relay([items()]).await;
        assert_eq!(price(&shop.db, 101_500).await, None);
        outbox.transaction(async |tx| run(tx, "INSERT INTO items (id) SELECT generate_series(10, 101500)").await).await.unwrap();
        assert_eq!(price(&shop.db, 101_500).await, Some(0));
    }
}
