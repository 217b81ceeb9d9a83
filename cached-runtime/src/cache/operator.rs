//! For the person on call: what the cache holds and does, and the switches.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::{join, join_all};

use super::handle::Cache;
use crate::entry::Body;
use crate::error::Error;
use crate::invalidation::{Delivery, Sweep, Target};
use crate::key::{Key, Kind, Name, members_of};
use crate::registry;
use crate::stats::{HotKey, ServerStats, Stats};
use crate::store::{Answer, CHUNK, Op};

impl Cache {
    /// The figures of this process by template, and what the servers say about their memory.
    pub async fn stats(&self) -> Stats {
        let engine = &self.0.engine;
        let servers =
            engine.store.info().await.iter().map(|info| ServerStats::parse(info)).collect();
        let (health, (waiting_counts, lost_counts)) =
            (engine.store.health(), engine.counter_buffer.get_totals());
        Stats {
            waiting_counts,
            lost_counts,
            templates: engine.counter_table.snapshot(),
            queued_invalidations: engine.invalidator.backlog().queued(),
            sweeps: engine.invalidator.sweeps(),
            outbox: engine.outbox_stats(),
            local_bytes: engine.tier.weight(),
            servers,
            outage: health.last_error.filter(|_| health.some_down),
        }
    }

    /// The keys that this process reads most, hottest first; 32 at most. Those of partitions begin
    /// with `@tenant:`.
    pub fn hot_keys(&self) -> Vec<HotKey> {
        let own = self.0.engine.hot_keys.hottest().into_iter().filter_map(|hot| {
            Some(HotKey { key: self.0.space.parse(&hot.key)?.1.to_owned(), ..hot })
        });
        own.collect()
    }

    /// In this process, sends the calls of a key template straight to their bodies. Invalidations
    /// go on, so [`switch_on`](Self::switch_on) is safe at any time.
    ///
    /// # Errors
    /// If the program has no key template spelled like this, such as `v2:product:<id>`.
    pub fn switch_off(&self, template: &str) -> Result<(), Error> {
        self.switch(template, true)
    }

    /// Undoes [`switch_off`](Self::switch_off).
    ///
    /// # Errors
    /// If the program has no key template spelled like this.
    pub fn switch_on(&self, template: &str) -> Result<(), Error> {
        self.switch(template, false)
    }

    fn switch(&self, template: &str, off: bool) -> Result<(), Error> {
        self.0
            .engine
            .counter_table
            .get_counters(registry::key_template(template)?)
            .switched_off
            .store(off, SeqCst);
        Ok(())
    }

    /// Like [`clear`](Self::clear), for the entries of one key template and of its neighbouring
    /// versions.
    ///
    /// # Errors
    /// If the program has no key template spelled like this.
    pub async fn clear_template(&self, template: &str) -> Result<Delivery, Error> {
        let (template, space) = (registry::key_template(template)?, self.for_writing().space);
        let sweeps = Sweep::of_template(&space, Kind::Entry, Some(template));
        Ok(self.run_sweeps(sweeps).await)
    }

    async fn run_sweeps(&self, sweeps: impl IntoIterator<Item = Sweep>) -> Delivery {
        let clears = sweeps.into_iter().map(|sweep| self.0.engine.invalidator.clear(sweep));
        join_all(clears).await.into_iter().fold(Delivery::Delivered, Delivery::max)
    }

    /// The keys of the valid entries that have the tag, sorted. It reads every one of them.
    ///
    /// # Errors
    /// If the store does not answer.
    pub async fn tag_members(&self, tag: impl Key) -> Result<Vec<String>, Error> {
        let space = self.for_writing().space;
        let (store, tag) = (&self.0.engine.store, Target::tag(&space, &tag).name);
        let version = self.ask(&tag, Op::Read).await?.token();
        let members = match (store.tier(), self.ask(&members_of(&tag), Op::Members).await?) {
            (Some(tier), _) => tier.names_with_records(),
            (None, Answer::Names(members)) => members,
            (None, _) => Vec::new(),
        };
        let mut keys = Vec::new();
        for chunk in members.chunks(CHUNK) {
            for (name, reply) in chunk.iter().zip(&*store.each(chunk, || Op::Read).await) {
                let answer = reply.as_ref().map_err(|_| self.unavailable())?;
                let body = answer.entry().and_then(|(_, body, _)| Body::parse(body));
                if body.is_some_and(|body| {
                    body.versions.iter().any(|(_, recorded)| Some(*recorded) == version)
                }) {
                    keys.extend(space.parse(name).map(|(_, key)| key.to_owned()));
                }
            }
        }
        keys.sort_unstable();
        Ok(keys)
    }

    /// Deletes every entry of this namespace or partition, and of the partitions inside it. It
    /// scans the store, and spares keys that this library did not write. With no namespace, it
    /// also reaches the entries of other namespaces.
    pub async fn clear(&self) -> Delivery {
        let space = self.for_writing().space;
        let create_sweep =
            |space| Sweep { space, kind: Kind::Entry, template: None, has_pending_commit: false };
        let sweeps =
            Vec::from_iter(space.get_innermost().into_iter().chain([space]).map(create_sweep));
        self.run_sweeps(sweeps).await
    }

    /// Waits until the store has every count, every queued invalidation and every second delete
    /// that is scheduled by now, or until `timeout`. A process that exits normally waits up to 5 s for them
    /// anyway: call this to wait longer, or to learn whether any are left.
    pub async fn flush(&self, timeout: Duration) -> Delivery {
        let engine = &self.0.engine;
        engine
            .clock
            .within(timeout, join(engine.invalidator.flush(), engine.counter_buffer.flush()))
            .await
            .map_or(Delivery::Queued, |_| Delivery::Delivered)
    }

    /// Hands the current figures to the `metrics` recorder. That also happens once a second, so
    /// call it only where a scrape has to be exact.
    #[cfg(feature = "metrics")]
    pub fn publish_metrics(&self) {
        self.0.engine.publish();
    }

    pub(crate) async fn ask(&self, name: &Name, op: Op) -> Result<Answer, Error> {
        self.0.engine.store.one(name, op).await.map_err(|_| self.unavailable())
    }

    pub(crate) fn unavailable(&self) -> Error {
        Error::Unavailable(
            self.0.engine.store.health().last_error.unwrap_or_else(|| "it did not answer".into()),
        )
    }
}
