//! Stores loaded values, unless an invalidation has voided them, and hands them to those who wait.

use std::sync::Arc;
use std::time::Duration;

use super::entry_draft::{Draft, Ending, Lifetime};
use super::item::Item;
use super::loaded::Loaded;
use super::replacement::{Filled, Replacement};
use super::result_tags;
use super::widen::widen;
use crate::codec::Unstorable;
use crate::engine::call::leases::LEASED_TTL;
use crate::engine::call::state::Call;
use crate::engine::call::versions::{are_current, paired, version_job};
use crate::engine::claim::claims::{Claimed, Claims};
use crate::engine::model::dependencies::{Dependencies, Provenance, earlier};
use crate::engine::model::outcome::Outcomes;
use crate::engine::read::fetch::hint;
use crate::engine::read::local_copy::LocalCopy;
use crate::engine::singleflight::flights::FlightResult;
use crate::entry::{Body, Content, Head, Token};
use crate::key::Name;
use crate::random;
use crate::stats::Count;
use crate::store::{Answer, Op};

/// The end of a load. It has one item for each claimed key, in their order.
pub(crate) struct Fill<'a> {
    call: Arc<Call>,
    claims: &'a mut Claims,
    ending: Ending,
    /// Those of the body.
    dependencies: Dependencies,
    /// Whether they are known to have been current after the flights were closed.
    is_checked: bool,
    items: Vec<Item>,
    /// The keys whose old values must not be served as if the source had not moved on.
    outdated: Vec<Name>,
}

impl<'a> Fill<'a> {
    pub fn new(
        claims: &'a mut Claims,
        loaded: Vec<Loaded>,
        ending: Ending,
        dependencies: Dependencies,
    ) -> Self {
        let (call, mut outdated) = (claims.call.clone(), Vec::new());
        if ending.is_private {
            call.counters.unstorable(call.origin.function, Unstorable::NotShared);
        }
        let is_dependency_written = call.is_written(dependencies.names().map(|name| &**name));
        let item = |(claimed, mut loaded): (&mut Claimed, Loaded)| {
            let (index, key) = (claimed.miss.index, &call.keys[claimed.miss.index]);
            loaded.tags.sort_unstable();
            loaded.tags.dedup();
            loaded.tags.retain(|tag| key.tags[..key.own_tags].binary_search(tag).is_err());
            loaded.tags.extend(call.aliases(&loaded.tags));
            if ending.is_private {
                (loaded.keep, loaded.is_shareable) = (false, false);
            }
            if is_dependency_written
                || call.is_written(key.names().chain(loaded.tags.iter().map(|tag| &**tag)))
            {
                loaded.keep = false;
            }
            if !(loaded.tags.is_empty() && dependencies.are_empty()) {
                claimed.miss.leader.iter().for_each(|leader| leader.close());
            }
            if call.engine().properties.is_embedded {
                loaded.measure(&call);
            }
            let deadline =
                earlier(dependencies.deadline, claimed.pending_commit.deadline(ending.now));
            let lifetime = Lifetime::new(&call, &loaded, &ending, deadline);
            let (mut draft, mut is_storable) = (None, lifetime.has_own_life);
            if claimed.fence.is_some() && loaded.keep && lifetime.fresh_for > 0 {
                match Draft::new(&call, (&key.name, &lifetime), &mut loaded, &mut claimed.fence) {
                    Ok(made) => draft = made,
                    Err(why) => {
                        call.counters.unstorable(call.origin.function, why);
                        is_storable = false;
                    }
                }
            }
            if !is_storable
                && loaded.keep
                && claimed.miss.old.is_some()
                && loaded.content != Content::Error
            {
                outdated.push(key.name.clone());
            }
            let (tags, versions) =
                ([&key.tags[..], &loaded.tags].concat(), claimed.versions.take());
            Item { index, loaded, lifetime, tags, versions, draft, filled: Filled::No }
        };
        let items = claims.keys.iter_mut().zip(loaded).map(item).collect();
        Self {
            call,
            claims,
            ending,
            is_checked: dependencies.are_empty(),
            dependencies,
            items,
            outdated,
        }
    }

