//! What a call returns for each of its keys, without the caller's types.

use smallvec::SmallVec;

use crate::codec::Boxed;

/// The result for one key.
pub enum Outcome {
    /// A value of the caller's value type.
    Value(Boxed),
    /// `None`, for a caller with an `Option`.
    Absent,
    /// An error of the caller's error type.
    Error(Boxed),
}

/// One outcome for each key of a call, in order.
pub type Outcomes = SmallVec<Outcome, 1>;

impl Outcome {
    pub(crate) fn duplicate(&self) -> Self {
        match self {
            Self::Value(value) => Self::Value((**value).duplicate()),
            Self::Absent => Self::Absent,
            Self::Error(error) => Self::Error((**error).duplicate()),
        }
    }
}
