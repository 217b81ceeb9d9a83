//! One cached function and its writers, for the tests that are about servers.

use cached_runtime::{Cache, cache, invalidate};

use super::{Answer, Db, Found, wait_until};

pub const KEY: &str = "v1:served:<id>";

#[cache(key = "v1:served:<id>", ttl = 1h, lock, tag = "served:<id>", tag = "served-group:<return.group>", skip(db))]
async fn row(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[invalidate(key = "v1:served:<id>")]
async fn by_key(db: &Db, id: u64) {
    db.write(id);
}

#[invalidate(tag = "served-group:<return>")]
async fn by_tag(db: &Db, id: u64) -> u64 {
    db.write(id);
    id % 10
}

/// A process, with its cache and the database.
#[derive(Clone)]
pub struct App {
    pub cache: Cache,
    pub db: Db,
}

impl App {
    pub fn new(cache: Cache, db: &Db) -> Self {
        Self { cache, db: db.clone() }
    }

    pub async fn read(&self, id: u64) -> u32 {
        self.cache.scope(row(&self.db, id)).await.version()
    }

    pub async fn write_by_key(&self, id: u64) {
        self.cache.scope(by_key(&self.db, id)).await;
    }

    pub async fn write_by_tag(&self, id: u64) {
        self.cache.scope(by_tag(&self.db, id)).await;
    }

    pub async fn is_hit(&self, id: u64) -> bool {
        let loads = self.db.loads();
        self.read(id).await;
        self.db.loads() == loads
    }

    /// Reads until the row comes from the cache.
    pub async fn warm(&self, id: u64) {
        wait_until("the row is cached", async || self.is_hit(id).await).await;
    }

    pub async fn flush(&self) {
        assert_eq!(self.cache.flush(super::ms(30_000)).await, cached_runtime::Delivery::Delivered);
    }

    /// Caching, and both kinds of invalidation.
    pub async fn exercise(&self, id: u64) {
        self.warm(id).await;
        let version = self.read(id).await;
        self.write_by_key(id).await;
        assert_eq!(self.read(id).await, version + 1);
        self.warm(id).await;
        self.write_by_tag(id).await;
        assert_eq!(self.read(id).await, version + 2);
    }
}

#[cache(key = "v1:served-locally:<id>", ttl = 1h, local = 1h, skip(db))]
async fn local_row(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[invalidate(key = "v1:served-locally:<id>")]
async fn local_write(db: &Db, id: u64) {
    db.write(id);
}

/// The same for a function with `local`.
impl App {
    pub async fn read_local(&self, id: u64) -> u32 {
        self.cache.scope(local_row(&self.db, id)).await.version()
    }

    pub async fn write_local(&self, id: u64) {
        self.cache.scope(local_write(&self.db, id)).await;
    }

    pub async fn local_hits(&self) -> u64 {
        self.cache.stats().await.template("v1:served-locally:<id>").local_hits
    }

    /// Reads until the row comes from the local tier.
    pub async fn warm_local(&self, id: u64) {
        let hits = self.local_hits().await;
        wait_until("the row is local", async || {
            self.read_local(id).await;
            self.local_hits().await > hits
        })
        .await;
    }
}
