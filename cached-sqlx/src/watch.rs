//! A watch, and what it makes of a changed row.

use std::time::Duration;

use cached_runtime::KeyWriter;
use cached_runtime::private::outbox::{Invalidation, Kind, Part};
use cached_runtime::private::{Filling, Segment, Template, intern, placeholders_of};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::readings::Readings;

/// What [`watch!`](crate::watch!) returns.
#[derive(Clone, Debug)]
#[must_use = "give it to `Builder::watch`"]
pub struct Watch {
    pub(crate) table: &'static str,
    /// Those whose update counts, or none for all.
    pub(crate) columns: &'static [&'static str],
    pub(crate) names: Names,
}

/// What a watch invalidates. Each of its rows carries this, so any process can deliver them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Names {
    keys: Vec<String>,
    tags: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    partitions: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    again_after: Option<Duration>,
}

#[doc(hidden)]
pub fn watch(
    table: &'static str,
    keys: &[&Template],
    tags: &[&Template],
    partitions: &[&str],
    columns: &'static [&'static str],
    again_after: Duration,
) -> Watch {
    let texts = |templates: &[&Template]| {
        templates.iter().map(|template| template.text.to_owned()).collect()
    };
    let partitions = partitions.iter().map(ToString::to_string).collect();
    let again_after = Some(again_after).filter(|delay| !delay.is_zero());
    Watch {
        table,
        columns,
        names: Names { keys: texts(keys), tags: texts(tags), partitions, again_after },
    }
}

impl Watch {
    /// The columns that an update has to change, or `None` if any update counts.
    pub(crate) fn compared(&self) -> Option<Vec<&str>> {
        (!self.columns.is_empty()).then(|| [self.columns, &self.names.columns()].concat())
    }
}

impl Names {
    /// Those whose values a trigger writes, in that order.
    pub fn columns(&self) -> Vec<&str> {
        let placeholders =
            self.keys.iter().chain(&self.tags).flat_map(|text| placeholders_of(text));
        let mut columns =
            Vec::from_iter(placeholders.chain(self.partitions.iter().map(String::as_str)));
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    /// `values` is a JSON list of rows. Where it is not, as after a `TRUNCATE`, the whole templates
    /// are invalidated.
    pub fn invalidation(&self, values: &str) -> Invalidation {
        let parts =
            self.parts_of_rows(values).unwrap_or_else(|| self.templates().map(whole).collect());
        Invalidation { parts: parts.into_iter().collect(), again_after: self.again_after }
    }

    fn templates(&self) -> impl Iterator<Item = (bool, &'static Template)> {
        let (keys, tags) = (self.keys.iter(), self.tags.iter());
        keys.map(|key| (false, intern(key))).chain(tags.map(|tag| (true, intern(tag))))
    }

    fn parts_of_rows(&self, values: &str) -> Option<Vec<Part>> {
        let mut rows: Vec<Vec<&RawValue>> = serde_json::from_str(values).ok()?;
        rows.dedup_by(|new, old| {
            new.iter().map(|value| value.get()).eq(old.iter().map(|value| value.get()))
        });
        let (columns, mut parts) = (self.columns(), Vec::new());
        for row in rows {
            let value = |column: &str| row.get(columns.binary_search(&column).ok()?).copied();
            let tenants =
                self.partitions.iter().map(|column| value(column)).collect::<Option<Vec<_>>>()?;
            let known = tenants.into_iter().take_while(|tenant| tenant.get() != "null");
            let tenants = combinations(known.map(|tenant| Readings::from_value(tenant, false)))?;
            for (is_tag, template) in self.templates() {
                let hashed = template.segments.iter().filter_map(|segment| match segment {
                    Segment::Value(_, filling, _) => Some(*filling == Filling::Hash),
                    _ => None,
                });
                let readings = placeholders_of(template.text)
                    .zip(hashed)
                    .map(|(column, is_hashed)| Readings::from_value(value(column)?, is_hashed));
                for values in combinations(readings)? {
                    let text = render(template, &values);
                    parts.extend(tenants.iter().map(|tenants| Part::Written {
                        is_tag,
                        template,
                        tenants: tenants.clone(),
                        text: text.clone(),
                    }));
                }
            }
        }
        Some(parts)
    }
}

fn whole((is_tag, template): (bool, &'static Template)) -> Part {
    if placeholders_of(template.text).next().is_none() {
        return Part::Written {
            is_tag,
            template,
            tenants: Vec::new(),
            text: template.text.to_owned(),
        };
    }
    let kind = if is_tag { Kind::Tag } else { Kind::Entry };
    Part::Sweep { kind, template: Some(template), partitions: String::new() }
}

/// Each way to take one of every list. `None` if a list is missing.
fn combinations(mut lists: impl Iterator<Item = Option<Vec<String>>>) -> Option<Vec<Vec<String>>> {
    lists.try_fold(vec![Vec::new()], |starts: Vec<Vec<String>>, list| {
        let extended = |last: String| {
            starts.iter().map(move |start| [&start[..], std::slice::from_ref(&last)].concat())
        };
        Some(list?.into_iter().flat_map(extended).collect())
    })
}

fn render(template: &Template, values: &[String]) -> String {
    let mut values = values.iter().map(String::as_str);
    KeyWriter::render(|out| {
        for (index, (segment, text)) in
            template.segments.iter().zip(template.text.split(':')).enumerate()
        {
            out.literal(if index == 0 { "" } else { ":" });
            match segment {
                Segment::Value(before, _, after) => {
                    [before, values.next().unwrap_or_default(), after]
                        .into_iter()
                        .for_each(|text| out.literal(text));
                }
                _ => out.literal(text),
            }
        }
    })
}
