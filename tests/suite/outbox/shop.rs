//! A database of items, its readers, and the processes around it.

use std::process::Command;

use cached_runtime::{Cache, Delivery, bypass, cache, invalidate};
use cached_sqlx::{Watch, watch};
use sqlx::{Any, AnyConnection, AnyPool, AssertSqlSafe};
use tempfile::TempDir;
use test_servers::{Postgres, Server};

use crate::support::{isolated, ms};

pub type Outbox = cached_sqlx::Outbox<Any>;

const SCHEMA: &str = "
    CREATE TABLE shelves (id bigint PRIMARY KEY);
    CREATE TABLE items (
        id bigint PRIMARY KEY, shelf bigint REFERENCES shelves ON DELETE CASCADE,
        cents bigint NOT NULL DEFAULT 0, code text UNIQUE, tenant text, views bigint DEFAULT 0);
    INSERT INTO shelves VALUES (1), (2), (3);
    INSERT INTO items (id, shelf) VALUES (1, 1), (2, 1), (3, 2);";

pub struct Shop {
    pub db: AnyPool,
    pub url: String,
    pub cache: Cache,
    pub server: Server,
    pub postgres: Option<Postgres>,
    _directory: TempDir,
}

pub fn items() -> Watch {
    watch!(table = "items", key = "v1:item-price:<id>", tag = "item-shelf:<shelf>")
}

#[cache(key = "v1:item-price:<id>", ttl = 1h, negative_ttl = 1h, skip(db))]
pub async fn price(db: &AnyPool, id: i64) -> Option<i64> {
    sqlx::query_scalar("SELECT cents FROM items WHERE id = $1")
        .bind(id)
        .fetch_optional(db)
        .await
        .unwrap()
}

#[cache(key = "v1:item-list:<shelf>", ttl = 1h, tag = "item-shelf:<shelf>", skip(db))]
pub async fn list(db: &AnyPool, shelf: i64) -> Vec<i64> {
    sqlx::query_scalar("SELECT id FROM items WHERE shelf = $1 ORDER BY id")
        .bind(shelf)
        .fetch_all(db)
        .await
        .unwrap()
}

#[cache(key = "v1:item-page:<shelf>", ttl = 1h, skip(db))]
pub async fn page(db: &AnyPool, shelf: i64) -> Vec<Option<i64>> {
    let mut prices = Vec::new();
    for id in list(db, shelf).await {
        prices.push(price(db, id).await);
    }
    prices
}

#[invalidate(key = "v1:item-price:<id>")]
pub async fn set_price(db: &mut AnyConnection, id: i64, cents: i64) -> sqlx::Result<()> {
    sqlx::query("UPDATE items SET cents = $1 WHERE id = $2")
        .bind(cents)
        .bind(id)
        .execute(db)
        .await
        .map(drop)
}

pub async fn open(url: &str) -> AnyPool {
    sqlx::any::install_default_drivers();
    AnyPool::connect(url).await.unwrap()
}

pub async fn flush(outbox: &Outbox) {
    assert_eq!(outbox.flush(ms(30_000)).await.unwrap(), Delivery::Delivered);
}

pub async fn is_cached(cache: &Cache, id: i64) -> bool {
    let entry = cache.inspect(format!("v1:item-price:{id}")).await.unwrap();
    entry.is_some_and(|entry| entry.ttl > ms(60_000))
}

impl Shop {
    pub async fn postgres() -> Self {
        Self::on(Some(Postgres::start())).await
    }

    pub async fn sqlite() -> Self {
        Self::on(None).await
    }

    async fn on(postgres: Option<Postgres>) -> Self {
        let (server, directory) = (Server::start(), TempDir::new().unwrap());
        let file = format!("sqlite://{}/shop.db?mode=rwc", directory.path().display());
        let url = postgres.as_ref().map_or(file, Postgres::url);
        let (db, cache) = (open(&url).await, isolated(&server.url(), ""));
        let shop = Self { db, url, cache, server, postgres, _directory: directory };
        if shop.postgres.is_none() {
            shop.run("PRAGMA journal_mode = WAL").await;
        }
        shop.run(SCHEMA).await;
        shop
    }

    pub async fn run(&self, sql: &str) {
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&self.db).await.unwrap();
    }

    pub async fn count(&self, table: &str) -> i64 {
        sqlx::query_scalar(AssertSqlSafe(format!("SELECT count(*) FROM {table}")))
            .fetch_one(&self.db)
            .await
            .unwrap()
    }

    /// Another process's cache, on the same server.
    pub fn process(&self) -> Cache {
        isolated(&self.server.url(), "")
    }

    /// On a pool of its own, whose closing stops it.
    pub async fn start(
        &self,
        cache: &Cache,
        watches: impl IntoIterator<Item = Watch>,
    ) -> (Outbox, AnyPool) {
        let db = open(&self.url).await;
        let builder = watches
            .into_iter()
            .fold(Outbox::builder(db.clone()).cache(cache), cached_sqlx::Builder::watch);
        let outbox = builder.start().await.unwrap();
        if cache.stats().await.outage.is_none() {
            flush(&outbox).await;
        }
        (outbox, db)
    }

    pub async fn watching(&self, watch: Watch) -> Outbox {
        self.start(&self.cache, [watch]).await.0
    }

    /// One whose relay makes no further round, and keeps the others from it.
    pub async fn without_relay(&self, watches: impl IntoIterator<Item = Watch> + Clone) -> Outbox {
        self.start(&self.cache, watches.clone()).await.1.close().await;
        let builder = Outbox::builder(self.db.clone()).poll_interval(ms(3_600_000));
        let outbox =
            watches.into_iter().fold(builder, cached_sqlx::Builder::watch).start().await.unwrap();
        crate::support::wait_until("it has made a round", async || {
            self.cache.stats().await.outbox.is_some()
        })
        .await;
        outbox
    }

    /// Caches every value, and checks it against the database.
    pub async fn assert_current(&self, what: &str) {
        for id in 1..=5 {
            assert_eq!(price(&self.db, id).await, bypass(price(&self.db, id)).await, "{what}");
            assert_eq!(page(&self.db, id).await, bypass(page(&self.db, id)).await, "{what}");
        }
    }

    /// Through psql, or a connection that knows of no outbox.
    pub async fn run_outside(&self, sql: &str) {
        let Some(postgres) = &self.postgres else { return self.run(sql).await };
        let mut psql: Command = postgres.client("psql");
        assert!(psql.args(["--quiet", "--command", sql]).status().unwrap().success());
    }
}
