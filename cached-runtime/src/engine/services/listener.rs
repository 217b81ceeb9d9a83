//! How the store's news reaches the parts of an engine.

use std::sync::Weak;
use std::time::Duration;

use super::log_tails::LogTails;
use crate::clock::{Clock, Tick};
use crate::engine::singleflight::flights::Flights;
use crate::invalidation::Invalidator;
use crate::local::Tier;
use crate::store::{Listener, SlotSet};

/// How long the local tier serves without a sign that it would hear of a change.
const TRUST: Duration = Duration::from_secs(1);

/// Weak, because the store holds it and all of these hold the store or outlive their use.
pub(crate) struct StoreListener {
    pub tier: Weak<Tier>,
    pub invalidator: Weak<Invalidator>,
    pub flights: Weak<Flights>,
    pub log_tails: Weak<LogTails>,
    pub clock: Clock,
}

impl Listener for StoreListener {
    fn changed(&self, name: &str) {
        if let Some(tier) = self.tier.upgrade() {
            tier.change(name);
        }
    }

    fn unlocked(&self, name: &str) {
        if let Some(flights) = self.flights.upgrade() {
            flights.unlocked(name);
        }
    }

    fn heard(&self, until: Option<Tick>) {
        if let Some(tier) = self.tier.upgrade() {
            tier.trust_until(until.map_or(0, |until| self.clock.tick_within(until, TRUST)));
        }
    }

    fn failed_over(&self, ago: Duration, slots: SlotSet) {
        self.log_tails.upgrade().inspect(|log_tails| log_tails.forget());
        if let Some(invalidator) = self.invalidator.upgrade() {
            invalidator.replay(ago, slots);
        }
    }
}
