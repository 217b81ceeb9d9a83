//! One server process.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use redis::{
    Client, Connection, ConnectionAddr, FromRedisValue, IntoConnectionInfo, RedisConnectionInfo,
    RedisResult,
};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::TempDir;

use crate::port::Port;
use crate::wait::TIMEOUT;
use crate::{Certificates, binary, wait_until};

// A user of our own keeps working whatever a test does to the default one.
const ADMIN: &str = "test-servers-admin";
const CONFIG_FILE: &str = "server.conf";
const LOG_FILE: &str = "server.log";
const START_ATTEMPTS: usize = 20;

/// How to start a server.
#[derive(Clone, Default)]
pub(crate) struct Options {
    /// Lines for the configuration file. They override the defaults.
    pub(crate) config: String,
    pub(crate) args: Vec<String>,
    pub(crate) certificates: Option<Certificates>,
}

/// A server on its own loopback port, Unix socket and temporary directory, killed on drop.
///
/// Methods that talk to it open a new connection over the Unix socket and authenticate as a
/// separate ACL user. Those connections and commands show in the server's statistics.
pub struct Server {
    child: Option<Child>,
    frozen: AtomicBool,
    options: Options,
    port: Port,
    dir: TempDir,
}

impl Server {
    /// Starts a standalone server that persists nothing unless told to `SAVE`.
    pub fn start() -> Self {
        Self::with_args(&[])
    }

    /// Starts a server with more arguments, such as `["--requirepass", "secret"]`.
    ///
    /// Declare ACL users with `--user`: the server refuses `--aclfile` beside the admin user.
    pub fn with_args(args: &[&str]) -> Self {
        Self::launch(Options {
            args: args.iter().map(ToString::to_string).collect(),
            ..Options::default()
        })
    }

    /// Starts a server whose port speaks only TLS. See [`certificates`](Self::certificates).
    pub fn with_tls(require_client_certificate: bool) -> Self {
        let required = if require_client_certificate { "yes" } else { "no" };
        Self::launch(Options {
            config: format!("tls-auth-clients {required}"),
            certificates: Some(Certificates::generate()),
            ..Options::default()
        })
    }

    pub(crate) fn launch(options: Options) -> Self {
        let mut attempts = 0;
        loop {
            let mut server = Self {
                child: None,
                frozen: AtomicBool::new(false),
                options: options.clone(),
                port: Port::reserve(),
                dir: TempDir::with_prefix("server-").expect("create a temporary directory"),
            };
            server.write_config();
            attempts += 1;
            match server.spawn() {
                Ok(()) => return server,
                Err(log) if log.contains(" in use") && attempts < START_ATTEMPTS => {}
                Err(log) => panic!("the server did not start:\n{log}"),
            }
        }
    }

    fn write_config(&self) {
        let port = self.port();
        let listen = match &self.options.certificates {
            None => format!("port {port}"),
            Some(certificates) => format!(
                "port 0\ntls-port {port}\ntls-auth-clients no\ntls-replication yes\n\
                 tls-cluster yes\n{}",
                certificates.install(self.dir.path())
            ),
        };
        if binary::is_kvrocks() {
            let (socket, dir) = (self.socket_path(), self.dir.path());
            let config = format!(
                "bind 127.0.0.1\n{listen}\nunixsocket {socket:?}\ndir {dir:?}\nlog-dir stdout\nworkers 2\n"
            );
            return fs::write(dir.join(CONFIG_FILE), config).expect("write the configuration");
        }
        let config = format!(
            "bind 127.0.0.1\n{listen}\nunixsocket \"{socket}\"\n\
             user {ADMIN} on >{ADMIN} ~* &* +@all\n\
             save \"\"\nappendonly no\nrdb-del-sync-files yes\n\
             repl-diskless-sync yes\nrepl-diskless-sync-delay 0\n{extra}\n",
            socket = self.socket_path().display(),
            extra = self.options.config,
        );
        fs::write(self.dir.path().join(CONFIG_FILE), config).expect("write the configuration");
    }

    /// Fails with the server's log if it exits instead of answering.
    fn spawn(&mut self) -> Result<(), String> {
        let binary = binary::locate();
        let log_path = self.dir.path().join(LOG_FILE);
        let log = File::create(&log_path).expect("create the log");
        let child = Command::new(&binary)
            .args(binary::is_kvrocks().then_some("-c"))
            .arg(self.dir.path().join(CONFIG_FILE))
            .args(&self.options.args)
            .current_dir(self.dir.path())
            .env("LC_ALL", "C")
            .stdin(Stdio::null())
            .stdout(log.try_clone().expect("share the log"))
            .stderr(log)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {binary:?}: {error}"));
        self.child = Some(child);

        // Only our child can answer on a socket in our directory, and it answers only once it
        // has bound all its ports.
        let mut exited = false;
        wait_until("the server answers", || {
            let child = self.child.as_mut().expect("just spawned");
            exited = child.try_wait().expect("poll the server").is_some();
            exited || self.try_command::<()>(&["PING"]).is_ok()
        });
        if exited {
            self.child = None;
            return Err(fs::read_to_string(log_path).expect("read the log"));
        }
        Ok(())
    }

