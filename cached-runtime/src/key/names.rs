//! The names of records in the store.
//!
//! Values escape `!`, `@` and braces, and no template starts with them, so a user's key can be
//! taken for neither a partition nor one of our own records.

use std::sync::Arc;

use super::group::Group;
use super::part::KeyPart;
use super::pattern::PATTERN;
use super::template::Template;
use super::writer::{DIGEST_LEN, KeyWriter, digest, unescape};

/// A full name in the store, namespace included. A short one costs no allocation.
pub(crate) type Name = smol_str::SmolStr;

pub(super) const MAX_KEY_LEN: usize = 512;
const TAG: &str = "!tag:{";
const MEMBERS: &str = "!members:{";
const FILTER: &str = "!bloom:{";
const VERSION: &str = "!version:{";
const FILTER_VERSION: &str = ":version";
const GROUP: &str = "!group:";
/// Not a tenant's, since values escape `*`. Every writer in a partition writes to it too.
const ANY_PARTITION: &str = "@*:";
/// Begins the partition of a process's `codec = none` entries. Values escape `!`.
const PROCESS_PARTITION: &str = "@!";

/// The records that an invalidation can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Kind {
    Entry,
    Tag,
    Filter,
    /// The version of a key or of a filter, which the values that were built from it record.
    Version,
    /// The version of a group, which changes with each of its keys and tags.
    Group,
}

/// A namespace and the partitions inside it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct KeySpace {
    prefix: Arc<str>,
    namespace_len: usize,
}

impl KeySpace {
    pub fn new(namespace: &str) -> Self {
        let prefix = if namespace.is_empty() { String::new() } else { format!("{namespace}:") };
        Self { namespace_len: prefix.len(), prefix: prefix.into() }
    }

    pub fn partition(&self, tenant: &impl KeyPart) -> Self {
        let mut out = self.writer();
        out.literal("@");
        tenant.write_part(&mut out);
        self.shorten(&mut out, self.prefix.len());
        out.literal(":");
        Self { prefix: out.as_str().into(), namespace_len: self.namespace_len }
    }

    /// This space as a call inside `scope` sees it, which may be on another cache. Where neither
    /// partition lies in the other, it has both, so that no two tenants meet.
    pub fn within(&self, scope: &Self) -> Self {
        let (own, scoped) = (self.partitions(), scope.partitions());
        if own.starts_with(scoped) {
            self.clone()
        } else if !scoped.starts_with(own) {
            self.with_partitions(&[own, scoped].concat())
        } else if self.namespace() == scope.namespace() {
            scope.clone()
        } else {
            self.with_partitions(scoped)
        }
    }

    /// Whether `other` is the same partition, or one inside it.
    pub fn contains(&self, other: &Self) -> bool {
        other.partitions().starts_with(self.partitions())
    }

    /// Where the writers of all partitions reach the `shared` values.
    pub fn any_partition(&self) -> Self {
        self.with_partitions(ANY_PARTITION)
    }

    pub fn with_partitions(&self, partitions: &str) -> Self {
        let prefix = [self.namespace(), partitions].concat().into();
        Self { prefix, namespace_len: self.namespace_len }
    }

