//! What the experiments share.

use std::io::{IsTerminal, stderr};
use std::time::Duration;

use cached_runtime::Cache;

/// With the default deadlines, a stall of a busy machine would be measured as an outage.
pub fn connect(url: &str) -> Cache {
    let timeout = Duration::from_secs(10);
    let builder = Cache::builder().url(url).namespace("experiment");
    builder.timeout(timeout).connect_timeout(timeout).build().expect("a usable URL")
}

/// A bar on a terminal, and a line for each quarter elsewhere. Both go to stderr.
pub struct Progress {
    label: String,
    total: u64,
    shown: Option<u64>,
}

impl Progress {
    pub fn new(label: impl Into<String>, total: u64) -> Self {
        Self { label: label.into(), total, shown: None }
    }

    pub fn show(&mut self, done: u64) {
        let is_terminal = stderr().is_terminal();
        let steps = if is_terminal { 40 } else { 4 };
        let step = done.min(self.total) * steps / self.total;
        if self.shown.replace(step) == Some(step) {
            return;
        }
        if is_terminal {
            eprint!("\r{} [{:<40}]", self.label, "#".repeat(step as usize));
        } else {
            eprintln!("{}: {}%", self.label, step * 100 / steps);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if stderr().is_terminal() {
            eprint!("\r\x1b[K");
        }
    }
}
