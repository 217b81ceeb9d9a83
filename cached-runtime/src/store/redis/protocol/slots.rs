//! The Cluster's hash slots.

use std::sync::LazyLock;

pub(crate) use crate::store::slot_set::SLOTS;

/// Only the text between the first `{` and the next `}` counts, if there is any.
pub(crate) fn slot_of(name: &str) -> usize {
    redis_protocol::redis_keyslot(name.as_bytes()).into()
}

/// The smallest number whose digits hash to the slot.
pub(crate) fn hash_tag_of(slot: usize) -> &'static str {
    static TAGS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let (mut tags, mut missing) = (vec![String::new(); SLOTS], SLOTS);
        let mut digits = itoa::Buffer::new();
        for number in 0_u32.. {
            let text = digits.format(number);
            let tag = &mut tags[slot_of(text)];
            if tag.is_empty() {
                tag.push_str(text);
                missing -= 1;
            }
            if missing == 0 {
                break;
            }
        }
        tags
    });
    &TAGS[slot % SLOTS]
}
