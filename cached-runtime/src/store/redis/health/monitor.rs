//! Watches one node from our own thread, and says when it may be used.

use std::future::pending;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::admission::{AdmissionError, heartbeat, verify_server};
use super::subscription::Subscription;
use crate::clock::{Clock, Tick, background};
use crate::random;
use crate::store::Sharding;
use crate::store::redis::connection::common::Common;
use crate::store::redis::connection::control::Control;
use crate::store::redis::connection::logins::Grant;
use crate::store::redis::connection::socket::Connection;
use crate::store::redis::connection::status::{Generation, Identity, State, Status};
use crate::store::redis::connection::transport::{TICKS, look_up, with_deadline};
use crate::store::redis::protocol::error::{RedisError, Severity};
use crate::store::redis::protocol::frame::Frame;
use crate::store::redis::protocol::location::{Address, Deployment};

/// The time between heartbeats while the local tier relies on them.
const QUICK_BEAT: Duration = Duration::from_millis(250);
/// While the node is in use.
const SLOW_BEAT: Duration = Duration::from_secs(1);
/// While it is not. Firewalls and services drop connections that are silent for some minutes.
pub(crate) const KEEPALIVE: Duration = Duration::from_secs(60);
/// How often the host's name is looked up again.
pub(crate) const LOOKUP_PERIOD: Duration = Duration::from_secs(5);
/// How long a server is left alone that answers heartbeats and yet keeps failing its callers.
const REST: Duration = Duration::from_millis(500);
/// A breaker that opens this soon after it was closed is taken for such a server's.
const RELAPSE: Duration = Duration::from_secs(2);

struct Monitor {
    status: Arc<Status>,
    common: Arc<Common>,
    generation: Generation,
    /// When the breaker was last closed after a pipeline had opened it.
    reclosed: Option<Duration>,
}

fn now() -> Duration {
    Clock::system().now()
}

pub(crate) async fn watch(status: Arc<Status>, common: Arc<Common>) {
    let monitor = Monitor { status: status.clone(), common, generation: 0, reclosed: None };
    tokio::join!(watch_pipelines(&status), monitor.run());
}

/// A pipeline keeps its own deadlines, but only while its runtime runs it.
async fn watch_pipelines(status: &Status) {
    loop {
        sleep(QUICK_BEAT).await;
        let pipelines = status.pipelines.load();
        let callers_pipelines =
            pipelines.iter().filter(|((runtime, _), _)| *runtime != background().id());
        callers_pipelines.for_each(|(_, inbox)| inbox.inspect());
    }
}

/// Whether the node's host name no longer leads to the socket that its monitor has.
async fn has_left_its_name(status: &Status) -> bool {
    let socket = status.identity.lock().socket;
    let (Address::Tcp(host, port), Some(socket)) = (&status.address, socket) else { return false };
    look_up(host, *port).await.is_ok_and(|sockets| !sockets.contains(&socket))
}

/// Ends once the host's name leads to another server. The old one may live on for a long time.
async fn watch_name(common: &Common, status: &Status) {
    loop {
        sleep(LOOKUP_PERIOD).await;
        if status.is_watched() && has_left_its_name(status).await {
            let run_id = status.identity.lock().run_id.clone();
            let other = Connection::open(common, &status.address, None, run_id.is_some()).await;
            if other.is_ok_and(|(_, other)| other.is_none() || other != run_id) {
                return;
            }
        }
    }
}

