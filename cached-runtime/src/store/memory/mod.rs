//! The embedded store: the same records as in Redis, bounded by size. The entries that have values
//! are in the local tier, and the other records in a map.

mod entries;
mod filters;
mod hashes;
mod members;
mod records;
mod tags;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{BoxFuture, ready};
use parking_lot::Mutex;

use super::contract::{Cursor, Health, Listener, Page, Properties, SharedStore, Store};
use super::op::{Answer, Job, Op, Unavailable};
use super::replies::{Replies, ReplyFuture};
use crate::clock::{Clock, millis};
use crate::key::{KeySpace, Name};
use crate::local::Tier;
use records::{Data, Records};

pub(crate) struct Memory {
    records: Mutex<Records>,
    tier: Arc<Tier>,
    capacity: u64,
    clock: Clock,
}

impl Memory {
    pub fn new(capacity: u64, clock: Clock, root: KeySpace) -> Self {
        let tier = Arc::new(Tier::of_embedded_store(capacity, clock, root));
        Self {
            records: Mutex::new(Records::new(capacity / 2, tier.clone())),
            tier,
            capacity,
            clock,
        }
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut Records) -> T) -> T {
        let mut records = self.records.lock();
        records.now = millis(self.clock.now());
        let result = edit(&mut records);
        self.tier.set_other_weight(records.weight());
        let mut removed = std::mem::take(&mut records.removed);
        drop(records);
        self.tier.make_room(&mut removed);
        result
    }
}

impl Store for Memory {
    fn attach(&self, listener: Arc<dyn Listener>) {
        self.records.lock().listeners.push(listener);
    }

    fn send(&self, jobs: Vec<Job>) -> ReplyFuture {
        let run_all = |records: &mut Records| {
            jobs.into_iter().map(|(name, op)| Ok(run(records, name, op))).collect()
        };
        Replies::Own(self.edit(run_all)).into()
    }

    fn scan(&self, prefix: &str, _: Cursor) -> BoxFuture<'static, Result<Page, Unavailable>> {
        // A quick load has no fence for a sweep to find. So it is refused, or has stored its value.
        self.tier.changes.record("");
        // An entry moves from the map to the tier, so the map comes first.
        let mut names = self.records.lock().names();
        names.extend(self.tier.entry_names());
        names.retain(|name| name.starts_with(prefix));
        Box::pin(ready(Ok((names, None))))
    }

    fn tier(&self) -> Option<Arc<Tier>> {
        Some(self.tier.clone())
    }

    fn is_vacant(&self, name: &str) -> bool {
        let now = millis(self.clock.recent());
        self.records.lock().is_vacant(name, now) && !self.tier.has_entry(name, now)
    }

    /// A few at a time, so that calls do not wait for it.
    fn drop_ended(&self) {
        let mut names = self.records.lock().names_of_entries_and_expired(millis(self.clock.now()));
        names.extend(self.tier.list_names_to_recheck());
        for some in names.chunks(64) {
            self.edit(|records| some.iter().for_each(|name| records.drop_if_ended(name)));
            std::thread::yield_now();
        }
    }

    fn properties(&self) -> Properties {
        Properties {
            name: "Embedded",
            is_enabled: true,
            is_embedded: true,
            can_fail_over: false,
            ..Properties::SERVER
        }
    }

    fn reopen(&self) -> SharedStore {
        Arc::new(Self::new(self.capacity, self.clock, self.tier.changes.root.clone()))
    }

    fn health(&self) -> Health {
        Health::default()
    }
}

fn run(records: &mut Records, name: Name, op: Op) -> Answer {
    match op {
        Op::Hash(instructions) => records.run_hash_op(name, &instructions),
        Op::Read | Op::ReadAfter | Op::Peek => Answer::Record(
            records.read(&name, Bytes::copy_from_slice).unwrap_or_default(),
            records.now,
        ),
        Op::Measure => Answer::Size(records.read(&name, <[u8]>::len).unwrap_or(0)),
        Op::Claim(claim) => records.claim(name, claim),
        Op::Renew { fence, owner, lease, ttl } => records.renew(&name, fence, owner, lease, ttl),
        Op::Release { owner, back_off, has_failed } => {
            records.release(&name, owner, back_off, has_failed)
        }
        Op::Fill { record, ttl, replaces, kept } => records.fill(name, record, ttl, replaces, kept),
        Op::Remove { version } => {
            version.inspect(|version| _ = records.delete(version));
            records.remove(&name)
        }
        Op::RemoveIfPresent if records.delete(&name) => records.announce(&name),
        Op::RemoveIfPresent => Answer::No,
        Op::ChangeGroup { member } => records.change_group(&name, member.as_deref()),
        Op::ExtendMarker { spans, ttl } => records.extend_marker(name, spans, ttl),
        Op::Discard => records.delete(&name).into(),
        Op::Purge { .. } => records.purge(&name),
        Op::Announce => records.announce(&name),
        Op::Version { nonce, ttl } => records.version(name, nonce, ttl),
        Op::AddMember { member, ttl } => records.add_member(name, member, ttl),
        Op::Members => records.members(&name),
        // A tag has no member set here.
        Op::Detach { .. } | Op::TakeMembers => Answer::No,
        Op::MarkLog { nonce } => records.mark_log(name, nonce),
        Op::AppendLog { hash } => records.append_log(&name, hash),
        Op::ReadLog { mark } => records.read_log(&name, mark),
        Op::Put { record, until } => {
            records.put(name, Data::Bytes(record), until.saturating_sub(records.now));
            Answer::Yes
        }
        Op::ResetFilter { nonce, shape, ttl } => records.reset_filter(name, nonce, shape, ttl),
        Op::MergeFilter { token, offset, bits, last } => {
            records.merge_filter(&name, token, offset, &bits, last)
        }
        Op::InsertId(id) => records.insert_id(&name, id),
        Op::TestId(id) => records.test_id(&name, id),
    }
}
