//! The task that sends one runtime's requests to one node.
//!
//! It runs on the callers' runtime, so that a hit crosses no thread. Whatever is waiting goes out
//! together, and a lone request goes out at once.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::commands::{Commands, callers};
use crate::clock::Clock;
use crate::store::redis::connection::common::Common;
use crate::store::redis::connection::inbox::Inbox;
use crate::store::redis::connection::lane::{Costs, Lane, MAX_BATCHES};
use crate::store::redis::connection::socket::Connection;
use crate::store::redis::connection::status::{Generation, Status};
use crate::store::redis::connection::transport::TICKS;
use crate::store::redis::protocol::error::RedisError;
use crate::store::redis::protocol::request::Request;

/// An unused connection is closed after this, before a firewall forgets it.
const IDLE: Duration = Duration::from_secs(120);
/// It waits for at least this many callers, if it has just answered as many.
const FEW: usize = 4;
/// With more than this, a pipeline that an idle worker has taken would race the callers, and send
/// each few of them alone.
const MANY: usize = 64;
/// Each of these on the wire adds a deadline.
const MIB: usize = 1 << 20;

pub(crate) struct Pipeline {
    pub common: Arc<Common>,
    pub status: Arc<Status>,
    pub lane: Lane,
    pub inbox: Arc<Inbox>,
    /// Taken from the inbox, and not sent yet.
    pub waiting: Vec<Request>,
}

/// Commands on the wire.
struct Sent {
    commands: Commands,
    costs: Costs,
    tick: usize,
    bytes_read: usize,
    /// The weight of all that was unanswered then, itself included.
    unanswered: usize,
}

/// How many callers wait for the server, and how many have been answered and may come back.
#[derive(Default)]
struct Callers {
    waiting: usize,
    answered: usize,
}

impl Pipeline {
    pub async fn run(mut self) {
        while !self.waiting.is_empty() || self.receive().await || !self.waiting.is_empty() {
            let Some(generation) = self.status.generation() else {
                self.waiting.clear();
                continue;
            };
            let identity = self.status.identity.lock().clone();
            match Connection::open_to(&self.common, &self.status.address, &identity).await {
                Ok(connection) => self.serve(connection, generation).await,
                Err(redis_error) => {
                    self.common.open_breaker(&self.status, generation, &redis_error);
                    self.waiting.clear();
                }
            }
        }
    }

    /// Opens the breaker before it drops the requests, so that their callers do not try again.
    async fn serve(&mut self, mut connection: Connection, generation: Generation) {
        let (status, common) = (self.status.clone(), self.common.clone());
        let (mut sent, mut counts) = (VecDeque::<Sent>::new(), Callers::default());
        let mut timer = pin!(Clock::system().sleep(common.timeout / TICKS));
        let (mut tick, mut last_busy_tick, mut is_idle) = (0, 0, false);
        let (mut unanswered, mut is_open) = (0, true);
        let redis_error = loop {
            if !self.waiting.is_empty() {
                if status.generation() != Some(generation) {
                    return;
                }
                if self.lane == Lane::Quick && sent.len() < MAX_BATCHES {
                    self.gather(&mut counts).await;
                }
            }
            let on_wire = [0, 1].map(|class| sent.iter().map(|sent| sent.costs[class]).sum());
            let (requests, costs) = self.lane.take(&mut self.waiting, sent.len(), on_wire);
            if !requests.is_empty() {
                let commands =
                    Commands::plan(requests, &mut connection, &common, &status, common.sharding());
                if commands.has_deletes() {
                    status.note_delete();
                }
                unanswered += commands.weight;
                counts.waiting += commands.callers();
                sent.push_back(Sent {
                    commands,
                    costs,
                    tick,
                    bytes_read: connection.bytes_read,
                    unanswered,
                });
                last_busy_tick = tick;
                if std::mem::take(&mut is_idle) {
                    timer.set(Clock::system().sleep(common.timeout / TICKS));
                }
            }
            tokio::select! {
                biased;
                arrival = connection.wait_for(sent.front().map_or(1, |oldest| oldest.commands.count())) => {
                    // Servers and proxies close idle connections, which is no outage.
                    let Some(Sent { commands, .. }) = sent.front_mut() else { return };
                    if let Err(redis_error) = arrival {
                        break redis_error;
                    }
                    match commands.settle(connection.replies(), &status) {
                        Some(redis_error) if redis_error.is_outage() => break redis_error,
                        Some(redis_error) => common.log.redis_error(&status.address, &redis_error),
                        None => {}
                    }
                    unanswered -= commands.weight;

                    counts.waiting -= commands.callers();
                    counts.answered += commands.callers();
                    sent.pop_front();
                }
                more = self.receive(), if is_open => is_open = more,
                () = &mut timer => {
                    tick += 1;
                    if sent.front().is_some_and(|oldest| oldest.is_late(tick, connection.bytes_read)) {
                        break RedisError::TIMED_OUT;
                    }
                    if is_idle {
                        return;
                    }
                    is_idle = sent.is_empty() && tick > last_busy_tick + TICKS as usize;
                    timer.set(Clock::system().sleep(if is_idle { IDLE } else { common.timeout / TICKS }));
                }
            }
            if !is_open && sent.is_empty() && self.waiting.is_empty() {
                return;
            }
        };
        common.open_breaker(&status, generation, &redis_error);
    }

    /// Callers that were just answered tend to come back. The scheduler would run this task after
    /// each of them, so it steps aside for as long as more of them come. It stops at a third of
    /// all callers, so that the server and the process each have work while the other does.
    async fn gather(&mut self, counts: &mut Callers) {
        let all = counts.answered + counts.waiting;
        let (target_count, mut gathered) =
            (counts.answered.min(FEW.max(all / 3)), callers(&self.waiting));
        while all > 1 && gathered < target_count {
            let before = gathered;
            if all <= MANY {
                step_aside().await;
                gathered = self.take_waiting();
            }
            if gathered == before {
                // Comes back only when this worker has run out of callers, its own and others'.
                tokio::task::yield_now().await;
                gathered = self.take_waiting();
            }
            if gathered == before {
                counts.answered = 0;
                return;
            }
        }
        counts.answered = counts.answered.saturating_sub(gathered);
    }

    /// Returns how many callers have not been sent.
    fn take_waiting(&mut self) -> usize {
        self.inbox.take(&mut self.waiting);
        callers(&self.waiting)
    }

    /// False once no more requests can come.
    async fn receive(&mut self) -> bool {
        poll_fn(|task| self.inbox.poll_take(task, &mut self.waiting)).await
    }
}

/// Its runtime may end first. Dropping the requests sends them another way.
impl Drop for Pipeline {
    fn drop(&mut self) {
        self.inbox.close();
        self.inbox.take(&mut self.waiting);
    }
}

/// Goes to the back of the run queue. Tokio's `yield_now` also polls for I/O, which a few callers
/// would notice.
async fn step_aside() {
    let mut has_waited = false;
    poll_fn(|task| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        task.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

impl Sent {
    fn is_late(&self, tick: usize, bytes_read: usize) -> bool {
        let bytes = self.unanswered + bytes_read.wrapping_sub(self.bytes_read);
        tick - self.tick >= TICKS as usize * (1 + bytes / MIB)
    }
}
