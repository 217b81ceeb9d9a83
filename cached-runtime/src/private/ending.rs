//! What follows the body: its value is stored, or its error is dealt with.

use futures_util::future::BoxFuture;

use super::errors::Errors;
use super::probe::Equal;
use crate::engine::{Load, Outcomes, ReadyOrBoxed};

type Stored = ReadyOrBoxed<Outcomes>;

/// Does at once all that involves the error, so that it need not be `Send`.
///
/// It comes back inside the call's result: where `E` is `!`, code that names a bare one is
/// unreachable, and the user's compiler would warn of it.
pub fn conclude<V, E>(
    loaded: Result<Option<V>, E>,
    load: Load,
    errors: Errors<E>,
    store: impl FnOnce(Load, Option<V>) -> Stored,
) -> Result<Stored, Result<Outcomes, E>> {
    match loaded {
        Ok(value) => Ok(store(load, value)),
        Err(error) => fail(load, &errors, error).map_err(Err),
    }
}

#[inline(never)]
fn fail<E>(load: Load, errors: &Errors<E>, error: E) -> Result<Stored, E> {
    Ok(ReadyOrBoxed::ready(load.fail_now(errors.share(&error)).ok_or(error)?))
}

/// For a function with `stale_if_error` or `error_ttl`.
pub fn conclude_or_recover<V, E>(
    loaded: Result<Option<V>, E>,
    load: Load,
    errors: Errors<E>,
    equal: Equal<E>,
    is_transient: impl FnOnce(&E) -> bool,
    store: impl FnOnce(Load, Option<V>) -> Stored,
) -> impl Future<Output = Result<Outcomes, E>> {
    recover(match loaded {
        Ok(value) => Ok(store(load, value)),
        Err(error) => {
            let failure = errors.failure(&load, &error, equal, is_transient(&error));
            Err((load.fail(failure), error))
        }
    })
}

async fn recover<E>(
    ending: Result<Stored, (BoxFuture<'static, Option<Outcomes>>, E)>,
) -> Result<Outcomes, E> {
    match ending {
        Ok(stored) => Ok(stored.await),
        Err((old_values, error)) => old_values.await.ok_or(error),
    }
}
