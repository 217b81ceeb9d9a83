//! Looking at one entry.

use std::fmt;
use std::time::Duration;

use super::handle::Cache;
use crate::entry::{Body, Content, is_epoch, is_version_current};
use crate::error::Error;
use crate::key::Kind;
use crate::local::Function;
use crate::store::{Answer, Op};

/// One entry, as [`Cache::inspect`] found it. It displays as a few lines of text.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Inspection {
    /// `value`, `none`, `error`, `empty` (only a load's fence) or `unreadable`.
    pub content: &'static str,
    /// The time since it was loaded.
    pub age: Duration,
    /// How long it stays fresh. Zero once it has expired.
    pub ttl: Duration,
    /// How long its load took.
    pub load_time: Duration,
    /// Its tags, each with whether it is still current. If one is not, the entry is a miss.
    pub tags: Vec<(String, bool)>,
    /// Likewise for the cached values that it was built from: `key …`, `tag …` or, where there were
    /// too many of those, `keys …`, `tags …` or `group …`. A tenant's entry, or a `shared` one, also has the names by
    /// which writers elsewhere reach it.
    pub dependencies: Vec<(String, bool)>,
    /// Its size in the store, in bytes.
    pub size: usize,
    /// The random id of the load that holds its lock, and what is left of the lease.
    pub lock: Option<(u64, Duration)>,
    /// The value as JSON, unless it is in bincode or has no such form.
    pub json: Option<String>,
}

impl Cache {
    /// Looks at the entry under a rendered key such as `v2:product:42`, and changes nothing.
    ///
    /// # Errors
    /// If the store does not answer.
    pub async fn inspect(&self, key: impl AsRef<str>) -> Result<Option<Inspection>, Error> {
        let space = self.for_writing().space;
        let name = space.key(|out| out.literal(key.as_ref().trim()));
        let answer = self.ask(&name, Op::Read).await?;
        let size = match &answer {
            Answer::Record(record, _) if !record.is_empty() => record.len(),
            _ => return Ok(None),
        };
        let mut found = Inspection { content: "unreadable", size, ..Inspection::default() };
        let Some((head, body, now)) = answer.entry() else { return Ok(Some(found)) };
        let until = |time: u64| Duration::from_millis(time.saturating_sub(now));
        found.lock = head.is_locked(now).then(|| (head.owner, until(head.until)));
        if body.is_empty() {
            found.content = "empty";
        }
        let Some(body) = Body::parse(body) else { return Ok(Some(found)) };
        let names: Vec<_> = body.version_names().collect();
        let replies = self.0.engine.store.each(&names, || Op::Read).await;
        for (index, ((name, version), reply)) in body.versions.iter().zip(&*replies).enumerate() {
            let is_current = is_version_current(
                version,
                reply.as_ref().map_err(|_| self.unavailable())?.token(),
            );
            let (kind, text) = space
                .parse(name)
                .or_else(|| self.0.engine.root.parse(name))
                .unwrap_or((Kind::Tag, name));
            match (space.as_group(name), kind) {
                _ if index < body.own_tags() && space.own_tag(name).is_some() => {
                    found.tags.push((text.to_owned(), is_current))
                }
                _ if let Some(pattern) = space.parse_pattern(name) => {
                    found.dependencies.push((pattern.to_string(), is_current))
                }
                (Some(_), _) if is_current && is_epoch(version) => {}
                (Some(group), _) => {
                    found.dependencies.push((format!("group {}", group.number()), is_current))
                }
                (None, Kind::Tag) => found.dependencies.push((format!("tag {text}"), is_current)),
                (None, _) => found.dependencies.push((format!("key {text}"), is_current)),
            }
        }
        let engine = &*self.0.engine;
        let json = match engine.tier.entry_value(&name, body.payload) {
            Some((value, Function { value_type, codec, .. })) => {
                let value = (value_type.unshare)(value);
                found.size += (value_type.footprint)(&value).map_or(0, |size| size.bytes());
                (value_type.write)(&value, codec, usize::MAX)
                    .and_then(|bytes| codec.to_json(&bytes))
            }
            None => engine
                .settings
                .limits
                .unpack(body.packing, body.payload)
                .and_then(|bytes| body.packing.codec.to_json(&bytes)),
        };
        let (content, json) = match body.content {
            Content::Absent => ("none", Some("null".to_owned())),
            Content::Value => ("value", json),
            Content::Error => ("error", json),
        };
        Ok(Some(Inspection {
            content,
            age: Duration::from_millis(now.saturating_sub(body.life.loaded_at)),
            ttl: until(body.life.expiry()),
            load_time: Duration::from_micros(body.life.load_micros.into()),
            json,
            ..found
        }))
    }
}

impl fmt::Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "content  {}\nsize     {} bytes", self.content, self.size)?;
        if !["empty", "unreadable"].contains(&self.content) {
            write!(
                f,
                "\nage      {:?}\nttl      {:?}\nload     {:?}",
                self.age, self.ttl, self.load_time
            )?;
        }
        for (label, versions) in [("tag", &self.tags), ("uses", &self.dependencies)] {
            for (name, is_current) in versions {
                write!(
                    f,
                    "\n{label:<8} {name}{}",
                    if *is_current { "" } else { " (invalidated)" }
                )?;
            }
        }
        match self.lock {
            Some((holder, left)) => {
                write!(f, "\nlock     held by {holder:016x} for {left:?} more")?
            }
            None => write!(f, "\nlock     free")?,
        }
        self.json.iter().try_for_each(|json| write!(f, "\nvalue    {json}"))
    }
}
