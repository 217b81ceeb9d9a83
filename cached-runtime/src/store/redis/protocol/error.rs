//! What went wrong with a server, in words of our own: the server's may quote a key or a password.

use std::borrow::Cow;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The same message is logged at most once in this time.
const QUIET: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RedisError {
    cause: Cow<'static, str>,
    pub severity: Severity,
}

/// From the mildest. All from `Broken` on make the server count as down.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Severity {
    /// It takes nothing new, and still takes deletes.
    Full,
    /// One command failed.
    Refusal,
    /// The connection is of no more use.
    Broken,
    /// The server keeps callers waiting, so it is left alone for a while.
    Slow,
    /// Somebody has to change a setting.
    Setting,
    /// The same, unless new credentials help.
    Login,
}

const NO_CLUSTER: &str = "it is not a Cluster: drop `+cluster` from the URL";

/// By a word in the server's message, since some servers wrap the errors of scripts in `ERR`.
const KNOWN: [(&str, &str, Severity); 17] = [
    ("WRONGPASS", "it refused the user name or the password", Severity::Login),
    ("NOAUTH", "it needs a password, and none was given, or it has expired", Severity::Login),
    ("invalid password", "it refused the password", Severity::Login),
    (
        "SELECT is not allowed",
        "it is a Cluster, and has only database 0: use a namespace",
        Severity::Setting,
    ),
    (
        "CROSSSLOT",
        "it refused a command across slots: it has just been sharded, or its hashing policy is not the standard one",
        Severity::Broken,
    ),
    ("NOREPLICAS", "it refuses writes because too few replicas are connected", Severity::Broken),
    ("without any password", "a password was given, and the server has none", Severity::Setting),
    ("DB index", "it has no database of that number", Severity::Setting),
    ("cluster support disabled", NO_CLUSTER, Severity::Setting),
    ("No such master", "the Sentinel knows no service of that name", Severity::Setting),
    ("max number of clients", "it has reached `maxclients`", Severity::Broken),
    ("NOPROTO", "it lacks RESP3: Redis 6.2 or Valkey is needed", Severity::Setting),
    ("READONLY", "it is a read-only replica", Severity::Broken),
    ("LOADING", "it is loading its data", Severity::Broken),
    (
        "OOM ",
        "it is full and evicts nothing: set a `maxmemory-policy` such as allkeys-lru",
        Severity::Full,
    ),
    ("MISCONF", "it refuses writes because it cannot save to disk", Severity::Broken),
    ("CLUSTERDOWN", "the Cluster is down, or a slot has no shard", Severity::Refusal),
];

/// The only names that are repeated from a server's message.
const COMMANDS: [&str; 30] = [
    "asking",
    "cluster",
    "eval",
    "evalsha",
    "get",
    "getbit",
    "getrange",
    "hello",
    "info",
    "mget",
    "pexpire",
    "pttl",
    "publish",
    "rename",
    "scan",
    "select",
    "sentinel",
    "set",
    "setbit",
    "setrange",
    "strlen",
    "subscribe",
    "time",
    "unlink",
    "zadd",
    "zcount",
    "zpopmin",
    "zrangebyscore",
    "zremrangebyrank",
    "auth",
];

impl RedisError {
    pub const TIMED_OUT: Self =
        Self { cause: Cow::Borrowed("it did not answer in time"), severity: Severity::Slow };
    pub const CLOSED: Self =
        Self { cause: Cow::Borrowed("the connection was closed"), severity: Severity::Broken };

    pub const FOREIGN: Self = Self {
        cause: Cow::Borrowed("its answer is not that of Redis or Valkey"),
        severity: Severity::Broken,
    };

    pub const NO_CLUSTER: Self =
        Self { cause: Cow::Borrowed(NO_CLUSTER), severity: Severity::Setting };
    pub const REPLACED: Self = Self {
        cause: Cow::Borrowed("its address may lead to another server now"),
        severity: Severity::Broken,
    };

    pub fn new(cause: impl Into<Cow<'static, str>>, severity: Severity) -> Self {
        Self { cause: cause.into(), severity }
    }

