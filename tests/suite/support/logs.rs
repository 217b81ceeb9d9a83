//! The log of the whole test binary. The cache also logs from a thread of its own.

use std::io::{self, Write};
use std::sync::{Arc, LazyLock, Mutex};

#[derive(Clone, Default)]
pub struct Buffer(Arc<Mutex<Vec<u8>>>);

static ALL: LazyLock<Buffer> = LazyLock::new(|| {
    let buffer = Buffer::default();
    let writer = buffer.clone();
    tracing_subscriber::fmt()
        .with_ansi(false)
        .without_time()
        .with_writer(move || writer.clone())
        .init();
    buffer
});

pub fn start() {
    LazyLock::force(&ALL);
}

/// Pass something that only this test logs, such as a port or a function's name.
pub fn lines_with(text: &str) -> Vec<String> {
    ALL.lines_with(text)
}

impl Buffer {
    pub fn lines_with(&self, text: &str) -> Vec<String> {
        let bytes = self.0.lock().unwrap();
        String::from_utf8_lossy(&bytes)
            .lines()
            .filter(|line| line.contains(text))
            .map(String::from)
            .collect()
    }
}

impl Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
