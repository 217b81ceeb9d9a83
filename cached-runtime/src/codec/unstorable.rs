//! The reasons for not storing a value.

use std::fmt;

/// Why a value is returned but not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unstorable {
    Unencodable,
    Unfaithful,
    HiddenError,
    TooDeep,
    Oversized,
    Unasked,
    NotShared,
    UnansweredCall,
    RunningTask,
    ReadInTransaction,
}

impl fmt::Display for Unstorable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
Self::Unencodable => "its codec cannot encode it",
Self::Unfaithful => "it does not come back equal from its codec",
Self::HiddenError => "it holds an `Err`",
Self::TooDeep => "it is nested too deeply",
Self::Oversized => "it is over the size limit",
Self::Unasked => "the batch was not asked for its id, so the ids that it left out are not cached as absent either",
Self::NotShared => "it is marked `shared`, and was built from the value of one tenant",
Self::UnansweredCall => "a cached call in its body was cancelled or is still running, so its dependencies are unknown: put that call in `untracked` if the value may outlive a write to it",
Self::RunningTask => "it has `codec = none`, and may hold a task from `propagate` that is still running: await that task, or spawn it inside `untracked`",
Self::ReadInTransaction => "a cached call in its body ran in a database transaction, whose snapshot may be older than a write: give that call the pool",
})
    }
}

impl std::error::Error for Unstorable {}
