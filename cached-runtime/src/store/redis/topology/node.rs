//! One server, with its monitor, and a pipeline for each runtime and lane that uses it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use crate::clock::{background, polling_runtime};
use crate::store::SlotSet;
use crate::store::op::Unavailable;
use crate::store::redis::batch::pipeline::Pipeline;
use crate::store::redis::connection::common::Common;
use crate::store::redis::connection::inbox::Inbox;
use crate::store::redis::connection::lane::Lane;
use crate::store::redis::connection::status::Status;
use crate::store::redis::connection::transport::with_deadline;
use crate::store::redis::health::monitor;
use crate::store::redis::protocol::frame::Frame;
use crate::store::redis::protocol::location::Address;
use crate::store::redis::protocol::request::{Receipt, Request, Submission};

pub(crate) struct Node {
    pub status: Arc<Status>,
    common: Arc<Common>,
    adding_pipeline: Mutex<()>,
    monitor: AbortHandle,
}

impl Node {
    pub fn new(address: Address, owned: SlotSet, common: Arc<Common>) -> Arc<Self> {
        let status = Arc::new(Status::new(address, owned));
        let monitor =
            background().spawn(monitor::watch(status.clone(), common.clone())).abort_handle();
        Arc::new(Self { status, common, adding_pipeline: Mutex::default(), monitor })
    }

    /// Uses our own runtime if the caller has none, or one that is stalled or shutting down.
    pub fn submit(&self, submission: Submission<'_>) -> Receipt {
        let submitted = match polling_runtime() {
            Some(runtime) => self.submit_on(&runtime, submission),
            None => Err(submission),
        };
        // A request that is dropped says that it was lost.
        submitted
            .or_else(|submission| self.submit_on(background(), submission))
            .unwrap_or_else(|submission| Request::new(submission).1)
    }

    fn submit_on<'a>(
        &self,
        runtime: &Handle,
        submission: Submission<'a>,
    ) -> Result<Receipt, Submission<'a>> {
        let lane = if submission.flags.bulk_cost == 0 { Lane::Quick } else { Lane::Bulk };
        let id = (runtime.id(), lane);
        match self.status.pipelines.load().iter().find(|(known, _)| *known == id) {
            Some((_, inbox)) => inbox.push(submission),
            None => self.add_pipeline(runtime, lane).push(submission),
        }
    }

    #[cold]
    fn add_pipeline(&self, runtime: &Handle, lane: Lane) -> Arc<Inbox> {
        let _alone = self.adding_pipeline.lock();
        let mut pipelines = Vec::clone(&self.status.pipelines.load());
        if let Some((_, inbox)) = pipelines.iter().find(|(known, _)| *known == (runtime.id(), lane))
        {
            return inbox.clone();
        }
        let (common, status, inbox) =
            (self.common.clone(), self.status.clone(), Arc::<Inbox>::default());
        runtime.spawn(
            Pipeline { common, status, lane, inbox: inbox.clone(), waiting: Vec::new() }.run(),
        );
        pipelines.retain(|(_, inbox)| !inbox.is_closed());
        pipelines.push(((runtime.id(), lane), inbox.clone()));
        self.status.pipelines.store(pipelines.into());
        inbox
    }

    /// Runs a command that has no key.
    pub async fn query(&self, words: &[&str]) -> Result<Frame, Unavailable> {
        let control = self
            .status
            .control
            .lock()
            .clone()
            .filter(|_| self.status.generation().is_some())
            .ok_or(Unavailable)?;
        let reply = with_deadline(self.common.timeout, control.ask(words)).await;
        reply.map_err(|redis_error| {
            self.common.report(&self.status.address, &redis_error);
            Unavailable
        })
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.monitor.abort();
        self.status.pipelines.load().iter().for_each(|(_, inbox)| inbox.close());
    }
}
