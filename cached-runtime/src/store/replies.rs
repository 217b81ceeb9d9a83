//! The replies to one caller's jobs. They may lie among those of other callers, and then cost it no
//! allocation.

use std::ops::{Deref, Range};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;

use super::op::Reply;

/// Where the replies to several callers appear together.
pub(crate) trait SharedReplies: Send + Sync {
    /// Ready once the replies are there. `waker_index` remembers where the caller has left its
    /// waker.
    fn poll(&self, waker_index: &mut Option<usize>, task: &Context<'_>) -> Poll<()>;

    /// Empty until then.
    fn replies(&self) -> &[Reply];

    /// The final replies to these jobs, if some of them have to be sent again.
    fn retry(&self, jobs: Range<usize>) -> Option<BoxFuture<'static, Vec<Reply>>>;
}

/// One reply for each job, in their order.
#[derive(Clone)]
pub(crate) enum Replies {
    Own(Vec<Reply>),
    #[cfg_attr(not(feature = "redis"), expect(dead_code, reason = "only a server merges jobs"))]
    Shared(Arc<dyn SharedReplies>, Range<usize>),
}

impl Default for Replies {
    fn default() -> Self {
        Self::Own(Vec::new())
    }
}

impl Deref for Replies {
    type Target = [Reply];

    fn deref(&self) -> &[Reply] {
        match self {
            Self::Own(replies) => replies,
            Self::Shared(shared, jobs) => &shared.replies()[jobs.clone()],
        }
    }
}

/// Jobs that have been sent. Dropping this does not call them back.
pub(crate) struct ReplyFuture(Stage);

enum Stage {
    Direct(Replies, Option<usize>),
    Boxed(BoxFuture<'static, Vec<Reply>>),
}

impl ReplyFuture {
    #[cfg_attr(not(any(feature = "redis", feature = "fault-injection")), expect(dead_code))]
    pub fn through(replies: impl Future<Output = Vec<Reply>> + Send + 'static) -> Self {
        Self(Stage::Boxed(Box::pin(replies)))
    }
}

impl From<Replies> for ReplyFuture {
    fn from(replies: Replies) -> Self {
        Self(Stage::Direct(replies, None))
    }
}

impl Future for ReplyFuture {
    type Output = Replies;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Replies> {
        if let Stage::Direct(Replies::Shared(shared, jobs), waker_index) = &mut self.0 {
            ready!(shared.poll(waker_index, task));
            if let Some(retry) = shared.retry(jobs.clone()) {
                self.0 = Stage::Boxed(retry);
            }
        }
        match &mut self.0 {
            Stage::Direct(replies, _) => Poll::Ready(std::mem::take(replies)),
            Stage::Boxed(replies) => replies.as_mut().poll(task).map(Replies::Own),
        }
    }
}
