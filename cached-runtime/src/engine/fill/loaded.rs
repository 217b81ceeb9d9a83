//! One value as the body returned it, and what the function's options say about it.

use std::time::Duration;

use crate::codec::{Boxed, Encoded, Footprint, Unstorable};
use crate::engine::call::state::Call;
use crate::engine::model::outcome::Outcome;
use crate::entry::Content;
use crate::key::{Key, KeySpace, Name};
use crate::local::LocalValue;

type Encode = Box<dyn FnOnce(&Boxed) -> Encoded + Send + Sync>;

/// One loaded value.
pub struct Loaded {
    /// Only for a function with tags from the result.
    space: Option<KeySpace>,
    pub(crate) content: Content,
    /// `None` for an error that cannot be cloned.
    pub(crate) outcome: Option<Outcome>,
    pub(crate) encoded: Option<Encoded>,
    /// In place of that, for a large value.
    pub(crate) encode_later: Option<Encode>,
    /// For the embedded store, once it has been measured.
    footprint: Option<Result<Footprint, Unstorable>>,
    /// From the result.
    pub(crate) tags: Vec<Name>,
    /// Whether other callers may be given it.
    pub(crate) is_shareable: bool,
    /// The verdict of `keep`.
    pub keep: bool,
    /// The value's own deadline.
    pub deadline: Option<Duration>,
}

impl Loaded {
    /// A `None`, until [`Self::set`] says otherwise.
    pub(crate) fn new(call: &Call) -> Self {
        Self {
            space: (!call.policy.result_tags.is_empty()).then(|| call.cache.space.clone()),
            footprint: None,
            content: Content::Absent,
            outcome: Some(Outcome::Absent),
            encoded: None,
            encode_later: None,
            tags: Vec::new(),
            is_shareable: true,
            keep: true,
            deadline: None,
        }
    }

    pub(crate) fn set(
        &mut self,
        content: Content,
        outcome: Option<Outcome>,
        encoded: Option<Encoded>,
    ) {
        (self.content, self.outcome, self.encoded) = (content, outcome, encoded);
    }

    pub(crate) fn set_value(&mut self, value: Boxed, encoded: Option<Encoded>) {
        self.set(Content::Value, Some(Outcome::Value(value)), encoded);
    }

    /// What hits get: the copy that has been through the codec, if there is one.
    fn value(&self) -> Option<&Boxed> {
        match (&self.encoded, &self.outcome) {
            (Some(Encoded { outcome: Ok(copy) }), _) if self.content == Content::Value => {
                Some(&copy.decoded)
            }
            (_, Some(Outcome::Value(value))) => Some(value),
            _ => None,
        }
    }

    /// For the embedded store, which may not look at the value in any other way.
    pub(crate) fn measure(&mut self, call: &Call) {
        if self.footprint.is_none() && self.keep {
            self.footprint = self.value().map(|value| call.measure(value));
        }
    }

    /// Generic code may hide an `Option` inside its value. With another around it, a `None` is
    /// `Some(None)`, and a value like any other.
    pub(crate) fn stored_content(&self, call: &Call) -> Content {
        let is_none = matches!(&self.encoded, Some(Encoded { outcome: Ok(copy) }) if copy.is_none)
            || matches!(self.footprint, Some(Ok(footprint)) if footprint.is_none);
        let is_hidden = self.content == Content::Value && is_none && !call.types.optional;
        if is_hidden { Content::Absent } else { self.content }
    }

    /// A clone of the measured value, for the embedded store.
    pub(crate) fn kept<'a>(&self, call: &'a Call) -> Result<LocalValue<'a>, Unstorable> {
        if let Some(Encoded { outcome: Err(why) }) = self.encoded {
            return Err(why);
        }
        let size = self.footprint.transpose()?.map_or(0, Footprint::bytes);
        if !call.engine().tier.has_room_for(size) {
            return Err(Unstorable::Oversized);
        }
        Ok(call.kept(self.value().map(call.types.value.share), size))
    }

    /// The same, if its entry would need no record.
    pub(crate) fn plain_value<'a>(&mut self, call: &'a Call) -> Option<LocalValue<'a>> {
        self.measure(call);
        let limits = call.engine().settings.limits;
        let is_large = matches!(&self.encoded, Some(Encoded { outcome: Ok(copy) }) if copy.unpacked_size > limits.stored.min(limits.unpacked));
        let is_plain =
            self.stored_content(call) == self.content && self.encode_later.is_none() && !is_large;
        is_plain.then(|| self.kept(call).ok())?
    }

    /// Adds a tag that comes from the result.
    pub fn tag(&mut self, tag: &dyn Key) {
        self.tags.extend(self.space.as_ref().map(|space| space.tag(|out| tag.write_key(out))));
    }
}
