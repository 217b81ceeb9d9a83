//! Every way to write a cell.

use std::sync::OnceLock;
use std::time::Duration;

use cached_runtime::{Cache, invalidate, key, refresh, transaction};
use fastrand::Rng;
use tokio::time::{Instant, sleep};

use super::composites::Node;
use super::source::{Cell, Source, Subject};
use super::subjects::options;
use crate::support::ms;

/// Gets the new version at the point from which the write must be seen, however the writer ends.
pub type Promise = OnceLock<u32>;

/// With the delays of its round trips, and the 10 ms that a value lives at least.
const MAX_LOAD: Duration = ms(50);

/// Its name tells `#[invalidate]` that a transaction may be open.
struct Connection;

impl Source {
    async fn commit_and_linger(&self, cell: Cell, promise: &Promise) {
        promise.get_or_init(|| self.commit(cell));
        self.dawdle().await;
    }

    #[invalidate(key = "v1:<name>:<cell.id>")]
    async fn by_key(&self, name: &str, cell: Cell, promise: &Promise) {
        self.commit_and_linger(cell, promise).await;
    }

    #[invalidate(key = "v2:<name>:<cell.id>")]
    async fn by_next_version(&self, name: &str, cell: Cell, promise: &Promise) {
        self.commit_and_linger(cell, promise).await;
    }

    #[invalidate(tag = "own:<name>:<cell.id>", tag = "group:<name>:<group>")]
    async fn by_tag(&self, name: &str, cell: Cell, group: u8, promise: &Promise) {
        self.commit_and_linger(cell, promise).await;
    }

    #[invalidate(key = "v1:<name>:<cell.id>")]
    async fn write_by_key_and_read(&self, name: &str, cell: Cell, node: Node, promise: &Promise) {
        self.commit_and_read(cell, node, promise).await;
    }

    #[invalidate(tag = "own:<name>:<cell.id>", tag = "group:<name>:<group>")]
    async fn write_by_tag_and_read(
        &self,
        name: &str,
        cell: Cell,
        group: u8,
        node: Node,
        promise: &Promise,
    ) {
        self.commit_and_read(cell, node, promise).await;
    }

    /// Panics unless each copy of `cell` in `node` has the write.
    async fn commit_and_read(&self, cell: Cell, node: Node, promise: &Promise) {
        let version = *promise.get_or_init(|| self.commit(cell));
        for loaded in self.read_node(node).await.unwrap_or_default() {
            assert!(
                loaded.cell != cell || loaded.version >= version,
                "a writer of version {version} read {loaded:?}"
            );
        }
    }

    #[invalidate(key = "v1:<name>:<id>")]
    async fn key_before_commit(_db: Connection, name: &str, id: u8) {}

    #[invalidate(tag = "own:<name>:<id>", tag = "group:<name>:<group>")]
    async fn tag_before_commit(_db: Connection, name: &str, id: u8, group: u8) {}

    /// Commits after the invalidation, and promises once the commit has been hidden for as long as
    /// it was late.
    pub async fn write_late(&self, cell: Cell, mut rng: Rng, promise: &Promise) {
        let (name, began) = (&cell.subject.name(), Instant::now());
        if rng.bool() {
            Self::key_before_commit(Connection, name, cell.id).await;
        } else {
            Self::tag_before_commit(Connection, name, cell.id, cell.id / 2).await;
        }
        sleep(ms(rng.u64(..40))).await;
        let version = self.commit(cell);
        sleep(began.elapsed() + MAX_LOAD).await;
        promise.get_or_init(|| version);
    }

    /// By key or by tag, the two ways that reach a tenant's cell from outside its partition.
    pub async fn write_by_name(&self, cell: Cell, mut rng: Rng, promise: &Promise) {
        let name = &cell.subject.name();
        match rng.u8(..8) {
            0..3 => self.by_key(name, cell, promise).await,
            3 => self.by_next_version(name, cell, promise).await,
            _ => self.by_tag(name, cell, cell.id / 2, promise).await,
        }
    }

    pub async fn write_and_clear(&self, cell: Cell, promise: &Promise) {
        promise.get_or_init(|| self.commit(cell));
        Cache::current().clear().await;
    }

    /// Writes `cell`, which is the first cell of `node`.
    pub async fn write(&self, node: Node, cell: Cell, mut rng: Rng, promise: &Promise) {
        let (cache, name, id) = (Cache::current(), &cell.subject.name(), cell.id);
        let _turn = match cell.subject {
            Subject::Set => Some(self.set_turns[usize::from(id)].lock().await),
            _ => None,
        };
        // `when` is false for these, and so they are not reloaded.
        let can_refresh = cell.subject != Subject::Unstored || id > 1;
        match (cell.subject, rng.u8(..64)) {
            (Subject::Untracked, _) | (_, 0..12) if can_refresh => {
                let version = self.commit(cell);
                self.dawdle().await;
                let is_direct = matches!(node, Node::Cell(_)) && cell.subject != Subject::Untracked;
                if is_direct {
                    promise.get_or_init(|| version);
                }
                if refresh(self.read_node(node)).await.is_ok() {
                    promise.get_or_init(|| version);
                }
            }
            (Subject::Set, ..32) => {
                let row = self.row(cell, *promise.get_or_init(|| self.commit(cell)));
                cache.set(key!("v1:<name>:<id>"), row, options(name, id)).await;
            }
            // A tenant's `clear` leaves the shared values.
            (_, 12) if self.owner(cell) == self.tenant => self.write_and_clear(cell, promise).await,
            (_, ..24) => {
                let invalidate_then_commit = async {
                    cache.invalidate(key!("v1:<name>:<id>")).await;
                    self.dawdle().await;
                    self.commit_and_linger(cell, promise).await;
                };
                transaction(invalidate_then_commit).await;
            }
            (Subject::Quick, _) => self.by_key(name, cell, promise).await,
            (_, ..30) => self.write_by_key_and_read(name, cell, node, promise).await,
            (_, ..36) => self.write_by_tag_and_read(name, cell, id / 2, node, promise).await,
            _ => self.write_by_name(cell, rng, promise).await,
        }
    }
}
