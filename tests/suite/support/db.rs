//! A database that counts its reads, and can be slow, held or down.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

/// No row has an id from here up.
pub const ABSENT: u64 = 1 << 40;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub id: u64,
    /// The last digit of the id.
    pub group: u64,
    /// How often it has been written.
    pub version: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Down;

pub type Answer = Result<Option<Row>, Down>;

pub trait Found {
    fn version(self) -> u32;
}

impl Found for Answer {
    #[track_caller]
    fn version(self) -> u32 {
        self.expect("the database is up").expect("the row exists").version
    }
}

#[derive(Clone, Default)]
pub struct Db(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    versions: HashMap<u64, u32>,
    queries: Vec<Vec<u64>>,
    running: usize,
    max_running: usize,
    latency: Duration,
    is_down: bool,
    hold: Option<(oneshot::Sender<()>, oneshot::Receiver<()>)>,
}

/// Stops one query after it has read its rows, until this is dropped.
pub struct Hold {
    reached: oneshot::Receiver<()>,
    _release: oneshot::Sender<()>,
}

impl Hold {
    pub async fn reached(&mut self) {
        (&mut self.reached).await.expect("the database outlives the test");
    }
}

impl Db {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub async fn read(&self, id: u64) -> Answer {
        Ok(self.read_many(&[id]).await?.remove(&id))
    }

    pub async fn read_many(&self, ids: &[u64]) -> Result<HashMap<u64, Row>, Down> {
        let (rows, latency, hold) = {
            let mut state = self.state();
            state.queries.push(ids.to_vec());
            state.running += 1;
            state.max_running = state.max_running.max(state.running);
            let row = |&id: &u64| {
                (
                    id,
                    Row {
                        id,
                        group: id % 10,
                        version: state.versions.get(&id).copied().unwrap_or(0),
                    },
                )
            };
            let rows = ids.iter().filter(|id| **id < ABSENT).map(row).collect();
            (if state.is_down { Err(Down) } else { Ok(rows) }, state.latency, state.hold.take())
        };
        if let Some((reached, release)) = hold {
            _ = reached.send(());
            _ = release.await;
        }
        if !latency.is_zero() {
            tokio::time::sleep(latency).await;
        }
        self.state().running -= 1;
        rows
    }

    pub fn write(&self, id: u64) {
        *self.state().versions.entry(id).or_default() += 1;
    }

    pub fn hold_next(&self) -> Hold {
        let ((reach, reached), (_release, released)) = (oneshot::channel(), oneshot::channel());
        self.state().hold = Some((reach, released));
        Hold { reached, _release }
    }

    pub fn set_latency(&self, latency: Duration) {
        self.state().latency = latency;
    }

    pub fn set_down(&self, is_down: bool) {
        self.state().is_down = is_down;
    }

    pub fn loads(&self) -> usize {
        self.state().queries.len()
    }

    /// The ids of each query so far.
    pub fn queries(&self) -> Vec<Vec<u64>> {
        self.state().queries.clone()
    }

    pub fn get_max_concurrency(&self) -> usize {
        self.state().max_running
    }
}