impl Monitor {
    async fn run(mut self) {
        let (common, status, mut refused_since) = (self.common.clone(), self.status.clone(), None);
        loop {
            let (began, generation, grant) =
                (now(), self.generation, Arc::clone(&common.logins.current()));
            let Err(admission_error) = self.session().await;
            (*status.heard.lock(), *status.control.lock()) = (None, None);
            common.report_hearing();
            let redis_error = match admission_error {
                AdmissionError::IsClusterNode
                    if common.location.deployment == Deployment::Standalone =>
                {
                    // Discovery takes over, and drops this node.
                    common.set_state(&status, State::Starting);
                    common.set_sharding(Sharding::Cluster);
                    return common.note_change();
                }
                AdmissionError::IsClusterNode => RedisError::new(
                    "it is part of a Cluster, and so needs no Sentinel",
                    Severity::Setting,
                ),
                AdmissionError::RedisError(redis_error) => redis_error,
            };
            // Nothing is known to be wrong with the server that a new connection would reach.
            let is_routine = redis_error == RedisError::REPLACED
                || (redis_error == RedisError::CLOSED && !status.is_watched());
            if is_routine && status.generation().is_some() && now() - began > RELAPSE {
                common.set_state(&status, State::Starting);
                continue;
            }
            common.report(&status.address, &redis_error);
            common.set_state(&status, State::Down);
            common.recheck.notify_one();
            // What takes a person to put right is tried less and less often.
            let needs_person =
                redis_error.severity >= Severity::Setting && generation == self.generation;
            refused_since = needs_person.then(|| refused_since.unwrap_or(began));
            let pause = refused_since
                .map_or(QUICK_BEAT, |since| ((now() - since) / 8).clamp(QUICK_BEAT, KEEPALIVE / 4));
            // After a long session the first try comes at once, since one connection may be all that broke.
            let pause = pause.mul_f64(0.5 + random::fraction()).saturating_sub(now() - began);
            _ = timeout(pause, common.logins.after(&grant)).await;
        }
    }

    async fn session(&mut self) -> Result<!, AdmissionError> {
        let (common, status) = (self.common.clone(), self.status.clone());
        let grant = common.logins.valid(common.connect_timeout).await?;
        let subscription = Subscription::new(common.clone(), status.clone());
        let (connection, socket) =
            Connection::open_for_control(&common, &status.address, &grant.login, true).await?;
        let (control, driver) = Control::new(connection, Some(subscription.on_message()));
        tokio::select! {
            biased;
            redis_error = keep_logged_in(&common, &control, grant) => Err(redis_error.into()),
            () = driver => Err(RedisError::CLOSED.into()),
            ended = self.serve(&control, socket, subscription) => ended,
            () = watch_name(&common, &status) => Err(RedisError::REPLACED.into()),
        }
    }

    async fn serve(
        &mut self,
        control: &Control,
        socket: Option<SocketAddr>,
        mut subscription: Subscription,
    ) -> Result<!, AdmissionError> {
        let (common, status) = (self.common.clone(), self.status.clone());
        let (asked, subscribing) = (
            Clock::system().tick(),
            with_deadline(common.get_control_timeout(), subscription.begin(control)),
        );
        let (subscribed, verified) =
            tokio::join!(biased; subscribing, verify_server(&common, &status, control, socket));
        let (identity, sharding) = verified?;
        subscribed?;
        subscription.warn_if_denied();
        *status.control.lock() = Some(control.clone());
        self.admit(identity, sharding, asked);
        loop {
            let is_listening = || common.is_listening.load(SeqCst);
            if !subscription.is_overdue() {
                let pause = if is_listening() {
                    QUICK_BEAT
                } else if status.is_watched() {
                    SLOW_BEAT
                } else {
                    KEEPALIVE
                };
                _ = timeout(pause, status.check_now.notified()).await;
            }
            if status.generation().is_none() {
                common.recheck.notify_one();
                self.readmit(control, socket).await?;
            }
            with_deadline(2 * common.get_control_timeout(), subscription.follow_changes(control))
                .await?;
            let asked = Clock::system().tick();
            let is_requested = status.is_requested.swap(false, SeqCst) || is_listening();
            if is_requested && !status.is_awake() {
                self.wake(control, asked).await?;
            } else {
                self.beat(control).await?;
            }
            if is_requested {
                status.wake(asked);
                common.changed.notify_waiters();
            }
            // Messages come in order, so whatever was published before the beat has been handled.
            if subscription.is_hearing() {
                *status.heard.lock() = Some(asked);
                common.report_hearing();
            }
        }
    }

