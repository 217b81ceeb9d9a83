//! Templates that are known only by their text, as from an outbox's row or a command line.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::template::{Filling, Segment, Template};
use crate::per_process::PerProcess;

/// The template of a text, which is not checked. Each is kept for as long as the process.
pub fn intern(text: &str) -> &'static Template {
    static KNOWN: PerProcess<Mutex<BTreeMap<&str, &Template>>> = PerProcess::new();
    let mut known = KNOWN.get_or_init(|_| Mutex::default()).lock();
    if let Some(template) = known.get(text) {
        return template;
    }
    let (text, mut has_version): (&'static str, _) = (text.to_owned().leak(), false);
    let segment = |piece: &'static str| {
        let number = piece.strip_prefix('v').and_then(|digits| digits.parse::<u32>().ok());
        match (split(piece), number.filter(|number| piece[1..] == number.to_string())) {
            (Some((before, inside, after)), _) if inside.starts_with('#') => {
                Segment::Value(before, Filling::Hash, after)
            }
            (Some((before, _, after)), _) => Segment::Value(before, Filling::Unknown, after),
            (_, Some(version)) if !std::mem::replace(&mut has_version, true) => {
                Segment::Version(version)
            }
            _ => Segment::Literal(piece),
        }
    };
    let segments = Vec::from_iter(text.split(':').map(segment)).leak();
    known.entry(text).or_insert(Box::leak(Box::new(Template { text, segments })))
}

/// What each placeholder names.
pub fn placeholders_of(text: &str) -> impl Iterator<Item = &str> {
    let insides = text.split(':').filter_map(|piece| Some(split(piece)?.1));
    insides.map(|inside| inside.trim_start_matches(['#', '%']).trim_start_matches("r#"))
}

/// The text before a placeholder, inside it, and after it.
fn split(piece: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = piece.split_once('<')?;
    rest.split_once('>').map(|(inside, after)| (before, inside, after))
}