    /// The same, as the answer to a delete.
    pub fn of_delete(self) -> Self {
        if self.is_outage() {
            return self;
        }
        Self::new(format!("it refused a delete: {}", self.cause), Severity::Broken)
    }

    /// The same, as the reason not to use a server.
    pub fn of_probe(self) -> Self {
        Self { severity: if self.is_outage() { self.severity } else { Severity::Broken }, ..self }
    }

    pub fn is_outage(&self) -> bool {
        self.severity >= Severity::Broken
    }

    pub fn note_in(self, worst: &mut Option<Self>) {
        if worst.as_ref().is_none_or(|worst| worst.severity < self.severity) {
            *worst = Some(self);
        }
    }

    pub fn in_message(code: &str, message: &str) -> Self {
        let is_denial = code == "NOPERM"
            || message.contains("no permissions")
            || message.contains("user executing the script");
        let is_unknown =
            message.contains("unknown command") || message.contains("Unknown Redis command");
        let quoted = message
            .split(['\'', '`'])
            .nth(1)
            .and_then(|name| name.split('|').next())
            .unwrap_or_default();
        let command = COMMANDS
            .iter()
            .find(|name| name.eq_ignore_ascii_case(quoted))
            .filter(|_| message.contains("command"));
        let cause = match (command.map(|name| name.to_uppercase()), is_denial, is_unknown) {
            (Some(name), true, _) => format!("the user is denied the command {name} (NOPERM)"),
            (None, true, _) if message.contains("key") => {
                "the user is denied the cache's keys (NOPERM)".to_owned()
            }
            (None, true, _) => {
                "the user is denied a command that the cache's scripts run (NOPERM)".to_owned()
            }
            (Some(name), _, true) if name == "SENTINEL" => {
                "it is not a Sentinel: drop `+sentinel` from the URL".to_owned()
            }
            (name, _, true) => format!(
                "it lacks the command {}: Redis 6.2 or Valkey is needed",
                name.as_deref().unwrap_or("of a script")
            ),
            _ => {
                let known =
                    KNOWN.iter().find(|(word, ..)| word.trim() == code || message.contains(word));
                return known.map_or_else(
                    || Self::new(format!("it answered with the error {code}"), Severity::Refusal),
                    |(_, cause, severity)| Self::new(*cause, *severity),
                );
            }
        };
        Self::new(cause, Severity::Setting)
    }
}

impl From<std::io::Error> for RedisError {
    fn from(error: std::io::Error) -> Self {
        Self::new(format!("cannot connect: {error}"), Severity::Broken)
    }
}

#[derive(Default)]
pub(crate) struct Log(Mutex<Logged>);

#[derive(Default)]
struct Logged {
    times: HashMap<String, Instant>,
    last_error: Option<String>,
}

impl Log {
    pub fn redis_error(&self, server: &impl std::fmt::Display, redis_error: &RedisError) {
        let message = format!("cache server {server}: {}", redis_error.cause);
        self.0.lock().last_error = Some(message.clone());
        match redis_error.severity {
            _ if !self.is_due(&message) => {}
            Severity::Full => tracing::warn!("{message}; new values are not stored"),
            Severity::Refusal => tracing::warn!("{message}; those calls go to their bodies"),
            Severity::Broken | Severity::Slow => {
                tracing::warn!("{message}; calls go to their bodies, and invalidations wait")
            }
            Severity::Setting | Severity::Login => {
                tracing::error!("{message}; calls go to their bodies, and invalidations wait")
            }
        }
    }

    pub fn warning(&self, message: String) {
        if self.is_due(&message) {
            tracing::warn!("{message}");
        }
    }

    pub fn recovery(&self, server: &impl std::fmt::Display) {
        let message = format!("cache server {server} answers again");
        if self.is_due(&message) {
            tracing::info!("{message}");
        }
    }

    pub fn last_error(&self) -> Option<String> {
        self.0.lock().last_error.clone()
    }

    fn is_due(&self, message: &str) -> bool {
        let times = &mut self.0.lock().times;
        times.retain(|_, time| time.elapsed() < QUIET);
        !times.contains_key(message) && times.insert(message.to_owned(), Instant::now()).is_none()
    }
}
