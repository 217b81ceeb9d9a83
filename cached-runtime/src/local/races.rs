//! The tier's races, under a scheduler that tries the orders of the threads' steps.

use std::borrow::Cow;
use std::sync::Arc;

use shuttle::thread;

use super::{ChangeCount, Function, Loading, LocalValue, Reader, Tier, Validity};
use crate::clock::{Clock, Tick};
use crate::codec::{Cacheable, Codec, NoCodec, Types};
use crate::key::{KeySpace, Name, Template};
use crate::stats::Counters;

pub(crate) const KEY: &str = "v1:row:1";
const TAG: &str = "!tag:{rows}";
const TYPES: &Types = &Types::new(<u8 as Cacheable<NoCodec>>::VALUE_TYPE, false);

/// Runs `model` under many seeded schedules.
pub(crate) fn explore(model: impl Fn() + Send + Sync + 'static) {
    let scheduler = shuttle::scheduler::RandomScheduler::new_from_seed(1, 3000);
    let mut config = shuttle::Config::new();
    config.failure_persistence = shuttle::FailurePersistence::None;
    config.stack_size = 1 << 20;
    shuttle::Runner::new(scheduler, config).run(model);
}

pub(crate) fn tier() -> Arc<Tier> {
    let tier = Tier::new(1 << 22, Clock::system(), KeySpace::new(""));
    tier.trust_until(Tick::MAX);
    Arc::new(tier)
}

pub(crate) fn insert(tier: &Tier, versions: &[Name], seen: ChangeCount) {
    static TEMPLATE: Template = Template { text: "v1:row:<id>", segments: &[] };
    let function = Function {
        engine: 0,
        signature: 0,
        instance: None,
        value_type: TYPES.value,
        codec: Codec::Msgpack,
    };
    let counters = Cow::Owned(Counters::new(&TEMPLATE).into());
    let kept = LocalValue { value: Some(Arc::new(0_u8)), size: 1, function, counters };
    let validity = Validity { until: Tick::MAX, versions, seen, has_own_signature: false };
    tier.insert(KEY, kept, Loading { expires: u64::MAX, ..Loading::default() }, validity);
}

fn is_served_on(thread: u8, tier: &Tier) -> bool {
    let reader = Reader { engine: 0, signature: 0, instance: "", types: TYPES };
    tier.read_on(|| thread, tier.address(KEY), reader).is_some()
}

pub(crate) fn is_served(tier: &Tier) -> bool {
    is_served_on(1, tier)
}

/// `reader` runs beside the change of `name`, and nothing may be served once both have ended.
fn race(name: &'static str, prepare: fn(&Tier), reader: fn(&Tier, ChangeCount)) {
    explore(move || {
        let tier = tier();
        prepare(&tier);
        let (before, shared) = (tier.changes.count(), tier.clone());
        let writer = thread::spawn(move || shared.change(name));
        reader(&tier, before);
        writer.join().unwrap();
        assert!(!is_served(&tier));
    });
}

fn insert_tagged(tier: &Tier) {
    insert(tier, &[TAG.into()], tier.changes.count());
}

/// Leaves the value one hit short of being copied to the thread's table.
fn insert_contended(tier: &Tier) {
    insert_tagged(tier);
    let weight = tier.weight();
    assert!([1, 2, 2].iter().all(|thread| is_served_on(*thread, tier)) && tier.weight() == weight);
}

#[test]
fn a_hit_beside_a_change_leaves_no_copy_in_its_threads_table() {
    for name in [KEY, TAG, ""] {
        race(name, insert_contended, |tier, _| _ = (is_served(tier), is_served(tier)));
    }
}

#[test]
fn a_copy_that_is_checked_beside_a_change_is_checked_again() {
    let warm = |tier: &Tier| {
        insert_contended(tier);
        let weight = tier.weight();
        assert!(is_served(tier) && tier.weight() == 2 * weight);
    };
    for name in [KEY, TAG, ""] {
        race(name, warm, |tier, _| _ = (is_served(tier), is_served(tier)));
    }
}

#[test]
fn a_value_that_was_read_before_a_change_is_not_served_after_it() {
    for name in [KEY, TAG, ""] {
        race(name, |_| {}, |tier, before| insert(tier, &[TAG.into()], before));
    }
}

#[test]
fn a_value_that_was_read_without_a_subscription_is_never_served() {
    explore(|| {
        let tier = tier();
        tier.trust_until(0);
        let (before, shared) = (tier.changes.count(), tier.clone());
        let monitor = thread::spawn(move || shared.trust_until(Tick::MAX));
        insert(&tier, &[], before);
        assert!(!is_served(&tier));
        monitor.join().unwrap();
    });
}