    fn admit(&mut self, identity: Identity, sharding: Sharding, asked: Tick) {
        let is_same =
            identity.run_id.is_some() && identity.run_id == self.status.identity.lock().run_id;
        *self.status.identity.lock() = identity;
        self.common.set_sharding(sharding);
        let last_seen = *self.status.last_seen.lock();
        if let Some(last_seen) = last_seen.filter(|_| !is_same) {
            let slots = self.status.slots.lock().clone();
            self.common.listener().failed_over(now() - last_seen, slots);
        }
        if !self.status.is_starting() {
            self.common.log.recovery(&self.status.address);
        }
        self.generation += 1;
        *self.status.last_seen.lock() = Some(now());
        self.status.wake(asked);
        self.common.set_state(&self.status, State::Up(self.generation));
    }

    /// Closes a breaker that a pipeline has opened, as soon as the server is fit. This connection has
    /// stayed up, so no message was missed. The pipelines need new ones, to the same server.
    async fn readmit(
        &mut self,
        control: &Control,
        socket: Option<SocketAddr>,
    ) -> Result<(), AdmissionError> {
        let (common, status) = (self.common.clone(), self.status.clone());
        let (began, mut asked) = (now(), Clock::system().tick());
        let mut found = verify_server(&common, &status, control, socket).await?;
        let was_stalled = now() - began > common.timeout / TICKS;
        if !was_stalled && self.reclosed.is_some_and(|last| began - last < RELAPSE) {
            sleep(REST).await;
            asked = Clock::system().tick();
            found = verify_server(&common, &status, control, socket).await?;
        }
        self.reclosed = Some(now());
        // Without a `run_id`, nothing shows that the new connections lead where this one does.
        if found.0.run_id.is_none() {
            return Err(RedisError::REPLACED.into());
        }
        self.admit(found.0, found.1, asked);
        Ok(())
    }

    async fn beat(&self, control: &Control) -> Result<(), AdmissionError> {
        let asked = now();
        let beat = async { Ok(heartbeat(&self.common, &self.status, control).await) };
        with_deadline(self.common.get_control_timeout(), beat).await??;
        *self.status.last_seen.lock() = Some(asked);
        Ok(())
    }

    /// A beat that calls are waiting for, so they are let go after one deadline. A demoted primary
    /// may not know it yet, and DNS may have moved, so those are looked into too.
    async fn wake(&self, control: &Control, asked: Tick) -> Result<(), AdmissionError> {
        let common = &self.common;
        let survey = async {
            if common.location.deployment != Deployment::Standalone || common.is_cluster() {
                common.recheck.notify_one();
                let mut surveyed = common.surveyed.subscribe();
                _ = timeout(common.timeout / 2, surveyed.wait_for(|began| *began >= asked)).await;
            }
        };
        let lookup = timeout(common.timeout / 2, has_left_its_name(&self.status));
        let give_up = async {
            _ = with_deadline(common.timeout, pending::<Result<(), _>>()).await;
            common.open_breaker(&self.status, self.generation, &RedisError::TIMED_OUT);
            pending().await
        };
        tokio::select! {
            biased;
            (beat, (), has_left) = async { tokio::join!(self.beat(control), survey, lookup) } => {
                if has_left == Ok(true) { Err(RedisError::REPLACED.into()) } else { beat }
            }
            never = give_up => never,
        }
    }
}

/// Logs in again with each new token.
async fn keep_logged_in(common: &Common, control: &Control, mut grant: Arc<Grant>) -> RedisError {
    loop {
        grant = common.logins.after(&grant).await;
        let Some(auth) = grant.login.command() else { continue };
        if let Err(redis_error) = control.send(auth).await.and_then(Frame::granted) {
            return redis_error.of_probe();
        }
    }
}
