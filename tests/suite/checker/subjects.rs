//! One cached function for each load path. Their keys are integers, so that the threads' own tables
//! serve them.

use std::collections::HashMap;

use cached_runtime::{Cache, Options, cache, key, untracked};

use super::source::Subject::{self, *};
use super::source::{Cell, Loaded, Source};
use crate::support::{Down, ms};

/// Those that other values are built from.
pub const TRACKED: [Subject; 13] = [
    Plain, Locked, ResultTag, Stale, Ahead, Fallback, Batch, Manual, Local, Copies, Unstored,
    Shared, Set,
];

/// Where a function may be up to a second late.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lag {
    Nowhere,
    /// In other processes than the writer's.
    Elsewhere,
    Everywhere,
}

impl Subject {
    /// As it stands in keys and tags.
    pub fn name(self) -> String {
        format!("{self:?}")
    }

    pub fn lag(self) -> Lag {
        match self {
            Local => Lag::Elsewhere,
            Copies => Lag::Everywhere,
            _ => Lag::Nowhere,
        }
    }
}

/// The options of the cells that are read and set by hand.
pub fn options(name: &str, id: u8) -> Options {
    Options::ttl(ms(50)).stale_if_error(ms(60_000)).tag(key!("own:<name>:<id>"))
}

impl Source {
    #[cache(key = "v1:Plain:<id>", ttl = 300ms, xfetch = 5.0, tag = "own:Plain:<id>", skip(self))]
    async fn plain(&self, id: u8) -> Result<Loaded, Down> {
        self.load(Plain, id).await
    }

    #[cache(key = "v1:Quick:<id>", ttl = 20ms, xfetch = off, skip(self))]
    async fn quick(&self, id: u8) -> Result<Loaded, Down> {
        let cell = Cell { subject: Quick, id };
        let row = self.row(cell, self.get_version(cell));
        if self.rng().bool() {
            tokio::task::yield_now().await;
        }
        Ok(row)
    }

    #[cache(key = "v1:Locked:<id>", ttl = 1m, lock(lease = 40ms, wait = 60ms), max_loads = 3, tag = "own:Locked:<id>", skip(self))]
    async fn locked(&self, id: u8) -> Result<Loaded, Down> {
        self.load(Locked, id).await
    }

    #[cache(key = "v1:ResultTag:<id>", ttl = 1m, tag = "group:ResultTag:<return.group>", skip(self))]
    async fn result_tag(&self, id: u8) -> Result<Loaded, Down> {
        self.load(ResultTag, id).await
    }

    #[cache(key = "v1:Stale:<id>", ttl = 30ms, stale = 1m, tag = "own:Stale:<id>", skip(self))]
    async fn stale(&self, id: u8) -> Result<Loaded, Down> {
        self.load(Stale, id).await
    }

    #[cache(key = "v1:Ahead:<id>", ttl = 200ms, refresh_ahead = 80%, lock(lease = 40ms), tag = "group:Ahead:<return.group>", skip(self))]
    async fn ahead(&self, id: u8) -> Result<Loaded, Down> {
        self.load(Ahead, id).await
    }

    #[cache(key = "v1:Fallback:<id>", ttl = 30ms, stale_if_error = 1m, soft_timeout = 3ms, error_ttl = 10ms, tag = "group:Fallback:<return.group>", skip(self))]
    async fn fallback(&self, id: u8) -> Result<Loaded, Down> {
        self.load(Fallback, id).await
    }

    #[cache(key = "v1:Batch:<ids[]>", ttl = 100ms, stale = 1m, batch, lock(lease = 40ms), tag = "own:Batch:<ids[]>", tag = "group:Batch:<return.group>", skip(self))]
    async fn batch(&self, ids: &[u8]) -> Result<HashMap<u8, Loaded>, Down> {
        self.load_many(Batch, ids).await
    }

    #[cache(key = "v1:Local:<id>", ttl = 1m, local = 1m, tag = "group:Local:<return.group>", skip(self))]
    async fn local(&self, id: u8) -> Result<Loaded, Down> {
        self.load(Local, id).await
    }

    #[cache(key = "v1:Copies:<id>", ttl = 1m, copies = 4, tag = "own:Copies:<id>", skip(self))]
    async fn copies(&self, id: u8) -> Result<Loaded, Down> {
        self.load(Copies, id).await
    }

    #[cache(key = "v1:Unstored:<id>", ttl = 1m, when = id > 1, keep = |_| false, tag = "group:Unstored:<return.group>", skip(self))]
    async fn unstored(&self, id: u8) -> Result<Loaded, Down> {
        self.load(Unstored, id).await
    }

    #[cache(key = "v1:Shared:<id>", ttl = 1m, shared, tag = "group:Shared:<return.group>", skip(self))]
    async fn shared(&self, id: u8) -> Result<Loaded, Down> {
        self.load(Shared, id).await
    }

    #[cache(key = "v1:hidden:<id>", ttl = 1m, skip(self))]
    async fn hidden(&self, id: u8) -> Result<Loaded, Down> {
        self.load(Untracked, id).await
    }

    #[cache(key = "v1:Untracked:<id>", ttl = 15ms, xfetch = off, skip(self))]
    async fn around_hidden(&self, id: u8) -> Result<Loaded, Down> {
        let loaded = untracked(self.hidden(id)).await;
        self.dawdle().await;
        loaded
    }

    /// A batch reads the cell's neighbours too.
    pub async fn read(&self, Cell { subject, id }: Cell) -> Result<Vec<Loaded>, Down> {
        let one = match subject {
            Batch => return Ok(self.batch(&[id, id ^ 1, id ^ 2]).await?.into_values().collect()),
            Plain => self.plain(id).await,
            Quick => self.quick(id).await,
            Locked => self.locked(id).await,
            ResultTag => self.result_tag(id).await,
            Stale => self.stale(id).await,
            Ahead => self.ahead(id).await,
            Fallback => self.fallback(id).await,
            Local => self.local(id).await,
            Copies => self.copies(id).await,
            Unstored => self.unstored(id).await,
            Shared => self.shared(id).await,
            Untracked => self.around_hidden(id).await,
            Manual | Set => {
                let name = subject.name();
                let (key, load) = (key!("v1:<name>:<id>"), || self.load(subject, id));
                Cache::current().get_or_load(key, options(&name, id), load).await
            }
        };
        Ok(vec![one?])
    }
}