    /// The versions through which the writers of other spaces reach a key or a tag of this one. A
    /// tenant's is reached from the spaces around it and from each of its partitions alone, and a
    /// shared one from every partition.
    pub fn aliases<'a>(
        &'a self,
        name: &'a str,
        is_shared: bool,
    ) -> impl Iterator<Item = Name> + 'a {
        self.outer_partitions()
            .chain(is_shared.then_some(ANY_PARTITION))
            .map(move |other| self.alias(name, other))
    }

    /// Of each space around this one, from the root; then each nested partition alone.
    fn outer_partitions(&self) -> impl Iterator<Item = &str> {
        let own = self.partitions();
        own.match_indices('@').map(|(start, _)| &own[..start]).chain(self.list_nested_partitions())
    }

    /// The tenants' partitions but the outermost, each as `@tenant:`.
    fn list_nested_partitions(&self) -> impl Iterator<Item = &str> {
        let partitions = self.partitions().split_inclusive(':').skip(1);
        partitions.filter(|partition| !partition.starts_with(PROCESS_PARTITION))
    }

    /// For a nested partition, the space of its innermost name alone. To enter a partition from
    /// inside another may be meant as a switch of tenant, so its writers also write there.
    pub fn get_innermost(&self) -> Option<Self> {
        self.list_nested_partitions().last().map(|partition| self.with_partitions(partition))
    }

    /// The name that a key or a tag of this space has in `other`.
    pub fn relocate(&self, name: &str, other: &Self) -> Name {
        if name[self.namespace_len..].starts_with(TAG) {
            return self.alias(name, other.partitions());
        }
        [&*other.prefix, &name[self.prefix.len()..]].concat().into()
    }

    /// The version that an insert into this space's filter deletes, to reach the filters of the
    /// partitions inside it.
    pub fn insert_version(&self, filter: &str) -> Name {
        self.insert_version_in(filter, self.partitions())
    }

    /// Those of the spaces around this one.
    pub fn outer_insert_versions(&self, filter: &str) -> Vec<Name> {
        self.outer_partitions().map(|outer| self.insert_version_in(filter, outer)).collect()
    }

    fn insert_version_in(&self, filter: &str, partitions: &str) -> Name {
        let rest = &filter[FILTER.len() + self.prefix.len()..];
        [self.namespace(), FILTER, partitions, ANY_PARTITION, rest, FILTER_VERSION].concat().into()
    }

    /// What a writer in this partition deletes to reach the shared values under a key or a tag.
    pub fn shared_alias(&self, name: &str) -> Name {
        self.alias(name, ANY_PARTITION)
    }

    fn alias(&self, name: &str, partitions: &str) -> Name {
        let (namespace, rest) = name.split_at(self.namespace_len);
        let (own, mut out) = (self.partitions().len(), KeyWriter::new());
        match rest.strip_prefix(TAG) {
            Some(tag) => out.text_mut().extend([namespace, TAG, partitions, &tag[own..]]),
            None => out.text_mut().extend([
                namespace,
                VERSION,
                namespace,
                partitions,
                &rest[own..],
                "}",
            ]),
        }
        out.as_str().into()
    }

    /// The text of a tag of this very space.
    pub fn own_tag<'a>(&self, name: &'a str) -> Option<&'a str> {
        self.parse(name)
            .filter(|(kind, text)| *kind == Kind::Tag && !text.starts_with('@'))
            .map(|(_, text)| text)
    }

    /// Empty, or the namespace and a colon.
    pub fn namespace(&self) -> &str {
        &self.prefix[..self.namespace_len]
    }

    #[inline]
    pub fn is_root(&self) -> bool {
        self.prefix.len() == self.namespace_len
    }

    /// Whether one is a clone of the other.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.prefix, &other.prefix)
    }

    pub fn partitions(&self) -> &str {
        &self.prefix[self.namespace_len..]
    }

    #[inline]
    fn writer(&self) -> KeyWriter {
        let mut out = KeyWriter::new();
        if !self.prefix.is_empty() {
            out.literal(&self.prefix);
        }
        out
    }

    /// An entry's name, in a buffer that costs no allocation.
    #[inline]
    pub fn entry(&self, write: impl FnOnce(&mut KeyWriter)) -> KeyWriter {
        let mut out = self.writer();
        self.next_entry(&mut out, write);
        out
    }

    /// Replaces the name that [`Self::entry`] wrote.
    #[inline]
    pub fn next_entry(&self, out: &mut KeyWriter, write: impl FnOnce(&mut KeyWriter)) {
        out.text_mut().truncate(self.prefix.len());
        write(out);
        self.shorten(out, self.prefix.len());
    }

    pub fn key(&self, write: impl FnOnce(&mut KeyWriter)) -> Name {
        self.entry(write).as_str().into()
    }

    pub fn tag(&self, write: impl FnOnce(&mut KeyWriter)) -> Name {
        self.in_braces(TAG, write)
    }

    pub fn filter(&self, write: impl FnOnce(&mut KeyWriter)) -> Name {
        self.in_braces(FILTER, write)
    }

    fn in_braces(&self, marker: &str, write: impl FnOnce(&mut KeyWriter)) -> Name {
        let mut out = KeyWriter::new();
        out.text_mut().extend([self.namespace(), marker, self.partitions()]);
        let start = out.as_str().len();
        write(&mut out);
        self.shorten(&mut out, start);
        out.literal("}");
        out.as_str().into()
    }

    /// The version of an entry or a filter, which is in the same Cluster slot.
    pub fn version_of(&self, name: &str) -> Name {
        let mut out = KeyWriter::new();
        if name.ends_with('}') {
            out.text_mut().extend([name, FILTER_VERSION]);
        } else {
            out.text_mut().extend([self.namespace(), VERSION, name, "}"]);
        }
        out.as_str().into()
    }

    /// The entry or filter that a version belongs to. Any other name stands for itself.
    pub fn owner_of<'a>(&self, name: &'a str) -> &'a str {
        let own = name.get(self.namespace_len..).unwrap_or_default();
        let owner = match own.strip_prefix(VERSION) {
            Some(rest) => rest.strip_suffix('}'),
            None if own.starts_with(FILTER) => name.strip_suffix(FILTER_VERSION),
            None => None,
        };
        owner.unwrap_or(name)
    }

    /// The group that a record is a member of, or the version of.
    pub fn group_of(&self, name: &str) -> Group {
        let own = self.owner_of(name).get(self.namespace_len..).unwrap_or_default();
        self.as_group(name).unwrap_or_else(|| Group::from_name(own))
    }

    /// The groups that a template's keys or tags in this space can be in, whatever their values.
    pub fn list_groups(&self, kind: Kind, template: &Template) -> Vec<Group> {
        let [with_numbers, with_words] = ["0", "a"].map(|value| {
            let write = |out: &mut KeyWriter| out.literal(&template.render_sample(value));
            if kind == Kind::Tag { self.tag(write) } else { self.key(write) }
        });
        if template.has_one_group() {
            return vec![self.group_of(&with_numbers)];
        }
        Group::list_for_samples(
            &with_numbers[self.namespace_len..],
            &with_words[self.namespace_len..],
        )
    }

    /// The group, if this is the name of its version, or of that of one of its patterns.
    pub fn as_group(&self, name: &str) -> Option<Group> {
        let own = name.get(self.namespace_len..)?;
        let own = match own.strip_prefix(PATTERN) {
            Some(rest) => rest.split_once('}')?.0.get(self.namespace_len..)?,
            None => own,
        };
        Group::parse(own.strip_prefix(GROUP))
    }

    pub fn group_version(&self, group: Group) -> Name {
        self.group_record(group, "")
    }

    fn group_record(&self, group: Group, suffix: &str) -> Name {
        let (mut out, mut digits) = (KeyWriter::new(), itoa::Buffer::new());
        out.text_mut().extend([self.namespace(), GROUP, digits.format(group.number()), suffix]);
        out.as_str().into()
    }

    /// The record of the pending commits under a key, a tag or a version, in the same Cluster slot.
    pub fn get_marker_name(&self, name: &str) -> Name {
        let mut out = KeyWriter::new();
        if name.ends_with('}') {
            out.text_mut().extend([name, ":doubt"]);
        } else {
            out.text_mut().extend([self.namespace(), VERSION, name, "}:doubt"]);
        }
        out.as_str().into()
    }

    /// The record of the pending commits that may concern every member of the group.
    pub fn get_group_marker_name(&self, group: Group) -> Name {
        self.group_record(group, ":doubt")
    }

    /// The record of the pending commits under any one tag of the group.
    pub fn get_any_tag_marker_name(&self, group: Group) -> Name {
        self.group_record(group, ":some-doubt")
    }

    /// The set of the lock holders that the one with this number waits for.
    pub fn waits_of(&self, owner: u64) -> Name {
        format!("{}!waits:{owner}", self.namespace()).into()
    }

    /// The record whose lock says which process does a job.
    pub fn lead_of(&self, job: &str) -> Name {
        format!("{}!lead:{job}", self.namespace()).into()
    }

    /// The record of a counter in this space, and the set of the partitions that have one.
    pub fn counter(&self, name: &str) -> (Name, Name) {
        let (namespace, name) = (self.namespace(), KeyWriter::render(|out| name.write_part(out)));
        (
            format!("{namespace}!counts:{}{name}", self.partitions()).into(),
            format!("{namespace}!counted:{name}").into(),
        )
    }

    /// The tenants of its partitions, from the outside in, as they were given.
    pub fn tenants(&self) -> Vec<String> {
        let rendered = self
            .partitions()
            .split_terminator(':')
            .map(|partition| partition.trim_start_matches('@'));
        rendered.map(unescape).collect()
    }

    /// What a record of this namespace is called in `other`'s.
    pub fn translate(&self, name: &str, other: &Self) -> Name {
        let (own, namespace) = (&name[self.namespace_len..], other.namespace());
        match own.strip_prefix(VERSION).and_then(|entry| entry.get(self.namespace_len..)) {
            Some(entry) => [namespace, VERSION, namespace, entry].concat().into(),
            None => [namespace, own].concat().into(),
        }
    }

    pub fn tag_log(&self, number: usize) -> Name {
        format!("{}!log:{number}", self.namespace()).into()
    }

    /// A copy of `entry`, in the Cluster slot that `hash_tag` selects.
    pub fn copy(&self, entry: &str, hash_tag: &str) -> Name {
        let (namespace, key) = entry.split_at(self.namespace_len);
        format!("{namespace}!copy:{{{hash_tag}}}{key}").into()
    }

    /// Splits a name in this space, or in a partition of it, into its kind and the rest.
    pub fn parse<'a>(&self, name: &'a str) -> Option<(Kind, &'a str)> {
        let owner = self.owner_of(name);
        if owner.len() < name.len() {
            return Some((Kind::Version, self.parse(owner)?.1));
        }
        let name = name.strip_prefix(self.namespace())?;
        let inside = |marker| name.strip_prefix(marker)?.strip_suffix('}');
        let (kind, rest) = match (inside(TAG), inside(FILTER)) {
            (Some(tag), _) => (Kind::Tag, tag),
            (_, Some(filter)) => (Kind::Filter, filter),
            _ if name.starts_with('!') => return None,
            _ => (Kind::Entry, name),
        };
        Some((kind, rest.strip_prefix(self.partitions())?))
    }

    /// Like [`Self::parse`], without the names of inner partitions.
    pub fn rendered<'a>(&self, name: &'a str) -> Option<(Kind, &'a str)> {
        let (kind, mut rest) = self.parse(name)?;
        while rest.starts_with('@') {
            rest = rest.split_once(':')?.1;
        }
        Some((kind, rest))
    }

    #[inline]
    fn shorten(&self, out: &mut KeyWriter, start: usize) {
        if out.as_str().len() - start > MAX_KEY_LEN {
            replace_tail_by_hash(out.text_mut(), start);
        }
    }
}

#[cold]
fn replace_tail_by_hash(name: &mut String, start: usize) {
    let digest = digest(&name[start..]);
    let limit = start + MAX_KEY_LEN - DIGEST_LEN - 1;
    name.truncate((0..=limit).rfind(|&end| name.is_char_boundary(end)).unwrap_or(start));
    name.extend(["#", &digest]);
}

pub(super) fn is_shortened(rendered: &str) -> bool {
    rendered.len() > MAX_KEY_LEN - 4 && rendered.as_bytes()[rendered.len() - DIGEST_LEN - 1] == b'#'
}

/// The member set that shares a slot with the version of `tag`.
pub(crate) fn members_of(tag: &str) -> Name {
    tag.replacen(TAG, MEMBERS, 1).into()
}
