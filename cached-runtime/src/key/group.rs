//! Groups: what dependencies are widened to when a value has too many of them.
//!
//! The keys or tags of one template and partition are in one group, or a few. It is worked out from the rendered name
//! and not from the template, because a writer may spell the name by another one, such as
//! `v1:role:7` for `v1:role:<id>`. Two templates may fall into one group, which costs hits but
//! never freshness. Every release has to agree on this function.

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// A template with text in a middle placeholder is spread over at most this many groups.
const SPREAD: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Group(u16);

impl Group {
    pub const COUNT: usize = 1024;

    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT as u16).map(Self)
    }

    /// Of a name without its namespace. The last segment and those with a digit are taken for
    /// values or a version, and are left out.
    pub(super) fn from_name(name: &str) -> Self {
        Self::from_hashes(Self::hash_name(name))
    }

    /// Every group that the names of one template can be in, given one name with a number in each
    /// placeholder and one with a word.
    pub(super) fn list_for_samples(with_numbers: &str, with_words: &str) -> Vec<Self> {
        let ((start, _), (other_start, _)) =
            (Self::hash_name(with_numbers), Self::hash_name(with_words));
        if start != other_start {
            return Self::all().collect();
        }
        (0..SPREAD).map(|offset| Self::from_hashes((start, offset))).collect()
    }

    fn from_hashes((start, offset): (u64, u64)) -> Self {
        Self((start.wrapping_add(offset % SPREAD) % Self::COUNT as u64) as u16)
    }

    fn hash_name(name: &str) -> (u64, u64) {
        let mut segments = name.as_bytes().split(|byte| *byte == b':');
        segments.next_back();
        // The first word, with the partition and kind before it, decides where the spread starts.
        let (mut start, mut offset, mut has_word) = (0, 0, false);
        for segment in segments {
            let is_prefix = matches!(segment, [b'!' | b'@', ..] | [b'{', b'@', ..]);
            let is_word = !is_prefix && !segment.iter().any(u8::is_ascii_digit);
            if has_word {
                offset = xxh3_64_with_seed(if is_word { segment } else { b"" }, offset);
            } else if is_prefix || is_word {
                (start, has_word) = (xxh3_64_with_seed(segment, start), is_word);
            }
        }
        (start, offset)
    }

    pub(super) fn parse(number: Option<&str>) -> Option<Self> {
        number?.parse().ok().filter(|number| usize::from(*number) < Self::COUNT).map(Self)
    }

    pub fn number(self) -> usize {
        self.0.into()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::Group;

    fn groups(name: impl Fn(u32) -> String) -> usize {
        (0..5000).map(|id| Group::from_name(&name(id))).collect::<HashSet<_>>().len()
    }

    #[test]
    fn a_template_has_few_groups() {
        let letters = |id: u32| -> String {
            id.to_string().bytes().map(|digit| char::from(digit - b'0' + b'a')).collect()
        };
        assert_eq!(groups(|id| format!("v{id}:user:{id}:posts")), 1);
        assert_eq!(groups(|id| format!("v1:user:{}", letters(id))), 1);
        assert_eq!(groups(|id| format!("!tag:{{@acme:user:{id}}}")), 1);
        assert_eq!(groups(|id| format!("v1:user:{}:posts", letters(id))), 64);
    }

    #[test]
    fn the_numbers_are_fixed() {
        let names =
            ["v1:user:7", "v1:order:7", "@acme:v1:user:7", "!tag:{user:7}", "v1:user:7:posts"];
        assert_eq!(names.map(|name| Group::from_name(name).number()), [818, 633, 898, 521, 820]);
    }
}
