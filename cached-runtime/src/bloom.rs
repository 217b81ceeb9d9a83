//! A Bloom filter in the store, which keeps requests for ids that do not exist off the database.

use std::f64::consts::LN_2;
use std::fmt;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{Stream, StreamExt};

use crate::cache::Cache;
use crate::clock::millis;
use crate::engine::filter::{FilterVersionSnapshot, refusals};
use crate::engine::{Context, Handle};
use crate::error::Error;
use crate::invalidation::{Delivery, Pending, Target};
use crate::key::{KeyPart, KeyWriter, Name};
use crate::random;
use crate::store::layout::{FilterShape, IdHash};
use crate::store::{Answer, Op};

/// 256 MiB, which is half of what a Redis string can hold.
const MAX_BITS: f64 = (1_u64 << 31) as f64;
const MAX_PROBES: f64 = 32.0;
/// The bytes of the bitmap in one command.
const PIECE: usize = 64 << 10;

/// The set of ids that exist, shared through the store, for the `bloom` option of
/// [`#[cache]`](macro@crate::cache). It uses the [current](Cache::current) cache and its partition.
/// An insert outside a partition makes each tenant's filter say "maybe" until it is rebuilt.
///
/// An id is the value of the key's one placeholder, or the tuple of all of them in order; for
/// `<%x>` it is the string. The filter says "maybe" until it is [rebuilt](Self::rebuild), while it
/// is rebuilt, after its [`max_age`](Self::max_age), and when it is evicted or out of reach.
///
/// ```
/// use cached_runtime::{BloomFilter, cache};
///
/// static PRODUCTS: BloomFilter = BloomFilter::new("products", 1_000_000, 0.01);
///
/// #[cache(key = "v1:product:<id>", ttl = 10m, bloom = PRODUCTS)]
/// async fn product(id: u64) -> Option<String> {
///     Some(format!("product {id}"))
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let all_ids = async || futures_util::stream::iter([1_u64, 2, 3].map(std::io::Result::Ok));
/// PRODUCTS.rebuild(all_ids).await?;
/// assert_eq!(product(4).await, None);
///
/// PRODUCTS.insert(4).await; // before the commit, and again after it
/// assert!(product(4).await.is_some());
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct BloomFilter {
    name: &'static str,
    capacity: u64,
    error_rate: f64,
    max_age: Duration,
}

/// Why a [rebuild](BloomFilter::rebuild) did not finish. The filter then says "maybe".
#[derive(Debug)]
#[non_exhaustive]
pub enum RebuildError<E> {
    /// The stream of ids failed.
    Source(E),
    /// The filter was evicted or deleted, or another rebuild began.
    Interrupted,
    /// The store is unavailable, or the filter's size cannot be used.
    Cache(Error),
}

impl<E> fmt::Display for RebuildError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source(_) => f.write_str("the stream of ids failed"),
            Self::Interrupted => f.write_str(
                "the filter was evicted, deleted or rebuilt by another process meanwhile",
            ),
            Self::Cache(error) => error.fmt(f),
        }
    }
}

impl<E: std::error::Error + 'static> std::error::Error for RebuildError<E> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        if let Self::Source(error) = self { Some(error) } else { None }
    }
}

impl<E> From<Error> for RebuildError<E> {
    fn from(error: Error) -> Self {
        Self::Cache(error)
    }
}

impl BloomFilter {
    /// A filter that lets `error_rate` of absent ids through while it holds `capacity` ids. At 1%
    /// it takes 1.2 bytes for each.
    ///
    /// # Panics
    /// If `capacity` is zero or `error_rate` is not between 0 and 1. In a `static` that is a
    /// compile error.
    pub const fn new(name: &'static str, capacity: u64, error_rate: f64) -> Self {
        assert!(capacity > 0, "a Bloom filter's capacity must be at least 1");
        assert!(
            error_rate > 0.0 && error_rate < 1.0,
            "a Bloom filter's error rate lies between 0 and 1: 1% is 0.01"
        );
        Self { name, capacity, error_rate, max_age: Duration::from_secs(86_400) }
    }

    /// How long after its rebuild began the filter is believed; one day by default. It bounds the
    /// harm of a row that was added without an [`insert`](Self::insert).
    #[must_use]
    pub const fn max_age(mut self, max_age: Duration) -> Self {
        self.max_age = max_age;
        self
    }

    /// Adds an id. Call it before the commit of a new row and again after; inside a
    /// [`transaction`](crate::transaction) the second call is made for you. If the store does not
    /// take it, the deletion of the whole filter is queued instead.
    pub fn insert<I: KeyPart>(&self, id: I) -> impl Future<Output = Delivery> + Send + use<I> {
        let (filter, id) = (*self, hash(&id));
        async move {
            let cache = Cache::current().0;
            let transaction = Context::current().open_transaction().cloned();
            let changes = || filter.changes_for::<I>(&cache, id);
            if let Some(transaction) = transaction {
                changes().for_each(|change| drop(transaction.hold(change)));
            }
            let insertions = changes().map(Pending::finish);
            join_all(insertions).await.into_iter().fold(Delivery::Delivered, Delivery::max)
        }
    }

