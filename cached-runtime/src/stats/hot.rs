//! The most-read keys, from a sample of reads in a sketch of fixed size.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use smallstr::SmallString;
use smallvec::SmallVec;

const TRACKED: usize = 223;
const REPORTED: usize = 32;
/// The share of reads in the sample is set so that it has about this many a second.
const SAMPLES_PER_SECOND: f64 = 16_000.0;
const SAMPLES_PER_ADJUSTMENT: u32 = 256;
const RAREST_SAMPLE: f64 = 4096.0;
const HALF_LIFE: Duration = Duration::from_secs(15);

/// A key that this process reads often.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct HotKey {
    /// The rendered key, which may hold users' data.
    pub key: String,
    /// An estimate for the last half minute or so, in this process alone.
    pub reads_per_second: f64,
}

pub(crate) struct HotKeys {
    /// A read is sampled if its scrambled number is at most this.
    threshold: AtomicU64,
    sketch: Box<Mutex<Sketch>>,
}

/// Misra-Gries counting: when the table is full, the lighter half goes.
#[repr(align(128))]
struct Sketch {
    /// Has room for twice the keys, so that it never grows, and most keys lie in it.
    reads: HashMap<SmallString<[u8; 36]>, f64, foldhash::fast::RandomState>,
    /// The time that the counts stand for, decayed as they are.
    seconds: f64,
    decayed_at: Instant,
    /// How many reads one sample stands for.
    weight: f64,
    samples: u32,
}

impl HotKeys {
    pub fn new() -> Self {
        let sketch = Sketch {
            reads: HashMap::with_capacity_and_hasher(2 * TRACKED + 1, Default::default()),
            seconds: 0.0,
            decayed_at: Instant::now(),
            weight: 1.0,
            samples: 0,
        };
        Self { threshold: u64::MAX.into(), sketch: Box::new(sketch.into()) }
    }

    /// `number` counts reads, one by one. Its multiples of the golden ratio keep the sample out of
    /// step with any loop in the caller.
    #[inline]
    pub fn is_sampled(&self, number: u64) -> bool {
        number.wrapping_mul(0x9E37_79B9_7F4A_7C15) <= self.threshold.load(Relaxed)
    }

    #[inline]
    pub fn read(&self, key: &str, number: u64) {
        if self.is_sampled(number) {
            self.sample(key);
        }
    }

    #[cold]
    pub fn sample(&self, key: &str) {
        let Some(mut sketch) = self.sketch.try_lock() else { return };
        sketch.count(key);
        if sketch.samples == SAMPLES_PER_ADJUSTMENT {
            self.adjust(&mut sketch);
        }
    }

    fn adjust(&self, sketch: &mut Sketch) {
        let elapsed = std::mem::replace(&mut sketch.decayed_at, Instant::now()).elapsed();
        let decay = 0.5_f64.powf(elapsed.div_duration_f64(HALF_LIFE));
        sketch.reads.values_mut().for_each(|reads| *reads *= decay);
        sketch.seconds = (sketch.seconds + elapsed.as_secs_f64()) * decay;
        let rate = f64::from(sketch.samples) * sketch.weight / elapsed.as_secs_f64().max(1e-6);
        sketch.weight = (rate / SAMPLES_PER_SECOND).clamp(1.0, RAREST_SAMPLE);
        sketch.samples = 0;
        self.threshold.store((u64::MAX as f64 / sketch.weight) as u64, Relaxed);
    }

    pub fn hottest(&self) -> Vec<HotKey> {
        let mut sketch = self.sketch.lock();
        self.adjust(&mut sketch);
        let seconds = sketch.seconds.max(1e-6);
        let rated = sketch
            .reads
            .iter()
            .map(|(key, reads)| HotKey { key: key.to_string(), reads_per_second: reads / seconds });
        let mut keys: Vec<HotKey> = rated.collect();
        keys.sort_by(|one, other| other.reads_per_second.total_cmp(&one.reads_per_second));
        keys.truncate(REPORTED);
        keys
    }
}

impl Sketch {
    fn count(&mut self, key: &str) {
        self.samples += 1;
        if let Some(reads) = self.reads.get_mut(key) {
            *reads += self.weight;
            return;
        }
        if self.reads.len() == TRACKED {
            let mut counts: SmallVec<f64, TRACKED> = self.reads.values().copied().collect();
            let median = *counts.select_nth_unstable_by(TRACKED / 2, f64::total_cmp).1;
            self.reads.retain(|_, reads| {
                *reads -= median;
                *reads > 0.0
            });
        }
        self.reads.insert(key.into(), self.weight);
    }
}
