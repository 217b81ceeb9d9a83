//! The function that makes a call, and which instantiation of it.

use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use crate::database::HandleState;
use crate::key::Template;

/// Who is calling.
#[derive(Clone, Copy)]
pub struct Origin {
    /// The function's path, for warnings and for `max_loads`.
    pub function: &'static str,
    /// The key's template.
    pub template: &'static Template,
    /// A hash of the tag templates and of `local`, or zero with neither.
    pub signature: u64,
    /// The type name of a closure in the function, which spells out every type argument.
    pub instance: &'static str,
    /// The value of `when`.
    pub enabled: bool,
    /// Whether an argument has an open database transaction.
    pub handle_state: HandleState,
    /// Whether the function does not read the database.
    pub is_external: bool,
    /// Whether the value is the same for all tenants.
    pub is_shared: bool,
}

impl Origin {
    #[inline]
    pub(crate) fn uses_cache(&self) -> bool {
        self.enabled && !self.handle_state.prevents_caching()
    }

    pub(crate) fn is_manual(&self) -> bool {
        self.instance.is_empty()
    }

    /// Hashes what stands in angle brackets, so that two functions of one generic `impl` agree.
    /// Zero if nothing does, once the types in `ignored` are left out.
    pub(crate) fn instance_hash(&self, ignored: &[&str]) -> u64 {
        if !self.instance.contains('<') {
            return 0;
        }
        let mut arguments = SmallVec::<u8, 128>::new();
        let (mut depth, mut previous, mut start) = (0_u32, 0, 0);
        for byte in self.instance.bytes() {
            let closes = byte == b'>' && previous != b'-';
            if depth == 1 && (closes || byte == b',') && !ignored.is_empty() {
                let argument =
                    str::from_utf8(&arguments[start..]).map(referent).unwrap_or_default();
                if argument.starts_with('\'')
                    || ignored.iter().any(|name| referent(name) == argument)
                {
                    arguments.truncate(start);
                }
            }
            depth += u32::from(byte == b'<');
            if depth > 0 {
                arguments.push(byte);
            }
            if depth == 1 && matches!(byte, b'<' | b',') {
                start = arguments.len();
            }
            depth = depth.saturating_sub(u32::from(closes));
            previous = byte;
        }
        if !ignored.is_empty() && arguments.iter().all(|byte| b"<,>".contains(byte)) {
            return 0;
        }
        xxh3_64(&arguments).max(1)
    }
}

/// The name of a type without the references to it.
fn referent(name: &str) -> &str {
    let name = name.trim_start();
    name.strip_prefix("&mut ").or(name.strip_prefix('&')).map_or(name, referent)
}

/// The manual API has no type arguments to go by, and matches any.
pub(crate) fn instances_match(one: u64, other: u64) -> bool {
    one == other || one == 0 || other == 0
}
