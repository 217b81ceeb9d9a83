//! Fences, locks and fills.

use super::records::{Data, Records};
use crate::entry::{Body, HEAD_LEN, Head, Millis, Token, checksum, is_entry};
use crate::key::Name;
use crate::local::{Loading, LocalValue};
use crate::store::layout::{BACK_OFF_DOUBLINGS, PendingCommit};
use crate::store::op::{Answer, Claim, Intent};

impl Records {
    fn head(&mut self, name: &str) -> Option<Head> {
        self.edit_entry(name, 0, |record| Head::split(record).map(|(head, _)| head))?
    }

    fn write_head(&mut self, name: &str, head: Head, ttl: Millis) {
        self.edit_entry(name, ttl, |record| record[..HEAD_LEN].copy_from_slice(&head.encode()));
    }

    pub fn claim(&mut self, name: Name, claim: Claim) -> Answer {
        let found = self
            .read(&name, |record| Head::split(record).map(|(head, body)| (head, checksum(body))))
            .flatten();
        let (mut head, checksum) = found.unwrap_or_default();
        if checksum != 0 && claim.seen.is_some_and(|seen| seen != checksum) {
            return Answer::No;
        }
        if found.is_none() || claim.intent == Intent::Replace {
            let fence = self.token(claim.owner);
            head = Head { fence, has_waiters: head.has_waiters, ..Head::default() };
        }
        if claim.intent != Intent::Renew && head.owner == 0 {
            head.until = 0;
            // Under a bare fence, the count is what tells waiters that their loads keep failing.
            if claim.intent == Intent::Load && checksum != 0 {
                head.failures = 0;
            }
        }
        if claim.lease > 0 {
            if head.until <= self.now || head.owner == claim.owner {
                (head.owner, head.until) = (claim.owner, self.now + claim.lease);
            } else {
                head.has_waiters |= claim.waits;
            }
        }
        if found.is_none() || claim.intent == Intent::Load {
            self.put(name, Data::Bytes(head.encode().into()), claim.ttl);
        } else {
            self.write_head(&name, head, claim.ttl);
        }
        Answer::Record([&head.encode()[..], &checksum.to_be_bytes()].concat().into(), self.now)
    }

    pub fn renew(
        &mut self,
        name: &str,
        fence: Token,
        owner: u64,
        lease: Millis,
        ttl: Millis,
    ) -> Answer {
        let Some(mut head) = self.head(name).filter(|head| head.fence == fence) else {
            return Answer::No;
        };
        if head.owner == owner {
            head.until = self.now + lease;
        }
        self.write_head(name, head, ttl);
        Answer::Yes
    }

    pub fn release(
        &mut self,
        name: &str,
        owner: u64,
        back_off: Millis,
        has_failed: bool,
    ) -> Answer {
        let Some(head) = self.head(name) else { return Answer::No };
        if head.owner != owner && (back_off == 0 || head.until > self.now) {
            return Answer::No;
        }
        let mut free = Head { fence: head.fence, failures: head.failures, ..Head::default() };
        if back_off > 0 {
            free.until = self.now + (back_off << head.failures.min(BACK_OFF_DOUBLINGS));
            free.failures = head.failures.saturating_add(1);
        } else if has_failed {
            free.failures = head.failures.wrapping_add(1);
        }
        self.write_head(name, free, 0);
        self.wake(name, Some(head));
        Answer::Yes
    }

    pub fn fill(
        &mut self,
        name: Name,
        mut record: Vec<u8>,
        ttl: Millis,
        replaces: Option<Token>,
        kept: Option<Box<LocalValue<'_>>>,
    ) -> Answer {
        let (Some(head), Some((own, body))) = (self.head(&name), Head::split(&record)) else {
            return Answer::No;
        };
        if head.fence != replaces.unwrap_or(own.fence) {
            // With the new fence in place, this is the same operation a second time.
            return (head.fence == own.fence).into();
        }
        // Before the value is there, so that a quick load is either refused or replaced.
        if replaces.is_some() {
            self.announce(&name);
        }
        self.wake(&name, Some(head));
        match kept.zip(Body::parse(body).map(|body| body.life)) {
            Some((kept, life)) => {
                let loading =
                    Loading { expires: life.expiry() + life.grace, ..Loading::from_life(&life) };
                self.delete_from_map(&name);
                self.tier.put_entry(&name, record, *kept, loading, &mut self.removed);
            }
            None => {
                record.shrink_to_fit();
                self.put(name, Data::Bytes(record), ttl);
            }
        }
        Answer::Yes
    }

    pub fn remove(&mut self, name: &str) -> Answer {
        let in_map = self.bytes(name).and_then(Head::split).map(|(head, _)| head);
        self.delete_from_map(name);
        let in_tier = self.tier.change_into(name, &mut self.removed);
        self.wake(name, in_map.or(in_tier));
        Answer::Yes
    }

    pub fn extend_marker(&mut self, name: Name, spans: PendingCommit, ttl: Millis) -> Answer {
        let times = spans.fields().map(|span| if span > 0 { self.now + span } else { 0 });
        let found = self.bytes(&name).and_then(PendingCommit::parse).unwrap_or_default();
        let pending_commit = found.and(PendingCommit::from_fields(times));
        self.markers_until = self.markers_until.max(self.now + ttl);
        if self.edit_bytes(&name, ttl, |bytes| *bytes = pending_commit.encode()).is_none() {
            self.put(name, Data::Bytes(pending_commit.encode()), ttl);
        }
        Answer::Yes
    }

    /// No member sets are kept, so no purge goes by a tag's version.
    pub fn purge(&mut self, name: &str) -> Answer {
        if self.bytes(name).is_some_and(|record| !is_entry(record)) {
            return Answer::No;
        }
        let head = self.head(name);
        self.wake(name, head);
        self.delete(name).into()
    }
}
