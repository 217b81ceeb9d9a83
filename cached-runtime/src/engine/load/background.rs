//! Loads on owned arguments, which can run without their callers.

use std::future::Future;
use std::mem::replace;
use std::ops::ControlFlow::{self, Break, Continue};
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either};
use tokio::sync::oneshot;

use super::adoption::Adoptable;
use super::body::Load;
use super::detached;
use super::running::{LoadParts, Running};
use crate::clock::polling_runtime;
use crate::engine::call::state::Call;
use crate::engine::call::watchdog::Watched;
use crate::engine::claim::claims::{Claims, Urgency};
use crate::engine::model::outcome::{Outcome, Outcomes};
use crate::engine::read::misses::{Misses, serve};
use crate::engine::read::validate::Hit;

/// A load that has to run on owned arguments.
pub struct Background(Box<Kind>);

enum Kind {
    /// Every miss has an old value, which the caller gets at once.
    Refresh(Misses, Arc<Watched>),
    /// The caller waits this long for the load, under `soft_timeout`.
    Race(Box<Running>, Duration),
    /// The caller waits for the load, and may give up.
    Miss(Box<Running>),
}

impl Background {
    pub(crate) fn refresh(misses: Misses, held_resources: Arc<Watched>) -> Self {
        Self(Kind::Refresh(misses, held_resources).into())
    }

    pub(crate) fn load(load: Box<Running>, soft_timeout: Option<Duration>) -> Self {
        Self(Box::new(match soft_timeout {
            Some(limit) => Kind::Race(load, limit),
            None => Kind::Miss(load),
        }))
    }

    /// Starts a refresh and gives the old values, or gives the load that the caller has to await.
    pub fn start<F>(
        self,
        reload: impl FnOnce(Load) -> F + Send + 'static,
    ) -> ControlFlow<Outcomes, Adoptable<F>>
    where
        F: Future + Send + 'static,
    {
        match *self.0 {
            Kind::Refresh(misses, held_resources) => Break(refresh(
                misses,
                held_resources,
                Box::new(|load| Box::pin(reload(load).map(drop))),
            )),
            Kind::Miss(load) | Kind::Race(load, _) => {
                let call = load.call().clone();
                Continue(Adoptable::new(reload(load.into()), call))
            }
        }
    }

    /// Like [`Self::start`], for a function with `soft_timeout`, whose error is `Send`.
    pub fn run<F, E>(
        self,
        reload: impl FnOnce(Load) -> F + Send + 'static,
    ) -> BoxFuture<'static, Result<Outcomes, E>>
    where
        F: Future<Output = Result<Outcomes, E>> + Send + 'static,
        E: Send + 'static,
    {
        let Kind::Race(mut load, soft_timeout) = *self.0 else {
            return match self.start(reload) {
                Break(outcomes) => Box::pin(std::future::ready(Ok(outcomes))),
                Continue(load) => Box::pin(load),
            };
        };
        load.back_off_if_dropped();
        let (recovery, call) = (load.recovery(), load.call().clone());
        let (sender, mut receiver) = oneshot::channel();
        let load = AssertUnwindSafe(async { reload(load.into()).await }).catch_unwind();
        let race = Race { load: Some(load.boxed()), sender: Some(sender) };
        detached::spawn(&call, polling_runtime(), race.run(detached::deadline(&call)).boxed());
        Box::pin(async move {
            let early = call.engine().clock.within(soft_timeout, &mut receiver).await;
            if !matches!(early, Some(Ok(Either::Left(Ok(_)))))
                && let Some(outcomes) = recovery.await
            {
                return Ok(outcomes);
            }
            let handed = match early {
                Some(handed) => handed,
                None => receiver.await,
            };
            let result = match handed.expect("a race hands something back") {
                Either::Left(result) => result,
                Either::Right(load) => load.await,
            };
            result.unwrap_or_else(|panic| resume_unwind(panic))
        })
    }
}

/// Starts the refresh, and returns the old values.
fn refresh(
    mut misses: Misses,
    held_resources: Arc<Watched>,
    reload: Box<dyn FnOnce(Load) -> BoxFuture<'static, ()> + Send>,
) -> Outcomes {
    misses.count_unserved();
    let Misses { call, mut outcomes, mut list } = misses;
    for miss in &mut list {
        let Some(old) = &mut miss.old else { continue };
        let (outcome, provenance) =
            (replace(&mut old.hit.outcome, Outcome::Absent), old.hit.provenance.take());
        outcomes[miss.index] =
            serve(&call, Hit { outcome, provenance, record: None, ..old.hit }, "hit");
    }

    call.mark_answered();

    // The refresh is no part of the bodies around the caller.
    let context = call.context.as_deref().cloned().map(|mut context| {
        (context.load, context.beneath) = (None, None);
        Arc::new(context)
    });
    let own_call =
        Arc::new(Call { context, dependent: None, is_detached: true, ..Call::clone(&call) });
    let refresh = async move {
        let mut claims = Claims::new(own_call.clone(), held_resources);
        let mut misses = Misses::new(own_call, list);
        claims.claim(&mut misses, Urgency::Normal).await;
        if !claims.keys.is_empty() {
            let mut load = Running::start(
                claims,
                LoadParts { outcomes: misses.outcomes, ..LoadParts::default() },
            );
            load.back_off_if_dropped();
            reload(load.into()).await;
        }
    };
    detached::spawn_until_deadline(&call, polling_runtime(), Box::pin(refresh));
    outcomes
}

/// A load that its caller may still need. If its runtime ends first, the caller gets the load
/// itself in place of its result.
struct Race<T> {
    load: Option<BoxFuture<'static, T>>,
    sender: Option<oneshot::Sender<Either<T, BoxFuture<'static, T>>>>,
}

impl<T> Race<T> {
    /// The deadline ends the load only once no caller depends on it.
    async fn run(mut self, deadline: impl Future<Output = ()>) {
        let (Some(load), Some(sender)) = (&mut self.load, &mut self.sender) else { return };
        let result = tokio::select! {
            result = load => result,
            () = async { sender.closed().await; deadline.await } => return,
        };
        if let Some(sender) = self.sender.take() {
            _ = sender.send(Either::Left(result));
        }
    }
}

impl<T> Drop for Race<T> {
    fn drop(&mut self) {
        if let Some((sender, load)) = self.sender.take().zip(self.load.take()) {
            _ = sender.send(Either::Right(load));
        }
    }
}
