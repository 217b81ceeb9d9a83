//! Runs the body after some hits too, to find the invalidations that are missing.
//!
//! The caller gets the cached value all the same. The cached calls inside an audited body are
//! audited too, so a difference is counted for the function that has it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::state::Call;
use crate::entry::{Body, Content, Token, checksum};
use crate::random;
use crate::store::{Answer, Reply};

/// How many of the calls inside one audited body are audited, at any depth.
const INNER_AUDITS: usize = 64;

/// The share of calls that are audited, from 0 to 1.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct AuditShare(pub f64);

impl AuditShare {
    #[inline(always)]
    pub fn is_on(self) -> bool {
        self.0 > 0.0
    }

    /// Whether this call is audited.
    #[inline]
    pub fn draw(self) -> bool {
        self.is_on() && random::fraction() < self.0
    }
}

pub(crate) struct Audit {
    /// The inner audits so far, under the outermost.
    inner: Arc<AtomicUsize>,
    /// The keys that were fresh hits, by index, each with its entry's fence and checksum.
    pub hits: Mutex<Vec<(usize, (Token, u64))>>,
}

pub(crate) fn get_entry_identity(reply: &Reply) -> Option<(Token, u64)> {
    let (head, body, _) = reply.as_ref().ok().and_then(Answer::entry)?;
    Some((head.fence, checksum(body)))
}

impl Audit {
    pub fn for_call(call: &Call, is_drawn: bool) -> Option<Arc<Self>> {
        if call.origin.is_external {
            return None;
        }
        let inner = match call.enclosing_load().and_then(|load| load.audit.as_ref()) {
            Some(outer) if outer.inner.fetch_add(1, Relaxed) < INNER_AUDITS => outer.inner.clone(),
            None if is_drawn => Arc::default(),
            _ => return None,
        };
        (!call.types.stays_in_process()).then(|| Arc::new(Self { inner, hits: Mutex::default() }))
    }

    pub fn note_hit(&self, call: &Call, index: usize, body: &Body<'_>, reply: &Reply) {
        // A deadline that is not the value's own means that it is limited by a pending commit.
        if body.content != Content::Error && (body.deadline.is_none() || call.policy.has_deadline) {
            self.hits.lock().extend(get_entry_identity(reply).map(|entry| (index, entry)));
        }
    }
}
