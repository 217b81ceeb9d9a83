//! How a column's value renders in a key.
//!
//! The database does not know the Rust type: in SQLite a `1` may be `true`, and a time may be in UTC
//! or in no zone. So a value is read as each type that it can be, and rendered by that type's own
//! `KeyPart`. A reading that nothing caches costs one needless delete.

use cached_runtime::{KeyPart, KeyWriter};
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};
use rust_decimal::Decimal;
use serde_json::value::RawValue;
use uuid::Uuid;

pub struct Readings {
    is_hashed: bool,
    rendered: Vec<String>,
}

impl Readings {
    /// Of a value that a trigger wrote as JSON. `None` if it cannot be in a key.
    pub fn from_value(value: &RawValue, is_hashed: bool) -> Option<Vec<String>> {
        let (mut all, json) = (Self { is_hashed, rendered: Vec::new() }, value.get());
        match json.bytes().next()? {
            b'n' => all.add(None::<u8>),
            b't' | b'f' => all.add(json == "true"),
            b'"' => all.add_text(&serde_json::from_str::<String>(json).ok()?),
            b'[' => {
                let [digits]: [&str; 1] = serde_json::from_str(json).ok()?;
                let bytes = hex::decode(digits).ok()?;
                all.add_any(Uuid::from_slice(&bytes).ok());
                all.add(bytes);
            }
            b'{' => return None,
            _ => {
                all.add_number(json);
                all.add_any(["0", "1"].contains(&json).then(|| json == "1"));
            }
        }
        Some(all.rendered)
    }

    fn add(&mut self, part: impl KeyPart) {
        let text = KeyWriter::render(|out| {
            if self.is_hashed { out.hashed(&part) } else { part.write_part(out) }
        });
        if !self.rendered.contains(&text) {
            self.rendered.push(text);
        }
    }

    fn add_any(&mut self, part: Option<impl KeyPart>) {
        part.into_iter().for_each(|part| self.add(part));
    }

    fn add_number(&mut self, digits: &str) {
        self.add(digits);
        if digits.contains(['.', 'e', 'E']) {
            self.add_any(digits.parse().or_else(|_| Decimal::from_scientific(digits)).ok());
        }
    }

    fn add_text(&mut self, text: &str) {
        self.add_number(text);
        // A `char(n)` is padded, and equal to the text without the padding.
        self.add(text.trim_end_matches(' '));
        self.add_any(Uuid::try_parse(text).ok());
        self.add_any(text.parse::<NaiveTime>().ok());
        let Some(text) = with_signed_year(text) else { return };
        self.add_any(text.parse::<NaiveDate>().ok());
        let text = text.replacen(' ', "T", 1);
        let zoned = || Some(text.parse::<DateTime<chrono::Utc>>().ok()?.naive_utc());
        let short = || NaiveDateTime::parse_from_str(&text, "%Y-%m-%dT%H:%M").ok();
        if let Some(time) = text.parse().ok().or_else(zoned).or_else(short) {
            self.add(time);
            self.add(time.and_utc());
        }
    }
}

/// PostgreSQL writes `0044-03-15 BC` and `10000-01-01`, where ISO 8601 has a sign and a year zero.
fn with_signed_year(text: &str) -> Option<String> {
    let (year, rest) = text.split_once('-')?;
    let year: i32 = year.parse().ok()?;
    let (year, rest) = rest.strip_suffix(" BC").map_or((year, rest), |rest| (1 - year, rest));
    Some(format!("{year:+05}-{rest}"))
}
