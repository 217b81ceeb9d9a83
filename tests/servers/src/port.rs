//! Hands out loopback ports.

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, UdpSocket};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

// These ports, and the cluster bus ports 10000 above them, lie below the ephemeral range, so an
// outgoing connection never takes the port of a server that is down for a restart.
const FIRST: u64 = 10_000;
const COUNT: u64 = 10_000;

/// A port number that no other user of this crate gets, in any process, while this value lives.
pub(crate) struct Port {
    pub(crate) number: u16,
    // The UDP port of the same number is the lock. It stays held while the server is down, and
    // the system releases it however this process ends.
    _lock: UdpSocket,
}

impl Port {
    /// Never returns a number twice, so a leftover client cannot reach another test's server.
    /// An unrelated program may still be listening on it.
    pub(crate) fn reserve() -> Self {
        static START: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(0) % COUNT);
        static TRIED: AtomicU64 = AtomicU64::new(0);
        loop {
            let tried = TRIED.fetch_add(1, Ordering::Relaxed);
            assert!(tried < COUNT, "no unused loopback port is left");
            let number = (FIRST + (*START + tried) % COUNT) as u16;
            match UdpSocket::bind((Ipv4Addr::LOCALHOST, number)) {
                Ok(_lock) => return Self { number, _lock },
                Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => {}
                Err(error) => panic!("cannot reserve port {number}: {error}"),
            }
        }
    }
}
