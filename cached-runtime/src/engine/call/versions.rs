//! Getting versions from the store, and checking that recorded ones are still there.

use super::leases::LEASED_TTL;
use super::state::Call;
use crate::engine::model::dependencies::Dependencies;
use crate::entry::{Body, Millis, Token, is_version_current};
use crate::key::Name;
use crate::random;
use crate::store::{Job, Op, Reply, SharedStore};

/// Makes the version if it is missing, and makes it last for `ttl` at least.
pub(crate) fn version_job(name: &Name, ttl: Millis) -> Job {
    (name.clone(), Op::Version { nonce: random::nonce(), ttl })
}

pub(crate) fn token_in(reply: &Reply) -> Option<Token> {
    reply.as_ref().ok()?.token()
}

/// `None` unless each reply has one.
pub(crate) fn tokens_in<'a>(replies: impl IntoIterator<Item = &'a Reply>) -> Option<Vec<Token>> {
    replies.into_iter().map(token_in).collect()
}

pub(crate) fn paired(names: &[Name], tokens: &[Token]) -> Vec<(Name, Token)> {
    names.iter().cloned().zip(tokens.iter().copied()).collect()
}

/// The current versions, for a value that has yet to be read or loaded.
pub(crate) async fn fetch(call: &Call, names: &[Name]) -> Dependencies {
    let jobs = names.iter().map(|name| version_job(name, LEASED_TTL)).collect();
    let tokens = tokens_in(&*call.engine().store.send(jobs).await);
    Dependencies::from_versions(tokens.map(|tokens| paired(names, &tokens)))
}

/// Whether the replies have the recorded versions.
pub(crate) fn are_current(recorded: &[(Name, Token)], replies: &[Reply]) -> bool {
    recorded
        .iter()
        .zip(replies)
        .all(|((_, version), reply)| is_version_current(version, token_in(reply)))
}

/// Asks the store whether an entry's versions are still there. `None` if it does not answer.
pub(crate) async fn check(store: &SharedStore, body: &Body<'_>) -> Option<bool> {
    if body.versions.is_empty() {
        return Some(true);
    }
    let recorded =
        Vec::from_iter(body.versions.iter().map(|(name, version)| (Name::from(*name), *version)));
    let replies = store.each(recorded.iter().map(|(name, _)| name), || Op::Read).await;
    replies.iter().all(Result::is_ok).then(|| are_current(&recorded, &replies))
}
