//! The tier as the place of the embedded store's entries.
//!
//! An entry's record is the same as on a server, except that its payload is a token, and the value
//! lies beside it. A plain entry has no record until the store is asked for one.

use super::metadata::{Function, MetadataTable};
use super::removed::Removed;
use super::slot::{Loading, LocalValue, Slot, Validity};
use super::tier::Tier;
use crate::codec::Shared;
use crate::entry::{Body, Content, Head, Life, Millis};
use crate::key::Name;
use crate::random;

impl Tier {
    /// Stores an entry that only the store serves, until [`Self::mark_validated`].
    pub fn put_entry(
        &self,
        name: &str,
        record: Vec<u8>,
        mut kept: LocalValue<'_>,
        loading: Loading,
        removed: &mut Removed,
    ) {
        let address = self.address(name);
        self.edit(address, removed, |editor, position, hash| {
            let function = Function { signature: 0, ..kept.function };
            let metadata = editor.shard.metadata.number_of(&function, &kept.counters);
            match metadata.zip(editor.new_slot(address, &kept, loading)) {
                Some((metadata, slot)) => {
                    let mut slot = Slot { metadata, ..slot };
                    slot.details_at(address).record = Some(record.into());
                    editor.put(position, hash, slot, &mut kept);
                }
                None => position.into_iter().for_each(|position| editor.remove(position)),
            }
        });
        removed.extend(kept.value);
    }

    /// Lets `reader`'s function be served the entry with this payload directly. With
    /// `drops_fence` it loses its record, if the slot says all that it does.
    pub fn mark_validated(
        &self,
        name: &str,
        payload: &[u8],
        reader: &LocalValue<'_>,
        validity: Validity<'_>,
        drops_fence: bool,
    ) {
        let address = self.address(name);
        self.edit(address, &mut Removed::new(), |editor, position, _| {
            let position = position.filter(|at| has_payload(&editor.shard.slots[*at], payload))?;
            let slot = &editor.shard.slots[position];
            let value_type = editor.shard.metadata.get(slot.metadata).function.value_type;
            if slot.value.is_some() && !value_type.is(reader.function.value_type) {
                return None;
            }
            let is_plain = drops_fence && is_plain(slot);
            let (weight, mut slot) =
                (slot.details_weight(), std::mem::take(&mut editor.shard.slots[position]));
            let reader = LocalValue {
                function: Function { value_type, ..reader.function },
                ..reader.clone()
            };
            if is_plain {
                slot.details_at(address).record = None;
            }
            editor.serve(&mut slot, address, &reader, validity);
            editor.shard.slots[position] = slot;
            editor.shard.reweigh(position, weight);
            Some(())
        });
    }

    /// The value of the entry with this payload.
    pub fn entry_value(&self, name: &str, payload: &[u8]) -> Option<(Shared, Function)> {
        self.edit(self.address(name), &mut Removed::new(), |editor, position, _| {
            let slot =
                Some(&editor.shard.slots[position?]).filter(|slot| has_payload(slot, payload))?;
            Some((slot.value.clone()?, editor.shard.metadata.get(slot.metadata).function))
        })
    }

    pub fn has_entry(&self, name: &str, now: Millis) -> bool {
        self.edit(self.address(name), &mut Removed::new(), |editor, position, _| {
            position.is_some_and(|position| editor.shard.slots[position].expires > now)
        })
    }

    /// Lends a live entry's record, and makes one if it has none. It counts as a use.
    pub fn read_record<T>(
        &self,
        name: &str,
        now: Millis,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Option<T> {
        let address = self.address(name);
        self.edit(address, &mut Removed::new(), |editor, position, _| {
            let position = position.filter(|at| editor.shard.slots[*at].expires > now)?;
            let (slot, metadata) = (&mut editor.shard.slots[position], &editor.shard.metadata);
            slot.note_use(slot.thread);
            if slot.record().is_none() {
                let (weight, record) = (slot.details_weight(), record_of(slot, metadata));
                slot.details_at(address).record = Some(record.into());
                editor.shard.reweigh(position, weight);
            }
            editor.shard.slots[position].record().map(read)
        })
    }

    /// Changes a live entry's record if it has one, and makes it stay for at least `ttl`.
    pub fn edit_record<T>(
        &self,
        name: &str,
        now: Millis,
        ttl: Millis,
        edit: impl FnOnce(&mut [u8]) -> T,
    ) -> Option<T> {
        self.edit(self.address(name), &mut Removed::new(), |editor, position, _| {
            let slot =
                Some(&mut editor.shard.slots[position?]).filter(|slot| slot.expires > now)?;
            let result = edit(slot.details.as_mut()?.record.as_mut()?);
            slot.expires = slot.expires.max(now + ttl);
            Some(result)
        })
    }

    /// Tells nobody. Says whether there was one.
    pub fn remove_entry(&self, name: &str, removed: &mut Removed) -> bool {
        self.edit(self.address(name), removed, |editor, position, _| {
            position.inspect(|position| editor.remove(*position)).is_some()
        })
    }

    pub fn entry_names(&self) -> Vec<Name> {
        self.names_where(|_| true)
    }

    /// Of the entries that can have tags or dependencies.
    pub fn names_with_records(&self) -> Vec<Name> {
        self.names_where(|slot| slot.record().is_some())
    }

    /// Of the entries whose tags or dependencies may have changed since this last named them. Many
    /// only share a stripe with what has changed.
    pub fn list_names_to_recheck(&self) -> Vec<Name> {
        self.names_where(|slot| {
            slot.until == 0
                || (!slot.is_current(&self.changes)
                    && slot.details.as_mut().is_some_and(|details| {
                        let since = std::mem::replace(&mut details.swept, self.changes.count());
                        !self.changes.stripes_unchanged(since, details.stripes.iter().copied())
                    }))
        })
    }

    fn names_where(&self, is_selected: impl Fn(&mut Slot) -> bool) -> Vec<Name> {
        let mut names = Vec::new();
        self.remove_where(|slot, metadata| {
            if is_selected(slot) {
                names.push(
                    slot.address(metadata).name(self.changes.root.namespace()).as_str().into(),
                );
            }
            false
        });
        names
    }
}

fn has_payload(slot: &Slot, payload: &[u8]) -> bool {
    slot.record().is_some_and(|record| record.ends_with(payload))
}

/// Whether [`record_of`] would give a record as good as the one that it has.
fn is_plain(slot: &Slot) -> bool {
    let Some((head, body)) = slot.record().and_then(Head::split) else { return false };
    head == Head { fence: head.fence, ..Head::default() }
        && Body::parse(body).is_some_and(|body| {
            body.versions.is_empty()
                && body.deadline.is_none()
                && body.life.grace == 0
                && (body.life.loaded_at, body.life.expiry()) == (slot.loaded_at, slot.expires)
                && (body.content == Content::Absent) == slot.value.is_none()
        })
}

fn record_of(slot: &Slot, metadata: &MetadataTable) -> Vec<u8> {
    let (loaded_at, load_micros, token) = (slot.loaded_at, slot.load_micros, random::token());
    let body = Body {
        content: if slot.value.is_some() { Content::Value } else { Content::Absent },
        packing: Default::default(),
        instance: metadata.get(slot.metadata).function.instance.map_or(0, |(_, hash)| hash),
        life: Life { loaded_at, fresh_for: slot.expires - loaded_at, grace: 0, load_micros },
        deadline: None,
        shape: None,
        versions: Default::default(),
        dependencies: 0,
        payload: &token,
    };
    body.record(Head { fence: token, ..Head::default() })
}
