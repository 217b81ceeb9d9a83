//! What the macro knows about a template, kept for run time.

use std::mem::discriminant;
use std::ops::Range;

use super::names::is_shortened;

/// The text between two colons of a template.
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Segment {
    /// Plain text.
    Literal(&'static str),
    /// The first segment of the form `v2`.
    Version(u32),
    /// A placeholder, with the text before and after it.
    Value(&'static str, Filling, &'static str),
}

/// What the macro can tell about a placeholder's value from how it is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Filling {
    /// Nothing.
    Unknown,
    /// A number or a string.
    Scalar,
    /// A slice or a `Vec`, as a whole.
    List,
    /// `<#name>`
    Hash,
}

impl Filling {
    fn may_equal(self, other: Self) -> bool {
        self == other
            || ([self, other].contains(&Self::Unknown) && ![self, other].contains(&Self::Hash))
    }
}

/// A parsed key or tag template.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Template {
    /// As the user wrote it.
    pub text: &'static str,
    /// Its segments, in order.
    pub segments: &'static [Segment],
}

impl Segment {
    pub(super) fn admits(&self, text: &str) -> bool {
        match *self {
            Self::Literal(literal) => text == literal,
            Self::Version(version) => parse_version(text) == Some(version),
            Self::Value(before, _, after) => value_between(text, before, after).is_some(),
        }
    }

    fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Value(before, _, after), Self::Value(other_before, _, other_after)) => {
                (before.starts_with(other_before) || other_before.starts_with(before))
                    && (after.ends_with(other_after) || other_after.ends_with(after))
            }
            (Self::Literal(text), any) | (any, Self::Literal(text)) => any.admits(text),
            (Self::Version(version), any) | (any, Self::Version(version)) => {
                any.admits(&format!("v{version}"))
            }
        }
    }
}

impl Template {
    /// Whether some values render the two templates alike.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.segments.len() == other.segments.len()
            && self.segments.iter().zip(other.segments).all(|(one, other)| one.overlaps(other))
    }

    /// Whether the same values render the two alike: neither hashes what the other does not, nor
    /// has a list where the other has one element.
    pub(crate) fn matches(&self, other: &Self) -> bool {
        self.overlaps(other)
            && self.segments.iter().zip(other.segments).all(|pair| match pair {
                (Segment::Value(_, one, _), Segment::Value(_, other, _)) => one.may_equal(*other),
                _ => true,
            })
    }

    /// Whether the two have their placeholders in the same places.
    pub(crate) fn has_outline_of(&self, other: &Self) -> bool {
        self.matches(other)
            && self
                .segments
                .iter()
                .zip(other.segments)
                .all(|(one, other)| discriminant(one) == discriminant(other))
    }

    /// Whether `rendered` can come from this template, or from it one version up or down.
    pub(crate) fn covers(&self, rendered: &str) -> bool {
        let mut pieces: Vec<&str> = rendered.split(':').collect();
        if is_shortened(rendered) {
            // The last piece was cut, and those after it are gone.
            pieces.pop();
        } else if pieces.len() != self.segments.len() {
            return false;
        }
        self.segments.iter().zip(pieces).all(|(segment, piece)| match segment {
            Segment::Version(own) => parse_version(piece).is_some_and(|v| v.abs_diff(*own) <= 1),
            _ => segment.admits(piece),
        })
    }

    /// Where the number of its version stands in `rendered`, and the numbers next to it.
    pub(crate) fn neighbours(
        &self,
        rendered: &str,
    ) -> Option<(Range<usize>, impl Iterator<Item = u32> + use<>)> {
        let mut start = 0;
        for (segment, piece) in self.segments.iter().zip(rendered.split(':')) {
            if let Segment::Version(version) = segment {
                let numbers = [version.checked_sub(1), version.checked_add(1)];
                return Some((start + 1..start + piece.len(), numbers.into_iter().flatten()));
            }
            start += piece.len() + 1;
        }
        None
    }

    /// Whether all of its names are in one group, whatever their values.
    pub(crate) fn has_one_group(&self) -> bool {
        self.segments.iter().rev().skip(1).all(|segment| !matches!(segment, Segment::Value(..)))
    }

    /// Renders it with `value` in each placeholder.
    pub(crate) fn render_sample(&self, value: &str) -> String {
        let text = |segment: &Segment| match segment {
            Segment::Literal(text) => (*text).to_owned(),
            Segment::Version(version) => format!("v{version}"),
            Segment::Value(before, _, after) => format!("{before}{value}{after}"),
        };
        self.segments.iter().map(text).collect::<Vec<_>>().join(":")
    }
}

fn value_between<'a>(text: &'a str, before: &str, after: &str) -> Option<&'a str> {
    text.strip_prefix(before)?.strip_suffix(after).filter(|value| !value.is_empty())
}

fn parse_version(text: &str) -> Option<u32> {
    text.strip_prefix('v')?.parse().ok()
}