    /// Puts each value in `outcomes`, and says whether any was stored.
    pub async fn run(
        mut self,
        replacement: Option<Box<Replacement>>,
        outcomes: &mut Outcomes,
    ) -> bool {
        let call = self.call.clone();
        let failovers = call.backlog().failovers();
        // The rarer steps are boxed, or they would swell the future of every fill.
        let has_result_tags = self.items.iter().any(|item| !item.loaded.tags.is_empty());
        if has_result_tags {
            let marks = &self.claims.marks.logs;
            Box::pin(result_tags::resolve(&call, &mut self.items, marks, &self.ending)).await;
        }
        let entries = self.items.iter().filter(|item| item.draft.is_some()).count();
        if entries > 0 && !self.dependencies.versions.is_empty() && !self.dependencies.is_broken {
            Box::pin(widen(&call, &mut self.dependencies, entries)).await;
        }
        self.write(!has_result_tags, replacement.is_some()).await;
        if !self.outdated.is_empty() {
            call.engine().store.each(&self.outdated, || Op::Purge { version: None }).await;
        }
        // An old value that nothing has replaced is not reloaded by the very next call.
        self.claims.backs_off = true;
        self.claims.has_failed = self.items.iter().any(|item| !item.loaded.is_shareable);
        self.claims.release().await;
        if let Some(replacement) = replacement {
            let fills: Vec<_> = self.items.iter().map(|item| (item.index, item.filled)).collect();
            Box::pin(replacement.finish(&call, &fills, failovers)).await;
        }
        let is_stored = self.items.iter().any(|item| matches!(item.filled, Filled::Stored(_)));
        self.hand_out(outcomes);
        is_stored
    }

    /// The jobs that extend the versions go along with the fills. That is safe, because an entry
    /// whose version has gone is a miss.
    async fn write(&mut self, extends_tags: bool, is_replacement: bool) {
        let call = self.call.clone();
        if self.dependencies.is_broken {
            let entries = self.items.iter_mut().filter_map(|item| item.draft.take());
            call.counters.add(Count::RefusedFills, entries.count() as u64);
            return;
        }
        let (mut jobs, mut written) = (Vec::new(), Vec::new());
        for item in &self.items {
            let (Some(draft), Some(versions)) = (&item.draft, &item.versions) else { continue };
            // A load that adopted the old fence may have read older values than this one did.
            let replaces = is_replacement.then_some(draft.fence.token);
            let fence = replaces.map_or(draft.fence.token, |_| random::token());
            let record =
                self.body_of(item, draft, versions).record(Head { fence, ..Head::default() });
            let kept = draft.kept.clone();
            written.push((fence, record.len() + kept.as_ref().map_or(0, |kept| kept.size)));
            jobs.push((
                call.keys[item.index].name.clone(),
                Op::Fill { record, ttl: item.entry_ttl(), replaces, kept },
            ));
        }
        let mut leaders =
            self.claims.keys.iter().filter_map(|claimed| claimed.miss.leader.as_ref());
        if jobs.is_empty() && (self.is_checked || !leaders.any(|leader| leader.has_followers())) {
            return;
        }
        let ttl = self.items.iter().map(Item::entry_ttl).max().unwrap_or(0) + LEASED_TTL;
        jobs.extend(self.dependencies.names().map(|name| version_job(name, ttl)));
        for item in self.items.iter().filter(|item| extends_tags && item.draft.is_some()) {
            item.ask_for_versions(&call, &mut jobs);
        }
        let before = call.backlog().snapshot();
        let replies = call.engine().store.send(jobs).await;

        let (fills, rest) = replies.split_at(written.len());
        let (extensions, mut rest) = rest.split_at(self.dependencies.versions.len());
        self.is_checked |= are_current(&self.dependencies.versions, extensions)
            && !call
                .backlog()
                .has_pending_invalidation(before, self.dependencies.iter_names_without_epochs());
        let entries = self.items.iter_mut().filter(|item| item.draft.is_some());
        for ((item, reply), (fence, size)) in entries.zip(fills).zip(written) {
            if extends_tags {
                item.take_versions(&call, &mut rest);
            }
            if *reply == Ok(Answer::Yes) {
                self.claims.filled(item.index);
            }
            let Some(draft) = item.draft.take() else { continue };
            if *reply != Ok(Answer::Yes) || !self.is_checked {
                if *reply == Ok(Answer::No) {
                    item.filled = Filled::Overtaken(draft.fence.old_checksum);
                }
                call.counters.bump(if reply.is_ok() {
                    Count::RefusedFills
                } else {
                    Count::StoreErrors
                });
                continue;
            }
            item.filled = Filled::Stored(fence);
            call.counters.stored(size);
            let (engine, name) = (call.engine(), &call.keys[item.index].name);
            if engine.properties.is_embedded {
                engine.start_cleanup_task();
            } else {
                engine.sizes.note(&call.counters, name, size);
            }
            let beyond_arguments = item.result_tags().iter().chain(self.dependencies.names());
            if beyond_arguments.clone().next().is_some() {
                hint(&call, item.index, beyond_arguments.cloned().collect());
            }
            if is_replacement && !engine.properties.is_embedded {
                engine.tier.change(name);
            } else if LocalCopy::is_needed_by(&call) && !draft.fence.snapshot.had_queue {
                let (life, _) = draft.times(&item.lifetime, &self.ending);
                let local = LocalCopy {
                    versions: &item
                        .tags
                        .iter()
                        .chain(self.dependencies.names())
                        .cloned()
                        .collect::<Vec<_>>(),
                    changes: draft.fence.snapshot.changes,
                    tick: self.ending.tick,
                    age: 0,
                    fresh_for: life.fresh_for,
                    recheck_in: call.policy.recheck_in(&life, life.loaded_at, false),
                };
                // The fence of a replacement is looked at again, and a body around this one may
                // have the same fence.
                let drops_fence = !is_replacement && call.enclosing_load().is_none();
                local.insert(&call, item.index, &draft.decoded, &draft.payload, drops_fence);
            }
        }
    }

