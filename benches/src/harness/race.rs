//! Alternating rounds, and their medians.

use std::process;
use std::time::Duration;

use super::contender::in_scope;
use super::workload::Totals;
use super::{Bench, Contender, Expect};
use crate::finding::{Finding, Speed};
use crate::source::loads;

#[derive(Clone, Copy)]
pub struct Pace {
    rounds: usize,
    round: Duration,
}

impl Pace {
    pub const COMPARISON: Self = Self { rounds: 9, round: Duration::from_millis(120) };
    pub const SURVEY: Self = Self { rounds: 3, round: Duration::from_millis(100) };
    const SMOKE: Self = Self { rounds: 1, round: Duration::from_millis(100) };
}

/// The results of one contender.
struct Lane {
    contender: Contender,
    rates: Vec<f64>,
    latencies: Vec<Duration>,
    totals: Totals,
}

pub struct Race(Vec<Lane>);

impl Bench {
    /// Ours comes first, and runs alone when profiling.
    pub fn race(&self, pace: Pace, contenders: impl IntoIterator<Item = Contender>) -> Race {
        let (entrants, pace) = match self.profile {
            Some(round) => (1, Pace { rounds: 1, round }),
            None => (usize::MAX, if self.smoke { Pace::SMOKE } else { pace }),
        };
        let mut lanes: Vec<_> =
            contenders.into_iter().take(entrants).map(|one| Lane::warmed(self, one)).collect();
        if self.is_profiling() {
            eprintln!("Process {} is warm, and runs for {:?}", process::id(), pace.round);
        }
        // The order rotates, so that none always pays for what the same other one left behind.
        let count = lanes.len();
        for round in 0..pace.rounds {
            for turn in 0..count {
                let index = if round % 2 == 0 { round + turn } else { round + count - turn };
                lanes[index % count].run(self, pace.round);
            }
        }
        for Lane { contender, totals, .. } in &lanes {
            let is_kept = || contender.subject.keeps_a_new_entry(self);
            contender.workload.expect.check(contender.name, *totals, is_kept);
        }
        Race(lanes)
    }
}

impl Lane {
    fn warmed(bench: &Bench, contender: Contender) -> Self {
        let (subject, workload) = (&contender.subject, contender.workload);
        in_scope(workload, || subject.warm(bench, workload.ids));
        if let Expect::LocalHits = workload.expect {
            // Some caches keep a value in the process only once they have read it back.
            in_scope(workload, || subject.warm(bench, workload.ids));
        }
        subject.run(bench, workload, Duration::from_millis(50));
        Self { contender, rates: Vec::new(), latencies: Vec::new(), totals: Totals::default() }
    }

    fn run(&mut self, bench: &Bench, span: Duration) {
        let workload = self.contender.workload;
        let (server_hits_before, loads_before) = (bench.server_hits(), loads());
        let laps = self.contender.subject.run(bench, workload, span);
        self.totals.loads += loads() - loads_before;
        self.totals.server_hits += bench.server_hits() - server_hits_before;

        let entries = laps.iter().map(|lap| lap.calls).sum::<u64>() * workload.entries_per_call;
        let started = laps.iter().map(|lap| lap.started).min().expect("a caller");
        let ended = laps.iter().map(|lap| lap.ended).max().expect("a caller");
        self.totals.entries += entries;
        self.rates.push(entries as f64 / (ended - started).as_secs_f64());
        self.latencies.extend(laps.into_iter().flat_map(|lap| lap.latencies));
    }

    fn rate(&self) -> f64 {
        median(self.rates.iter().copied())
    }

    fn speed(&self) -> Speed {
        let is_mixed = matches!(self.contender.workload.expect, Expect::SomeLoads(_));
        let p99 = quantile(self.latencies.iter().map(Duration::as_secs_f64), 0.99);
        Speed {
            contender: self.contender.name.to_owned(),
            rate: self.rate(),
            p99: Duration::from_secs_f64(p99),
            load_share: is_mixed.then(|| self.totals.loads as f64 / self.totals.entries as f64),
        }
    }
}

impl Race {
    pub fn speeds(&self) -> Vec<Finding> {
        self.0.iter().map(|lane| Finding::Speed(lane.speed())).collect()
    }

    pub fn our_rate(&self) -> f64 {
        self.0[0].rate()
    }

    pub fn our_server_hit_share(&self) -> f64 {
        let totals = self.0[0].totals;
        totals.server_hits as f64 / totals.entries as f64
    }

    /// The median, over the rounds, of our rate over that of `rival`, unless it did not run.
    pub fn ratio_to(&self, rival: &str) -> Option<f64> {
        let rival = self.0.iter().find(|lane| lane.contender.name == rival)?;
        Some(median(self.0[0].rates.iter().zip(&rival.rates).map(|(ours, theirs)| ours / theirs)))
    }

    /// Every speed, and a ratio to each of the named rivals.
    pub fn against(&self, rivals: &[&str]) -> Vec<Finding> {
        let ratios = rivals.iter().filter_map(|&rival| {
            Some(Finding::Ratio { rival: rival.to_owned(), ratio: self.ratio_to(rival)? })
        });
        self.speeds().into_iter().chain(ratios).collect()
    }

    pub fn against_fastest(&self) -> Vec<Finding> {
        let fastest = self.0[1..].iter().max_by(|one, other| one.rate().total_cmp(&other.rate()));
        self.against(fastest.map(|lane| lane.contender.name).as_slice())
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

/// By nearest rank.
pub fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    let rank = (values.len() as f64 * share).ceil() as usize;
    *values.select_nth_unstable_by(rank - 1, f64::total_cmp).1
}
