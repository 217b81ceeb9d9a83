//! The requests that wait for a pipeline. Unlike a channel, it can be emptied from outside.
//!
//! Each thread adds to a request of its own, so most callers touch no memory of another core's.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::per_thread::PerThread;
use crate::store::redis::protocol::request::{Receipt, Request, Submission};

#[derive(Default)]
pub(crate) struct Inbox {
    queues: PerThread<Arc<ThreadQueue>>,
    /// For threads that are ending.
    spare_queue: Arc<ThreadQueue>,
    /// Locked before any queue. Boxed, to keep its writes away from what every caller reads.
    state: Box<Mutex<State>>,
}

#[derive(Default)]
#[repr(align(128))]
struct ThreadQueue(Mutex<Vec<Request>>);

#[derive(Default)]
struct State {
    /// The queues that have requests. They are emptied together, so that a submission is never
    /// taken before one that was made earlier on another thread.
    filled: Vec<Arc<ThreadQueue>>,
    waker: Option<Waker>,
    /// Whether the same requests were waiting at the last inspection.
    is_suspect: bool,
    /// The pipeline's runtime is not being driven, as under another executor's `block_on`.
    is_stalled: bool,
    is_closed: bool,
}

impl Inbox {
    /// Gives the submission back if the pipeline would not see it.
    pub fn push<'a>(&self, mut submission: Submission<'a>) -> Result<Receipt, Submission<'a>> {
        let queue = self.queues.get_or_default().unwrap_or(&self.spare_queue);
        if let Some(request) =
            queue.0.lock().last_mut().filter(|last| last.has_room_for(&submission))
        {
            return Ok(request.add(&mut submission.jobs));
        }
        let mut state = self.state.lock();
        if state.is_closed || state.is_stalled {
            return Err(submission);
        }
        let ((request, receipt), mut requests) = (Request::new(submission), queue.0.lock());
        if requests.is_empty() {
            state.filled.push(queue.clone());
        }
        requests.push(request);
        let waker = state.waker.take();
        drop((requests, state));
        waker.into_iter().for_each(Waker::wake);
        Ok(receipt)
    }

    /// Moves what is waiting into `requests`.
    pub fn take(&self, requests: &mut Vec<Request>) {
        self.state.lock().take(requests);
    }

    /// Like [`Self::take`], once there is something new. False once no more can come.
    pub fn poll_take(&self, task: &Context<'_>, requests: &mut Vec<Request>) -> Poll<bool> {
        let mut state = self.state.lock();
        let (before, is_open) = (requests.len(), state.take(requests));
        if is_open && requests.len() == before {
            state.waker.get_or_insert_with(|| task.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(is_open)
    }

    /// Sends back the requests that have waited since the last call, so that they go another way.
    pub fn inspect(&self) {
        let mut stuck = Vec::new();
        let mut state = self.state.lock();
        if state.is_suspect {
            state.take(&mut stuck);
            state.is_stalled = true;
        }
        state.is_suspect = !state.filled.is_empty();
        drop(state);
    }

    pub fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }
}

impl State {
    fn take(&mut self, requests: &mut Vec<Request>) -> bool {
        (self.is_suspect, self.is_stalled) = (false, false);
        self.filled.drain(..).for_each(|queue| requests.append(&mut queue.0.lock()));
        !self.is_closed
    }
}