    fn body_of<'b>(&'b self, item: &'b Item, draft: &'b Draft, versions: &[Token]) -> Body<'b> {
        let own = item.tags.iter().zip(versions);
        let inherited = self.dependencies.versions.iter().map(|(name, version)| (name, version));
        let (life, deadline) = draft.times(&item.lifetime, &self.ending);
        Body {
            content: draft.content,
            packing: draft.packing,
            instance: self.call.instance,
            life,
            deadline,
            shape: draft.shape,
            versions: own.chain(inherited).map(|(name, version)| (&**name, *version)).collect(),
            dependencies: self.dependencies.versions.len(),
            payload: &draft.payload,
        }
    }

    /// Gives each value to the followers of its flight, to the dependent, and to the caller.
    fn hand_out(self, outcomes: &mut Outcomes) {
        let Self { call, claims, ending, dependencies, is_checked, items, .. } = self;
        let inherited = (!dependencies.are_empty()).then(|| Arc::new(dependencies));
        for (position, item) in items.into_iter().enumerate() {
            let leader = claims.keys[position].miss.leader.take_if(|_| item.loaded.is_shareable);
            let provenance = || {
                let mut own = Dependencies::from_versions(
                    item.all_versions().map(|versions| paired(&item.tags, versions)),
                );
                if item.loaded.content != Content::Value {
                    own.extend(claims.marks.in_place_of_tags(&call, ending.now));
                }
                own.deadline = earlier(own.deadline, item.lifetime.deadline);
                let expires = ending.now + Duration::from_millis(item.lifetime.fresh_for);
                Provenance { own, inherited: inherited.clone(), expires }
            };
            if call.dependent.is_some() {
                call.record_dependency(&provenance());
            }
            if let Some((leader, outcome)) = leader.zip(item.loaded.outcome.as_ref()) {
                // A value that is past its deadline is only for the calls that began before its
                // load.
                let is_checked = is_checked
                    && item.lifetime.deadline.is_none_or(|end| end > call.engine().clock.now());
                leader.finish(|| FlightResult {
                    outcome: outcome.duplicate(),
                    instance: call.instance,
                    provenance: provenance(),
                    is_checked: is_checked
                        && (item.loaded.tags.is_empty() || item.all_versions().is_some()),
                });
            }
            if let Some(outcome) = item.loaded.outcome {
                outcomes[item.index] = outcome;
            }
        }
    }
}
