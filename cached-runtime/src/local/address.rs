//! An entry's name as the tier knows it: a stem, and the number that the name ends in.
//!
//! Most keys are some text and an id. Their hits render nothing, and their slots hold no text.

use std::hash::{BuildHasher, Hasher};

use foldhash::quality::RandomState;
use smallstr::SmallString;

/// Equal names have equal addresses, however they were made.
///
/// The cold functions of a hit take its two fields, since taking it whole would put it in memory.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Address<'a> {
    pub stem: &'a [u8],
    pub number: Option<u64>,
}

impl<'a> Address<'a> {
    /// Of a name without its namespace.
    #[inline]
    pub fn from_name(name: &'a str) -> Self {
        let start = name.bytes().rposition(|byte| !byte.is_ascii_digit()).map_or(0, |end| end + 1);
        let digits = &name[start..];
        let number = digits.parse().ok().filter(|_| digits.len() == 1 || !digits.starts_with('0'));
        Self { stem: &name.as_bytes()[..if number.is_some() { start } else { name.len() }], number }
    }

    /// The stem must not end in a digit.
    #[inline]
    pub fn numbered(stem: &'a [u8], number: u64) -> Self {
        Self { stem, number: Some(number) }
    }

    #[inline(always)]
    pub(super) fn hash(self, hasher: &RandomState) -> u64 {
        let mut hasher = hasher.build_hasher();
        hasher.write(self.stem);
        hasher.write_u64(self.number.unwrap_or(0));
        hasher.finish()
    }

    pub fn name(self, namespace: &str) -> SmallString<[u8; 128]> {
        let mut name = SmallString::from(namespace);
        name.push_str(&String::from_utf8_lossy(self.stem));
        self.number.inspect(|number| name.push_str(itoa::Buffer::new().format(*number)));
        name
    }
}

#[cfg(test)]
mod tests {
    use super::Address;

    #[test]
    fn an_address_gives_its_name_back() {
        let largest = format!("a:{}", u64::MAX);
        let names = ["", "0", "a:0", "a:00", "a:007", "a:-5", "a:+5", "é1", &largest];
        for name in names.into_iter().chain([
            "a:18446744073709551616",
            "a:1:b",
            "a:1000000000000000000000000000001",
        ]) {
            assert_eq!(Address::from_name(name).name(""), name);
        }
        assert!(Address::from_name(&largest) == Address::numbered(b"a:", u64::MAX));
        assert!(Address::from_name("a:") != Address::numbered(b"a:", 0));
    }
}