    /// A tenant's insert also goes into the filter of the `shared` functions, and into that of its
    /// innermost partition.
    fn changes_for<I: KeyPart>(
        &self,
        cache: &Handle,
        id: IdHash,
    ) -> impl Iterator<Item = Pending> + use<I> {
        let invalidator = &cache.engine.invalidator;
        let get_name = |space| self.name_in::<I>(&cache.in_space(space));
        let mut inner = Pending::new(invalidator.clone(), None);
        let mut names =
            Vec::from_iter((!cache.space.is_root()).then(|| get_name(cache.engine.root.clone())));
        for space in [cache.space.clone()].into_iter().chain(cache.space.get_innermost()) {
            let name = get_name(space.clone());
            inner.targets.push(Target::inner_filters(&space, &name));
            names.push(name);
        }
        let insertions =
            names.into_iter().map(|name| Pending::insertion(invalidator.clone(), name, id));
        Vec::from_iter(insertions.chain([inner])).into_iter()
    }

    /// False only if the id has certainly never been inserted.
    pub fn contains<I: KeyPart>(&self, id: I) -> impl Future<Output = bool> + Send + use<I> {
        let (filter, id) = (*self, hash(&id));
        async move {
            let cache = Cache::current().0;
            !refusals(&cache, &filter.name_in::<I>(&cache), &[id]).await[0]
        }
    }

    /// Replaces the filter by the ids in a stream, and returns their number. Inserts made
    /// meanwhile are kept.
    ///
    /// `ids` is called once the store is ready for those inserts. Start the query inside it: a list
    /// that was read earlier lacks the rows that were added since.
    ///
    /// # Errors
    /// If the stream or the store fails, or the filter would be larger than 256 MiB.
    pub async fn rebuild<I: KeyPart, E, S, F>(
        &self,
        ids: impl FnOnce() -> F,
    ) -> Result<u64, RebuildError<E>>
    where
        F: Future<Output = S>,
        S: Stream<Item = Result<I, E>>,
    {
        let (cache, shape) = (Cache::current(), self.shape()?);
        if !cache.0.engine.properties.is_enabled {
            return Ok(0);
        }
        let name = self.name_in::<I>(&cache.0);
        let snapshot = FilterVersionSnapshot::take(&cache.0, &name, self.max_age)
            .await
            .map_err(|_| cache.unavailable())?;
        let reset =
            Op::ResetFilter { nonce: random::nonce(), shape, ttl: millis(self.max_age).max(1) };
        let token = cache.ask(&name, reset).await?.token().ok_or(RebuildError::Interrupted)?;
        // The new filter may know ids that the old one refused.
        let dependents = Target::filter(name.clone()).dependents(&cache.0.space);
        cache.0.engine.invalidator.invalidate(vec![dependents]).await;

        let (mut bitmap, mut count) = (vec![0_u8; shape.bits.div_ceil(8) as usize], 0);
        let mut ids = pin!(ids().await);
        while let Some(id) = ids.next().await.map(|id| id.map(|id| hash(&id))) {
            id.map_err(RebuildError::Source)?
                .probes(shape)
                .for_each(|(byte, mask)| bitmap[byte] |= mask);
            count += 1;
        }
        if count > self.capacity {
            tracing::warn!(
                filter = self.name,
                count,
                self.capacity,
                "a Bloom filter is over its capacity"
            );
        }
        for (offset, bits) in (0..).step_by(PIECE).zip(bitmap.chunks(PIECE)) {
            let merge = Op::MergeFilter {
                token,
                offset,
                bits: bits.to_vec(),
                last: offset + PIECE >= bitmap.len(),
            };
            if cache.ask(&name, merge).await? != Answer::Yes {
                return Err(RebuildError::Interrupted);
            }
        }
        snapshot.store(&cache.0).await.map_err(|_| cache.unavailable())?;
        Ok(count)
    }

    fn shape(&self) -> Result<FilterShape, Error> {
        let bits_per_id = -self.error_rate.ln() / (LN_2 * LN_2);
        let bits = (self.capacity as f64 * bits_per_id).ceil().max(64.0);
        if bits > MAX_BITS {
            return Err(Error::invalid(
                "the Bloom filter would be over 256 MiB: lower its capacity or raise its error rate",
            ));
        }
        // An odd size keeps the probes of an id apart more often than an even one.
        Ok(FilterShape {
            bits: bits as u64 | 1,
            probes: (bits_per_id * LN_2).round().clamp(1.0, MAX_PROBES) as u8,
        })
    }

    /// The width is in the name, so that a key with two placeholders is never refused by a filter
    /// that was filled with one of them.
    pub(crate) fn name_in<I: KeyPart + ?Sized>(&self, cache: &Handle) -> Name {
        cache.space.filter(|out| {
            self.name.write_part(out);
            out.literal(":");
            I::WIDTH.write_part(out);
        })
    }
}

pub(crate) fn hash(id: &(impl KeyPart + ?Sized)) -> IdHash {
    let mut out = KeyWriter::new();
    id.write_part(&mut out);
    IdHash::from_id(out.as_str())
}
