//! Compares two values by their `Debug` output, which shows the fields that serde skips.

use std::fmt::{self, Debug, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::declared_fields::compare_declared_fields;
use super::summary::Summary;

/// Whatever the order of their maps and sets.
pub(crate) fn compare_by_debug<V: Debug + Serialize + DeserializeOwned>(
    value: &V,
    copy: &V,
    summary: &Summary,
) -> bool {
    // A hand-written `Debug` often leaves out the same secret as `Serialize`.
    digest(value).is_some_and(|own| Some(own) == digest(copy))
        && compare_declared_fields(value, copy, summary)
}

fn digest(value: &dyn Debug) -> Option<u64> {
    let mut pieces = Pieces::default();
    write!(pieces, "{value:?},").ok().map(|()| pieces.sum)
}

/// Sums the hashes of the pieces between commas and brackets.
#[derive(Default)]
struct Pieces {
    piece: Vec<u8>,
    sum: u64,
}

impl Write for Pieces {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            match byte {
                b',' | b'{' | b'}' | b'[' | b']' | b'(' | b')' => {
                    self.sum = self.sum.wrapping_add(xxhash_rust::xxh3::xxh3_64(&self.piece));
                    self.piece.clear();
                }
                b' ' => {}
                _ => self.piece.push(byte),
            }
        }
        Ok(())
    }
}