    /// `redis://127.0.0.1:port`, or `rediss://` with TLS. It carries no credentials.
    pub fn url(&self) -> String {
        format!("{}://{}", self.scheme(), self.address())
    }

    pub(crate) fn scheme(&self) -> &'static str {
        if self.options.certificates.is_some() { "rediss" } else { "redis" }
    }

    pub(crate) fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port())
    }

    /// The TCP port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// The Unix socket, which never uses TLS.
    pub fn socket_path(&self) -> PathBuf {
        self.dir.path().join("server.sock")
    }

    /// What a client needs for TLS. Panics if the server was started without it.
    #[track_caller]
    pub fn certificates(&self) -> &Certificates {
        self.options.certificates.as_ref().expect("this server was started without TLS")
    }

    /// A new connection with every permission. Its reads time out after 30 seconds.
    #[track_caller]
    pub fn connection(&self) -> Connection {
        self.try_connection().expect("connect to the server")
    }

    fn try_connection(&self) -> RedisResult<Connection> {
        // The handshake has no timeout, so it would hang.
        assert!(!self.frozen.load(Ordering::SeqCst), "the server is frozen");
        let mut settings = RedisConnectionInfo::default().set_skip_set_lib_name();
        if !binary::is_kvrocks() {
            settings = settings.set_username(ADMIN).set_password(ADMIN);
        }
        let info = ConnectionAddr::Unix(self.socket_path())
            .into_connection_info()?
            .set_redis_settings(settings);
        let connection = Client::open(info)?.get_connection()?;
        connection.set_read_timeout(Some(TIMEOUT))?;
        Ok(connection)
    }

    /// Runs one command with every permission. Panics on an error reply.
    #[track_caller]
    pub fn command<T: FromRedisValue>(&self, words: &[&str]) -> T {
        match self.try_command(words) {
            Ok(reply) => reply,
            Err(error) => panic!("{words:?} failed on {}: {error}", self.address()),
        }
    }

    pub(crate) fn try_command<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        redis::Cmd::new().arg(words).query(&mut self.try_connection()?)
    }

    /// One field of `INFO`, such as `role`. Panics if there is no such field.
    #[track_caller]
    pub fn info(&self, field: &str) -> String {
        let info: String = self.command(&["INFO", "ALL"]);
        match info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')) {
            Some(value) => value.to_owned(),
            None => panic!("INFO has no field {field:?}"),
        }
    }

    /// How often `command` has run, including its subcommands and calls from scripts.
    #[track_caller]
    pub fn calls(&self, command: &str) -> u64 {
        let prefix = format!("cmdstat_{}", command.to_lowercase());
        self.command::<String>(&["INFO", "COMMANDSTATS"])
            .lines()
            .filter_map(|line| line.strip_prefix(&prefix))
            .filter(|rest| rest.starts_with([':', '|']))
            .filter_map(|rest| rest.split_once(":calls=")?.1.split(',').next())
            .map(|calls| calls.parse::<u64>().expect("a count of calls"))
            .sum()
    }

    /// The keys of database 0, sorted. Bytes that are not UTF-8 become U+FFFD.
    #[track_caller]
    pub fn keys(&self) -> Vec<String> {
        let mut keys = Vec::new();
        let mut cursor = "0".to_owned();
        loop {
            let (next, page): (String, Vec<Vec<u8>>) =
                self.command(&["SCAN", &cursor, "COUNT", "10000"]);
            keys.extend(page);
            if next == "0" {
                break;
            }
            cursor = next;
        }
        // SCAN may return a key twice.
        keys.sort_unstable();
        keys.dedup();
        keys.iter().map(|key| String::from_utf8_lossy(key).into_owned()).collect()
    }

    /// Kills the process, as a crash would. The port stays reserved for a restart.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            // This runs on drop, possibly during a panic, so it must not panic itself.
            let _ = child.kill();
            let _ = child.wait();
        }
        *self.frozen.get_mut() = false;
    }

    /// Kills the process if it runs, and starts it again on the same port and directory. It comes
    /// back with the data of the last `SAVE`, or empty.
    pub fn restart(&mut self) {
        self.kill();
        if let Err(log) = self.spawn() {
            panic!("the server did not restart:\n{log}");
        }
    }

    /// Stops the process: connections stay open and new ones are accepted, but nothing answers.
    /// Methods that talk to the server panic until [`thaw`](Self::thaw).
    pub fn freeze(&self) {
        self.frozen.store(true, Ordering::SeqCst);
        kill_process(self.pid(), Signal::STOP).expect("stop the server");
        // Signals arrive asynchronously: without this, one more command could get an answer.
        let stopped = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        rustix::io::retry_on_intr(|| waitid(WaitId::Pid(self.pid()), stopped))
            .expect("wait for the server to stop");
    }

    /// Resumes a frozen server, which then runs the commands it was sent meanwhile.
    pub fn thaw(&self) {
        kill_process(self.pid(), Signal::CONT).expect("resume the server");
        self.frozen.store(false, Ordering::SeqCst);
    }

    pub(crate) fn is_responsive(&self) -> bool {
        self.child.is_some() && !self.frozen.load(Ordering::SeqCst)
    }

    fn pid(&self) -> Pid {
        Pid::from_child(self.child.as_ref().expect("the server was killed"))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
