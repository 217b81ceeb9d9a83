//! The jobs that go to one node together, and the response in which their callers find the replies.

use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll, Waker};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::location::Address;
use crate::store::op::{Answer, CHUNK, Job, Op, Reply, Unavailable};
use crate::store::replies::SharedReplies;

/// Why a job has to be sent again.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Resend {
    /// It has not been sent yet.
    None,
    /// Its connection or its runtime ended.
    Lost,
    NoScript,
    /// It is an [`Op::ReadAfter`], and the job before it has yet to run.
    Overtook,
    /// A claim that expected no record has met one.
    Occupied,
    Moved(Box<Address>),
    Ask(Box<Address>),
}

/// A job that has to be sent, after its place among others.
pub(crate) type Unsent = (usize, Job, Resend);

/// Whether the job must follow the last of `unsent`.
pub(crate) fn overtakes((_, op): &Job, position: usize, unsent: &[Unsent]) -> bool {
    matches!(op, Op::ReadAfter) && unsent.last().is_some_and(|(last, ..)| last + 1 == position)
}

#[derive(Clone, Debug)]
pub(crate) enum JobResult {
    Done(Answer),
    Failed,
    Again(Resend),
}

/// What a node needs besides the jobs.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Flags {
    /// The keys are in a slot that the node is importing.
    pub is_asking: bool,
    /// The server has answered `NOSCRIPT`.
    pub lacks_script: bool,
    /// Zero in the quick lane.
    pub bulk_cost: usize,
    pub is_large_read: bool,
}

/// Carries on with jobs that went to one node, where some of them have to be sent again.
pub(crate) trait Resender: Send + Sync {
    fn resend(
        self: Arc<Self>,
        response: &Response,
        jobs: Range<usize>,
    ) -> BoxFuture<'static, Vec<Reply>>;
}

/// For a `Weak` that never has a resender.
impl Resender for ! {
    fn resend(self: Arc<Self>, _: &Response, _: Range<usize>) -> BoxFuture<'static, Vec<Reply>> {
        *self
    }
}

/// One caller's jobs.
pub(crate) struct Submission<'a> {
    pub resender: &'a Weak<dyn Resender>,
    pub jobs: Vec<Job>,
    pub flags: Flags,
}

/// The response that a submission's replies will be part of, and which part.
pub(crate) type Receipt = (Arc<Response>, Range<usize>);

/// The submissions of one or more callers. It responds when it is dropped, however that happens.
pub(crate) struct Request {
    pub jobs: Vec<Job>,
    /// Empty until the server has answered.
    pub results: Vec<JobResult>,
    pub flags: Flags,
    pub callers: usize,
    response: Arc<Response>,
}

impl Request {
    pub fn new(Submission { resender, jobs, flags }: Submission<'_>) -> (Self, Receipt) {
        let response = Arc::new(Response {
            resender: resender.upgrade(),
            wakers: Mutex::default(),
            content: OnceLock::new(),
        });
        let receipt = (response.clone(), 0..jobs.len());
        (Self { jobs, results: Vec::new(), flags, callers: 1, response }, receipt)
    }

    /// A shared request fits one command, so no caller's removals are cut in two.
    pub fn has_room_for(&self, submission: &Submission<'_>) -> bool {
        self.flags == submission.flags
            && self.flags.bulk_cost == 0
            && self.jobs.len() + submission.jobs.len() <= CHUNK
    }

    pub fn add(&mut self, jobs: &mut Vec<Job>) -> Receipt {
        let first = self.jobs.len();
        self.jobs.append(jobs);
        self.callers += 1;
        (self.response.clone(), first..self.jobs.len())
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        self.results.resize(self.jobs.len(), JobResult::Again(Resend::Lost));
        let mut unsent = Vec::new();
        let reply = |(result, (position, job))| match result {
            _ if overtakes(&job, position, &unsent) => {
                unsent.push((position, (job.0, Op::Read), Resend::Overtook));
                Err(Unavailable)
            }
            JobResult::Done(answer) => Ok(answer),
            JobResult::Failed => Err(Unavailable),
            JobResult::Again(resend) => {
                unsent.push((position, job, resend));
                Err(Unavailable)
            }
        };
        let results = std::mem::take(&mut self.results).into_iter();
        let replies = results.zip(self.jobs.drain(..).enumerate()).map(reply).collect();
        _ = self.response.content.set(Content { replies, unsent });
        let wakers = std::mem::take(&mut *self.response.wakers.lock());
        wakers.into_iter().for_each(Waker::wake);
    }
}

pub(crate) struct Response {
    resender: Option<Arc<dyn Resender>>,
    wakers: Mutex<SmallVec<Waker, 1>>,
    content: OnceLock<Content>,
}

struct Content {
    replies: Vec<Reply>,
    /// Sorted by place.
    unsent: Vec<Unsent>,
}

impl Response {
    /// Those of the jobs that have to be sent again.
    pub fn unsent(&self, jobs: &Range<usize>) -> &[Unsent] {
        let unsent = self.content.get().map_or(&[][..], |content| &content.unsent);
        let before = |end| unsent.partition_point(|(position, ..)| *position < end);
        &unsent[before(jobs.start)..before(jobs.end)]
    }
}

impl SharedReplies for Response {
    fn poll(&self, waker_index: &mut Option<usize>, task: &Context<'_>) -> Poll<()> {
        if self.content.get().is_some() {
            return Poll::Ready(());
        }
        let mut wakers = self.wakers.lock();
        // The wakers are taken only after the content is set.
        if self.content.get().is_some() {
            return Poll::Ready(());
        }
        match *waker_index {
            Some(waker_index) => wakers[waker_index].clone_from(task.waker()),
            None => {
                *waker_index = Some(wakers.len());
                wakers.push(task.waker().clone());
            }
        }
        Poll::Pending
    }

    fn replies(&self) -> &[Reply] {
        self.content.get().map_or(&[], |content| &content.replies)
    }

    fn retry(&self, jobs: Range<usize>) -> Option<BoxFuture<'static, Vec<Reply>>> {
        let resender = self.resender.as_ref().filter(|_| !self.unsent(&jobs).is_empty())?;
        Some(resender.clone().resend(self, jobs))
    }
}
