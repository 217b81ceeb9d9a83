//! Dates, times and instants as parts of a key.
//!
//! They render as ISO 8601, alike for all three crates. An instant is given in UTC, whatever its
//! zone, and a fraction of a second has no trailing zeros.

use std::fmt::{self, Display};

use super::part::KeyPart;
use super::writer::KeyWriter;

/// Year, month and day.
struct Date(i32, u8, u8);

/// Hour, minute, second and nanosecond.
struct Time(u8, u8, u8, u32);

/// With the mark that follows: `Z` for an instant.
struct DateTime(Date, Time, &'static str);

impl Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04}-{:02}-{:02}", self.0, self.1, self.2)
    }
}

impl Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(hour, minute, second, nanos) = *self;
        write!(f, "{hour:02}:{minute:02}:{second:02}")?;
        if nanos == 0 { Ok(()) } else { f.write_str(format!(".{nanos:09}").trim_end_matches('0')) }
    }
}

impl Display for DateTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}T{}{}", self.0, self.1, self.2)
    }
}

macro_rules! displayed {
    ($([$($generics:tt)*] $type:ty: |$value:ident| $shown:expr;)+) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> KeyPart for $type {
            fn write_part(&self, out: &mut KeyWriter) {
                let $value = self;
                out.display(&$shown);
            }
        }
    )+};
}

#[cfg(feature = "chrono")]
mod of_chrono {
    use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeZone, Timelike};

    use super::*;

    fn date(date: &impl Datelike) -> Date {
        Date(date.year(), date.month() as u8, date.day() as u8)
    }

    /// A leap second has a billion nanoseconds too many.
    fn time(time: &impl Timelike) -> Time {
        let (leap, nanos) = (time.nanosecond() / 1_000_000_000, time.nanosecond() % 1_000_000_000);
        Time(time.hour() as u8, time.minute() as u8, (time.second() + leap) as u8, nanos)
    }

    displayed! {
        [] NaiveDate: |day| date(day);
        [] NaiveTime: |clock| time(clock);
        [] NaiveDateTime: |both| DateTime(date(both), time(both), "");
        [Zone: TimeZone] chrono::DateTime<Zone>: |at| DateTime(date(&at.naive_utc()), time(&at.naive_utc()), "Z");
    }
}

#[cfg(feature = "jiff")]
mod of_jiff {
    use jiff::{Timestamp, ZonedDateTime, civil, tz};

    use super::*;

    fn date(date: civil::Date) -> Date {
        Date(date.year().into(), date.month() as u8, date.day() as u8)
    }

    fn time(time: civil::Time) -> Time {
        Time(
            time.hour() as u8,
            time.minute() as u8,
            time.second() as u8,
            time.subsec_nanosecond() as u32,
        )
    }

    fn instant(at: Timestamp) -> DateTime {
        let utc = tz::Offset::UTC.to_datetime(at);
        DateTime(date(utc.date()), time(utc.time()), "Z")
    }

    displayed! {
        [] civil::Date: |day| date(*day);
        [] civil::Time: |clock| time(*clock);
        [] civil::DateTime: |both| DateTime(date(both.date()), time(both.time()), "");
        [] Timestamp: |at| instant(*at);
        [] ZonedDateTime: |at| instant(at.timestamp());
    }
}

#[cfg(feature = "time")]
mod of_time {
    use time::{OffsetDateTime, PrimitiveDateTime, UtcOffset};

    use super::*;

    fn date(date: time::Date) -> Date {
        Date(date.year(), date.month().into(), date.day())
    }

    fn clock(time: time::Time) -> Time {
        Time(time.hour(), time.minute(), time.second(), time.nanosecond())
    }

    displayed! {
        [] time::Date: |day| date(*day);
        [] time::Time: |time| clock(*time);
        [] PrimitiveDateTime: |both| DateTime(date(both.date()), clock(both.time()), "");
        [] time::UtcDateTime: |at| DateTime(date(at.date()), clock(at.time()), "Z");
    }

    #[diagnostic::do_not_recommend]
    impl KeyPart for OffsetDateTime {
        fn write_part(&self, out: &mut KeyWriter) {
            match self.checked_to_offset(UtcOffset::UTC) {
                Some(at) => out.display(&DateTime(date(at.date()), clock(at.time()), "Z")),
                // In the first or last hours that the type can hold, UTC has no date for it.
                None => self.unix_timestamp_nanos().write_part(out),
            }
        }
    }
}
