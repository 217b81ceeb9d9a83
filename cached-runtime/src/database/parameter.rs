//! One parameter of an annotated function, which may be a database handle.

use std::any::type_name;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::methods::ask_by_type;
use super::path::{Access, Path, PathProbe};
use super::state::HandleState;
use super::type_names::classify;

/// What the signature and the attribute say about a parameter.
#[derive(Clone, Copy, PartialEq)]
pub enum ParameterKind {
    /// A key or a tag reads a field of it, so the name of its type means nothing.
    Data,
    /// It is generic over what runs a query.
    Executor,
    /// Any other.
    Other,
}

/// Remembers the last type whose name showed no database handle, so that a hit parses no name.
pub struct Parameter {
    kind: ParameterKind,
    idle_type: AtomicUsize,
}

impl Parameter {
    /// One that has seen no type.
    pub const fn new(kind: ParameterKind) -> Self {
        Self { kind, idle_type: AtomicUsize::new(0) }
    }

    /// Asks the argument, or else classifies its type.
    #[inline]
    pub fn get_state<P: Path>(
        &self,
        _: PathProbe<P>,
        argument: Access<'_, P::Root>,
    ) -> HandleState {
        let classify =
            || self.classify(type_name::<P::Root>(), type_name::<P::Target>(), P::HAS_LOCK);
        if P::HAS_METHOD {
            // A driver's transaction borrows the lock's guard, and so ends before the body gets the
            // lock. That of a `DatabaseHandle` may stay open.
            let unanswered =
                if P::HAS_OWN_METHOD { HandleState::Locked } else { HandleState::Opaque };
            return P::follow(argument, |_| None).unwrap_or_else(|| classify().max(unanswered));
        }
        match classify() {
            HandleState::Idle => HandleState::Idle,
            by_name => {
                P::follow(Access::Shared(argument.into_shared()), ask_by_type).unwrap_or(by_name)
            }
        }
    }

    /// For a parameter whose pattern binds no variable.
    pub fn classify_type<T: ?Sized>(&self) -> HandleState {
        self.classify(type_name::<T>(), "", false)
    }

    #[inline]
    fn classify(&self, root: &'static str, target: &'static str, has_lock: bool) -> HandleState {
        let identity = root.as_ptr().addr() ^ root.len().rotate_right(16);
        if self.kind == ParameterKind::Data || self.idle_type.load(Relaxed) == identity {
            return HandleState::Idle;
        }
        self.classify_names(root, target, has_lock, identity)
    }

    #[inline(never)]
    fn classify_names(
        &self,
        root: &str,
        target: &str,
        has_lock: bool,
        identity: usize,
    ) -> HandleState {
        let state = classify(root, self.kind == ParameterKind::Executor, has_lock)
            .max(classify(target, false, has_lock));
        if state == HandleState::Idle {
            self.idle_type.store(identity, Relaxed);
        }
        state
    }
}
