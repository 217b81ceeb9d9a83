//! One running copy of the shop, and just enough of an HTTP client.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use test_servers::wait_until;

/// It only matters once something has gone wrong.
pub const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Shop {
    child: Child,
    log: Receiver<String>,
    address: String,
}

impl Shop {
    pub fn start(database_url: &str, cache_url: &str, cache_timeout: Duration) -> Self {
        let mut child = Command::new(env!("CARGO_BIN_EXE_shop"))
            .env("CACHE_URL", cache_url)
            .env("CACHE_NAMESPACE", "shop")
            .env("SHOP_CACHE_TIMEOUT_MS", cache_timeout.as_millis().to_string())
            .env("DATABASE_URL", database_url)
            .env("SHOP_ADDRESS", "127.0.0.1:0")
            .env_remove("RUST_LOG")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (sender, log) = mpsc::channel();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        let mut shop = Self { child, log, address: String::new() };
        shop.address = shop.wait_for_log("listening on http://");
        shop
    }

    /// Returns the rest of the next line that contains `text`.
    pub fn wait_for_log(&self, text: &str) -> String {
        loop {
            let line = self.log.recv_timeout(TIMEOUT);
            let line = line.unwrap_or_else(|error| panic!("no {text:?} in the log: {error}"));
            println!("{line}");
            if let Some((_, rest)) = line.split_once(text) {
                return rest.to_owned();
            }
        }
    }

    /// Returns the status and the body.
    pub fn request(&self, method: &str, path: &str, body: Option<Value>) -> (u16, String) {
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        // With HTTP/1.0 the reply is never chunked, and ends with the connection.
        let request = format!(
            "{method} {path} HTTP/1.0\r\ncontent-type: application/json\r\n\
             content-length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(request.as_bytes()).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
    }

    #[track_caller]
    pub fn succeed(&self, method: &str, path: &str, body: Option<Value>) -> Value {
        let (status, body) = self.request(method, path, body);
        assert!((200..300).contains(&status), "{method} {path}: {status} {body}");
        serde_json::from_str(&body).unwrap()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.succeed("GET", path, None)
    }

    pub fn metrics(&self) -> String {
        let (status, body) = self.request("GET", "/metrics", None);
        assert_eq!(status, 200);
        body
    }

    #[track_caller]
    pub fn counter(&self, name: &str, template: &str) -> u64 {
        let (metrics, series) = (self.metrics(), format!("{name}{{template=\"{template}\"}} "));
        let value = metrics.lines().find_map(|line| line.strip_prefix(&series));
        value.unwrap_or_else(|| panic!("no {series}in:\n{metrics}")).parse().unwrap()
    }

    pub fn terminate(&self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
    }

    pub fn exit_status(&mut self) -> ExitStatus {
        wait_until("the shop exits", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }
}

impl Drop for Shop {
    fn drop(&mut self) {
        // This may run during a panic, so it must not panic itself.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
