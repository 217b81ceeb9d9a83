//! A cache URL. No error repeats a part of it that could be a password.

use std::fmt;
use std::net::Ipv6Addr;

use percent_encoding::percent_decode_str;

use super::command::Command;
use crate::error::Error;
use crate::store::contract::ServerSettings;

const SCHEMES: &str = "use redis://, rediss://, valkey://, valkeys://, unix://, redis+cluster://, redis+sentinel://, memory:// or off";

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Address {
    Tcp(String, u16),
    Unix(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Deployment {
    /// One address, whatever turns out to be behind it.
    Standalone,
    Cluster,
    Sentinel {
        service: String,
    },
}

#[derive(Clone, Default, PartialEq)]
#[cfg_attr(test, derive(Debug))]
pub(crate) struct Login {
    pub username: Option<String>,
    pub password: Option<String>,
    pub database: i64,
}

impl Login {
    /// A user without a password still has to log in, and any word will do.
    pub fn command(&self) -> Option<Command> {
        let (mut auth, secret) =
            (Command::from_words(&["AUTH"]), self.password.as_ref().or(self.username.as_ref())?);
        auth.args(&self.username).arg(secret);
        Some(auth)
    }
}

#[derive(Clone)]
pub(crate) struct Location {
    pub deployment: Deployment,
    pub seeds: Vec<Address>,
    pub uses_tls: bool,
    pub server_name: Option<String>,
    pub fingerprints: Option<String>,
    pub login: Login,
    pub sentinel_login: Login,
}

impl Location {
    pub fn parse(url: &str, connection: &ServerSettings) -> Result<Self, Error> {
        let (scheme, rest) =
            url.split_once("://").ok_or_else(|| invalid(format!("has no scheme: {SCHEMES}")))?;
        let (form, uses_tls) = form_of(scheme)?;
        // From the right, so that a password may hold any character but `%` as it is.
        let (user, rest) =
            rest.rsplit_once('@').filter(|_| !rest.starts_with('/')).unwrap_or(("", rest));
        if user.split_once('?').is_some_and(|(_, query)| query.contains('=')) {
            return Err(invalid(
                "has a `?` and a `=` before an `@`: in a password, write `%3F` for `?` and `%40` for `@`",
            ));
        }
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let mut path = path.split('/').map(str::trim).filter(|piece| !piece.is_empty());

        let (deployment, seeds) = match form {
            "unix" if cfg!(unix) && rest.starts_with('/') => {
                (Deployment::Standalone, vec![Address::Unix(decode(rest)?)])
            }
            "unix" => {
                return Err(invalid(
                    "names no socket: write unix:///path/to/socket, on a Unix system",
                ));
            }
            "cluster" => (Deployment::Cluster, addresses(hosts, 6379)?),
            "sentinel" => {
                let service = path.next().ok_or_else(|| {
                    invalid("names no service: write redis+sentinel://host:port/service")
                })?;
                (Deployment::Sentinel { service: decode(service)? }, addresses(hosts, 26379)?)
            }
            _ => (Deployment::Standalone, addresses(hosts, 6379)?),
        };
        let mut location = Self {
            deployment,
            seeds,
            uses_tls,
            server_name: None,
            fingerprints: None,
            login: login(user, connection)?,
            sentinel_login: Login::default(),
        };
        if form != "unix" {
            location.login.database = database(&path.collect::<Vec<_>>().join("/"))?;
        }
        location.apply(query)?;
        location.login.username = connection.username.clone().or(location.login.username);
        location.login.password = connection.password.clone().or(location.login.password);
        location.server_name = connection.server_name.clone().or(location.server_name);
        location.fingerprints = connection.fingerprints.clone().or(location.fingerprints);
        location.check(connection)?;
        Ok(location)
    }

    fn apply(&mut self, query: &str) -> Result<(), Error> {
        for pair in query.split('&').filter(|pair| !pair.trim().is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or(("", pair));
            let value = decode(value)?;
            match name.trim().to_ascii_lowercase().as_str() {
                "db" => self.login.database = database(&value)?,
                "user" | "username" => self.login.username = Some(value),
                "pass" | "password" => self.login.password = Some(value),
                "sentinel_username" => self.sentinel_login.username = Some(value),
                "sentinel_password" => self.sentinel_login.password = Some(value),
                "tls_server_name" => self.server_name = Some(value),
                "tls_fingerprint" => self.fingerprints = Some(value),
                // The `redis` crate's URLs have it. Each of our connections picks its own.
                "protocol" => {}
                // It could be the end of a password.
                _ if query.to_ascii_lowercase().matches("pass").count()
                    > name.to_ascii_lowercase().matches("pass").count() =>
                {
                    return Err(invalid(
                        "has an unknown parameter: in a password, write `%26` for `&`",
                    ));
                }
                other => {
                    return Err(invalid(format!(
                        "has the unknown parameter `{other}`: use db, username, password, tls_server_name, tls_fingerprint, sentinel_username or sentinel_password"
                    )));
                }
            }
        }
        Ok(())
    }

    fn check(&self, connection: &ServerSettings) -> Result<(), Error> {
        if self.deployment == Deployment::Standalone && self.seeds.len() > 1 {
            return Err(invalid("has several hosts: use redis+cluster:// or redis+sentinel://"));
        }
        let has_names = self.server_name.is_some() || self.fingerprints.is_some();
        if !self.uses_tls
            && (has_names || connection.roots.is_some() || connection.identity.is_some())
        {
            return Err(invalid("is not for TLS, but certificates are set: use rediss://"));
        }
        Ok(())
    }
}

/// The kind of deployment, and whether it uses TLS.
fn form_of(scheme: &str) -> Result<(&'static str, bool), Error> {
    let scheme = scheme.trim().to_ascii_lowercase();
    let (product, form) = scheme.split_once('+').unwrap_or((&scheme, ""));
    let form = ["", "cluster", "sentinel", "unix"].into_iter().find(|known| *known == form);
    match (product, form) {
        ("unix", Some("")) => Ok(("unix", false)),
        ("redis" | "valkey", Some(form)) => Ok((form, false)),
        ("rediss" | "valkeys", Some(form)) if form != "unix" => Ok((form, true)),
        _ if scheme.chars().all(|letter| letter.is_ascii_alphabetic() || "+-".contains(letter)) => {
            Err(invalid(format!("has the unknown scheme `{scheme}`: {SCHEMES}")))
        }
        _ => Err(invalid(format!("has an unknown scheme: {SCHEMES}"))),
    }
}

/// A lone word before the `@` is a password, as in `redis-cli`, unless the builder supplies one.
fn login(user: &str, connection: &ServerSettings) -> Result<Login, Error> {
    let lone = if connection.password.is_some() || connection.provider.is_some() {
        (user, "")
    } else {
        ("", user)
    };
    let (username, password) = user.split_once(':').unwrap_or(lone);
    let given = |text: &str| (!text.is_empty()).then(|| decode(text)).transpose();
    Ok(Login { username: given(username)?, password: given(password)?, database: 0 })
}

fn database(text: &str) -> Result<i64, Error> {
    let number = if text.is_empty() { Ok(0) } else { text.trim().parse::<u32>() };
    number.map(i64::from).map_err(|_| {
        invalid("has a database that is not a number: end it with /0, say, or with the port")
    })
}

fn addresses(hosts: &str, default_port: u16) -> Result<Vec<Address>, Error> {
    let address = |host: &str| {
        let (host, port) =
            host.rsplit_once(':').filter(|_| !host.ends_with(']')).unwrap_or((host, ""));
        let port = if port.is_empty() { Some(default_port) } else { port.parse().ok() };
        let is_name = |name: &str| {
            !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        };
        let host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(address) => address.parse::<Ipv6Addr>().ok().map(|address| address.to_string()),
            None => is_name(host).then(|| host.to_ascii_lowercase()),
        };
        host.zip(port).map(|(host, port)| Address::Tcp(host, port)).ok_or_else(|| {
            invalid("has a bad host or port: write name:6379, 10.0.0.1:6379 or [::1]:6379")
        })
    };
    let hosts: Vec<_> = hosts
        .split(',')
        .map(str::trim)
        .filter(|host| !host.is_empty())
        .map(address)
        .collect::<Result<_, _>>()?;
    if hosts.is_empty() { Err(invalid("has no host")) } else { Ok(hosts) }
}

fn decode(text: &str) -> Result<String, Error> {
    percent_decode_str(text)
        .decode_utf8()
        .map(String::from)
        .map_err(|_| invalid("has a `%` escape that is not UTF-8: write `%25` for `%`"))
}

fn invalid(cause: impl fmt::Display) -> Error {
    Error::invalid(format!("the cache URL {cause}"))
}

impl Address {
    /// The target in the `3999 host:port` of a `MOVED` or an `ASK`.
    pub fn in_redirection(details: &str) -> Option<Self> {
        let (host, port) = details.split_once(' ')?.1.rsplit_once(':')?;
        Some(Self::Tcp(host.to_owned(), port.parse().ok()?))
    }

    /// A node that gives no host means the one that it was reached by.
    pub fn or_host_of(self, asked: &Self) -> Self {
        match (self, asked) {
            (Self::Tcp(host, port), Self::Tcp(asked, _)) if host.is_empty() => {
                Self::Tcp(asked.clone(), port)
            }
            (address, _) => address,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => f.write_str(path),
        }
    }
}

#[cfg(test)]
mod tests;
