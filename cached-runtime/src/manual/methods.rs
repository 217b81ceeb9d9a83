//! What the attributes do, as plain methods.

use std::borrow::Borrow;
use std::fmt::Debug;
use std::future::Future;
use std::ops::ControlFlow::{Break, Continue};

use super::options::{LoadOptions, Options};
use crate::cache::{Cache, InvalidateOnExit};
use crate::codec::{Serde, Value, compare_by_debug};
use crate::database::HandleState;
use crate::engine::{Context, Failure, Origin, Purpose, Step};
use crate::invalidation::{Delivery, Target};
use crate::key::{EntryKey, Key, KeySpace, RenderedKey};
use crate::private::{Errors, Fallible, Plain, Returns, begin, begin_for};

#[inline]
fn origin(key: &impl Key, signature: u64, is_shared: bool, is_external: bool) -> Origin {
    let template = key.template();
    Origin {
        function: template.text,
        template,
        // The local tier serves any value to a signature of zero, also one that is not shared.
        signature: signature ^ u64::from(is_shared) << 63,
        instance: "",
        enabled: true,
        handle_state: HandleState::Idle,
        is_external,
        is_shared,
    }
}

impl Cache {
    /// Returns the cached value, or runs `load` and caches its value, with all the promises of
    /// [`#[cache]`](macro@crate::cache). An `Err` is not cached, and a `None` is cached for the
    /// negative TTL. `Debug` shows whether the value loses a field in its codec.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use cached_runtime::{Cache, Options, key};
    /// # #[tokio::main] async fn main() -> Result<(), std::io::Error> {
    /// # let (cache, id) = (Cache::embedded(), 7);
    /// let options = Options::ttl(Duration::from_secs(600)).lock().tag(key!("catalogue"));
    /// let name = cache
    ///     .get_or_load(key!("v1:name:<id>"), options, || async { std::io::Result::Ok("Teapot".to_owned()) })
    ///     .await?;
    /// # assert_eq!(name, "Teapot");
    /// # Ok(()) }
    /// ```
    pub async fn get_or_load<V: Value + Debug, E, F: Future<Output = Result<V, E>>>(
        &self,
        key: impl EntryKey,
        options: impl LoadOptions<E>,
        load: impl FnOnce() -> F,
    ) -> Result<V, E> {
        let (returns, given) = (Fallible::<V, E>::new(), options);
        let options = given.options();
        let mut call = match begin(
            returns,
            Some(self),
            origin(&key, options.signature(), options.is_shared, options.is_external),
            &key,
        ) {
            Break(hit) => return hit,
            Continue(call) => call,
        };
        options.apply(&mut call);
        let mut running = match call.lookup().await {
            Step::Done(outcomes) => return returns.assemble(Errors::unshared(), Ok(outcomes)),
            step => step.into_load(),
        };
        *running.ttls() = options.ttls;
        let outcomes = match running.run(async { load().await }).await {
            Ok(value) => {
                let stored =
                    returns.store(running, Some(value), Some(compare_by_debug), &mut |_, _| {});
                Ok(stored.await)
            }
            Err(error) => running
                .fail(Failure { is_transient: given.is_transient(&error), ..Failure::default() })
                .await
                .ok_or(error),
        };
        returns.assemble(Errors::unshared(), outcomes)
    }

    /// The cached value, if there is a fresh one of this type. For a function that returns
    /// `Option<V>`, ask for `Option<V>` to tell a cached `None` from a miss.
    pub async fn get<V: Value>(&self, key: impl EntryKey) -> Option<V> {
        let returns = Plain::<V>::new();
        // Where there are tenants, the value may be this tenant's or a shared one.
        for is_shared in [false, true] {
            let call = match begin_for(
                Purpose::Get,
                returns,
                Some(self),
                origin(&key, 0, is_shared, false),
                &key,
            ) {
                Break(hit) => return Some(hit),
                Continue(call) => call,
            };
            match call.lookup().await {
                Step::Done(outcomes) if !outcomes.is_empty() => {
                    return Some(returns.assemble(Errors::unshared(), Ok(outcomes)));
                }
                _ if self.0.engine.is_partitioned() => {}
                _ => break,
            }
        }
        None
    }

    /// Stores a value, and voids the loads in flight. Says whether it was stored. It is not if a
    /// later `set` or an invalidation overtakes it. If it cannot be stored, or is inside a
    /// [`transaction`](crate::transaction), the key is invalidated instead.
    ///
    /// The last writer wins, even with an older value, so after a database write use
    /// [`refresh`](crate::refresh) or an invalidation. Give it the tags that the key's readers
    /// declare: an entry that lacks one is a miss for them.
    pub async fn set<V: Value + Debug>(
        &self,
        key: impl EntryKey,
        value: V,
        options: impl Borrow<Options>,
    ) -> bool {
        let (returns, options) = (Plain::<V>::new(), options.borrow());
        let origin = origin(&key, 0, options.is_shared, options.is_external);
        let Continue(mut call) = begin_for(Purpose::Set, returns, Some(self), origin, &key) else {
            unreachable!("the local tier does not answer a `set`")
        };
        options.apply(&mut call);
        let mut running = call.lookup().await.into_load();
        *running.ttls() = options.ttls;
        let fresh =
            running.describe::<Serde, _>(Some(value), Some(compare_by_debug), &mut |_, _| {});
        running.write(fresh).await
    }

    /// Deletes a key, and the same key one version up and down. Loads in flight are void.
    pub fn invalidate<K: EntryKey>(&self, key: K) -> impl Future<Output = Delivery> + Send {
        let (template, text) = (key.template(), key.text());
        self.deliver(move |space| Target::key(space, template, &text))
    }

    /// Invalidates every entry with the tag, in a time that does not depend on their number.
    pub fn invalidate_tag<K: Key>(&self, tag: K) -> impl Future<Output = Delivery> + Send {
        let tag = RenderedKey::<false>::new(tag.template(), |out| tag.write_key(out));
        self.deliver(move |space| [Target::tag(space, &tag)])
    }

    /// The targets are made once the future runs, since only then is it inside its scope.
    async fn deliver<T: IntoIterator<Item = Target>>(
        &self,
        targets: impl FnOnce(&KeySpace) -> T,
    ) -> Delivery {
        let cache = self.for_writing();
        let mut pending = Context::invalidation(&cache);
        Target::extend_written(&mut pending.targets, &cache.space, targets(&cache.space));
        Box::pin(pending.finish()).await
    }

    /// The guard that [`#[invalidate]`](macro@crate::invalidate) uses.
    pub fn invalidate_on_exit(&self) -> InvalidateOnExit {
        InvalidateOnExit::new(&self.for_writing())
    }
}
