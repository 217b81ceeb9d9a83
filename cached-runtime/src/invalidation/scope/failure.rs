//! Tells from a writer's output, whatever its type, whether the write may yet commit.

use std::any::type_name;
use std::hash::BuildHasher;
use std::mem::discriminant;

use crate::store::layout::PendingCommit;

/// An error or a panic leaves it open whether the database got the commit.
pub(crate) fn get_pending_commit_after<T>(ending: &std::thread::Result<T>) -> PendingCommit {
    if ending.as_ref().is_ok_and(|output| !is_err(output)) {
        PendingCommit::NONE
    } else {
        PendingCommit::LATE_COMMIT
    }
}

/// Generic code cannot match on a `Result`, but it can ask for a type's name and a value's variant.
fn is_err<T>(output: &T) -> bool {
    let path = |name: &'static str| name.split('<').next();
    let hasher = foldhash::fast::FixedState::default();
    path(type_name::<T>()) == path(type_name::<Result<(), ()>>())
        && hasher.hash_one(discriminant(output))
            == hasher.hash_one(discriminant(&Err::<(), ()>(())))
}

#[cfg(test)]
mod tests {
    use super::is_err;

    #[test]
    fn only_the_err_of_a_result_is_one() {
        assert!(is_err(&Err::<String, _>(7)) && is_err(&Err::<(), _>(std::io::Error::other("no"))));
        assert!(!is_err(&Ok::<_, Box<u8>>(())) && !is_err(&Ok::<_, ()>(Err::<(), ()>(()))));
        assert!(!is_err(&Some(1)) && !is_err(&None::<u8>) && !is_err(&1));
    }
}
