//! What `cachectl` needs of a cache, beyond its public methods.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;

use crate::cache::Cache;
use crate::clock::Tick;
use crate::entry::is_entry;
use crate::error::Error;
use crate::key::{Kind, Name, Template};
use crate::random;
use crate::store::hash::{HashOp, SCAN_BOUNDARY};
use crate::store::{Answer, CHUNK, Cursor, Listener, Op, SharedStore, SlotSet};

/// A cache and its partition, as an operator sees them.
pub struct Console(pub Cache);

/// A scan of the store that is under way.
pub struct Scan {
    cache: Cache,
    prefix: String,
    cursor: Option<Cursor>,
}

/// Some of the names in the store.
pub struct Page {
    /// In full.
    pub names: Vec<String>,
    /// Whether slots have moved, so that the scan begins again with the next page.
    pub starts_over: bool,
}

/// A key or a tag.
pub struct Named {
    /// Whether it is a tag.
    pub is_tag: bool,
    /// Those of its partitions, from the outside in.
    pub tenants: Vec<String>,
    /// As it was rendered.
    pub text: String,
}

/// What a listener learns.
pub enum News {
    /// The full name of a record that has ended. The empty one stands for a clear.
    Changed(String),
    /// Whether messages arrive from now on.
    Hearing(bool),
}

/// Listens for as long as it is kept.
pub struct Subscription {
    /// Some are dropped if they are not taken, which is told as a gap in the hearing.
    pub news: mpsc::Receiver<News>,
    _store: SharedStore,
}

struct Forwarder {
    news: mpsc::Sender<News>,
    is_hearing: parking_lot::Mutex<bool>,
}

impl Console {
    /// With its colon, or empty.
    pub fn namespace(&self) -> &str {
        self.0.0.space.namespace()
    }

    /// Whether it has a server, which other processes can share.
    pub fn has_server(&self) -> bool {
        self.0.0.engine.store.address().is_some()
    }

    /// Whether the user is denied the channels, or the server's messages cannot be used.
    pub fn lacks_messages(&self) -> bool {
        self.0.0.engine.store.health().lacks_pub_sub
    }

    /// The text of `INFO` from each primary that answers.
    pub async fn info(&self) -> Vec<String> {
        self.0.0.engine.store.info().await
    }

    /// The value of a setting on each primary that tells.
    pub async fn setting(&self, name: &'static str) -> Vec<String> {
        self.0.0.engine.store.setting(name).await
    }

    /// Whether the user may run the commands of counters, as tried on a record of its own.
    pub async fn can_count(&self) -> bool {
        let record = self.0.0.space.counter(&format!("probe-{}", random::nonce())).0;
        let probe = HashOp::default()
            .increment(b"a", 1)
            .set(b"b", b"1")
            .delete(b"a")
            .read(b"b")
            .scan(SCAN_BOUNDARY)
            .build();
        let is_granted = self.0.ask(&record, probe).await.is_ok();
        _ = self.0.ask(&record, Op::Discard).await;
        is_granted
    }

    /// Of the names that begin with `prefix`.
    pub fn scan(&self, prefix: &str) -> Scan {
        Scan { cache: self.0.clone(), prefix: prefix.to_owned(), cursor: Some(Cursor::default()) }
    }

    /// What a name stands for, if it is a key or a tag of this partition or of one inside it.
    pub fn parse(&self, name: &str) -> Option<Named> {
        let (root, (kind, text)) = (&self.0.0.engine.root, self.0.0.space.rendered(name)?);
        let whole = root.parse(name)?.1;
        let mut tenants = root.with_partitions(&whole[..whole.len() - text.len()]).tenants();
        // The partitions of the library's own: a process's, and that for `shared` values.
        let mut rendered = whole.split(':');
        tenants
            .retain(|_| rendered.next().is_some_and(|own| !own.starts_with("@!") && own != "@*"));
        let named = Named { is_tag: kind == Kind::Tag, tenants, text: text.to_owned() };
        matches!(kind, Kind::Entry | Kind::Tag).then_some(named)
    }

    /// Whether a clear of the template reaches this rendered key.
    pub fn covers(template: &Template, text: &str) -> bool {
        template.covers(text)
    }

    /// What stands before the keys of this partition.
    pub fn partitions(&self) -> &str {
        self.0.0.space.partitions()
    }

    /// For each name, its size if it is an entry. It moves no value.
    ///
    /// # Errors
    /// If the store does not answer.
    pub async fn entry_sizes(&self, names: &[String]) -> Result<Vec<Option<usize>>, Error> {
        let mut sizes = Vec::with_capacity(names.len());
        for names in names.chunks(CHUNK) {
            let jobs = names
                .iter()
                .flat_map(|name| [Op::Peek, Op::Measure].map(|op| (Name::from(name), op)));
            for replies in self.0.0.engine.store.send(jobs.collect()).await.as_chunks().0 {
                let [Ok(Answer::Record(head, _)), Ok(Answer::Size(size))] = replies else {
                    return Err(self.0.unavailable());
                };
                sizes.push(is_entry(head).then_some(*size));
            }
        }
        Ok(sizes)
    }

    /// Listens to the invalidations of the whole namespace.
    pub fn subscribe(&self) -> Subscription {
        let (store, (sender, news)) = (self.0.0.engine.store.reopen(), mpsc::channel(100_000));
        store.attach(Arc::new(Forwarder { news: sender, is_hearing: false.into() }));
        store.listen();
        Subscription { news, _store: store }
    }
}

impl Scan {
    /// `None` at the end.
    ///
    /// # Errors
    /// If the store does not answer.
    pub async fn next(&mut self) -> Result<Option<Page>, Error> {
        let Some(cursor) = self.cursor else { return Ok(None) };
        let page = self.cache.0.engine.store.scan(&self.prefix, cursor).await;
        let names;
        (names, self.cursor) = page.map_err(|_| self.cache.unavailable())?;
        let starts_over = self.cursor.is_some_and(|next| next.layout.is_none());
        Ok(Some(Page { names: names.into_iter().map(String::from).collect(), starts_over }))
    }
}

impl Listener for Forwarder {
    fn changed(&self, name: &str) {
        if self.news.try_send(News::Changed(name.to_owned())).is_err() {
            self.heard(None);
        }
    }

    fn unlocked(&self, _: &str) {}

    fn heard(&self, until: Option<Tick>) {
        let (mut was_hearing, is_hearing) = (self.is_hearing.lock(), until.is_some());
        if std::mem::replace(&mut *was_hearing, is_hearing) != is_hearing {
            _ = self.news.try_send(News::Hearing(is_hearing));
        }
    }

    fn failed_over(&self, _: Duration, _: SlotSet) {}
}
