//! The store of a cache that is switched off, or whose settings cannot be used.

use std::sync::Arc;

use futures_util::future::{BoxFuture, ready};

use super::contract::{Cursor, Health, Listener, Page, Properties, SharedStore, Store};
use super::op::{Job, Unavailable};
use super::replies::{Replies, ReplyFuture};

pub(crate) struct Off {
    pub cause: String,
}

impl Store for Off {
    fn attach(&self, _: Arc<dyn Listener>) {}

    fn send(&self, jobs: Vec<Job>) -> ReplyFuture {
        Replies::Own(vec![Err(Unavailable); jobs.len()]).into()
    }

    fn scan(&self, _: &str, _: Cursor) -> BoxFuture<'static, Result<Page, Unavailable>> {
        Box::pin(ready(Err(Unavailable)))
    }

    fn properties(&self) -> Properties {
        Properties { name: "Off", is_enabled: false, ..Properties::SERVER }
    }

    fn reopen(&self) -> SharedStore {
        Arc::new(Self { cause: self.cause.clone() })
    }

    fn health(&self) -> Health {
        Health {
            some_down: true,
            all_down: true,
            changes: 0,
            lacks_pub_sub: true,
            last_error: Some(self.cause.clone()),
        }
    }
}
