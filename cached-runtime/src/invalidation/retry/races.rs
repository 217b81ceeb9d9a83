//! The backlog's races, under a scheduler that tries the orders of the threads' steps.

use std::sync::Arc;
use std::time::Duration;

use shuttle::thread;

use super::backlog::Backlog;
use super::history::History;
use super::queue::{DeliveryResult, Queue};
use crate::invalidation::target::Target;
use crate::key::{KeySpace, Kind};
use crate::local::Tier;
use crate::local::races::{KEY, explore, insert, is_served, tier};
use crate::store::SlotSet;
use crate::sync::Mutex;

const NOW: Duration = Duration::from_secs(1);

fn target() -> Target {
    Target::new(KEY.into(), Kind::Entry, None)
}

/// One process, and a store in which the key's old entry is or is not.
struct Process {
    tier: Arc<Tier>,
    backlog: Backlog,
    has_old_entry: Mutex<bool>,
}

impl Process {
    fn new(has_old_entry: bool) -> Arc<Self> {
        let (tier, root) = (tier(), KeySpace::new(""));
        let backlog = Backlog::new(
            tier.clone(),
            Queue::new(root.clone(), 10, |_| 0),
            History::new(root, 30 * NOW, 10, |_| 0),
        );
        Arc::new(Self { tier, backlog, has_old_entry: Mutex::new(has_old_entry) })
    }

    fn spawn(self: &Arc<Self>, step: fn(&Self)) -> thread::JoinHandle<()> {
        let process = self.clone();
        thread::spawn(move || step(&process))
    }

    /// Reads as the engine does, and says whether it has served the old entry.
    fn reads_old_entry(&self) -> bool {
        let before = self.backlog.snapshot();
        let is_found = *self.has_old_entry.lock();
        let is_hit = is_found && !self.backlog.has_pending_invalidation(before, [KEY]);
        if is_hit {
            insert(&self.tier, &[], before.changes);
        }
        is_hit
    }
}

#[test]
fn a_read_beside_the_delivery_of_a_queued_delete_is_distrusted() {
    explore(|| {
        let process = Process::new(true);
        process.backlog.enqueue(&[target()]);
        let drain = process.spawn(|process| {
            let taken = process.backlog.take(1);
            *process.has_old_entry.lock() = false;
            process.tier.change(KEY);
            process.backlog.settle(&taken, |_| DeliveryResult::Delivered);
        });
        assert!(!process.reads_old_entry());
        drain.join().unwrap();
    });
}

#[test]
fn a_read_beside_the_queueing_of_a_delete_leaves_no_local_value() {
    explore(|| {
        let process = Process::new(true);
        let writer = process.spawn(|process| process.backlog.enqueue(&[target()]));
        process.reads_old_entry();
        writer.join().unwrap();
        assert!(!is_served(&process.tier));
    });
}

#[test]
fn a_read_beside_a_failover_does_not_believe_the_new_primary() {
    explore(|| {
        let process = Process::new(false);
        assert!(process.backlog.remember([&target()], &[], 0, NOW));
        let monitor = process.spawn(|process| {
            process.backlog.replay(NOW, SlotSet::all(), Vec::new());
            *process.has_old_entry.lock() = true;
        });
        assert!(!process.reads_old_entry());
        monitor.join().unwrap();
    });
}

#[test]
fn a_delivery_beside_a_failover_is_replayed_or_repeated() {
    explore(|| {
        let process = Process::new(false);
        let monitor =
            process.spawn(|process| process.backlog.replay(NOW, SlotSet::all(), Vec::new()));
        let is_safe = process.backlog.remember([&target()], &[], 0, NOW);
        monitor.join().unwrap();
        assert!(!is_safe || process.backlog.holds([KEY]));
    });
}
