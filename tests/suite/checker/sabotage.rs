//! Faults of real servers and connections, which the client's own retries and redirections meet.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;

use fastrand::Rng;
use test_servers::{Cluster, Proxy, Server};

use crate::support::ms;

/// Calls `fault` on another thread, every so often, for as long as `work` takes.
pub fn during<T>(seed: u64, mut fault: impl FnMut(&mut Rng) + Send, work: impl FnOnce() -> T) -> T {
    thread::scope(|scope| {
        let (_working, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            let mut rng = Rng::with_seed(seed);
            while ended.recv_timeout(ms(rng.u64(..120))) == Err(RecvTimeoutError::Timeout) {
                fault(&mut rng);
            }
        });
        work()
    })
}

pub fn server(server: &Server, rng: &mut Rng) {
    match rng.u8(..16) {
        0 => server.command(&["CLIENT", "KILL", "TYPE", "PUBSUB"]),
        1 => server.command(&["CLIENT", "KILL", "TYPE", "NORMAL"]),
        2..6 => server.command(&["SCRIPT", "FLUSH"]),
        // An eviction, of which nobody hears.
        _ => {
            for key in rng.choose_multiple(server.keys(), 8) {
                server.command::<()>(&["UNLINK", &key]);
            }
        }
    }
}

pub fn network(proxy: &Proxy, rng: &mut Rng) {
    match rng.u8(..10) {
        0 => {
            proxy.black_hole();
            thread::sleep(ms(1200));
            proxy.heal();
        }
        // Replies are lost on their way, and the commands are sent again.
        1..5 => proxy.cut(),
        _ => proxy.delay(ms(rng.u64(..4))),
    }
}

/// The pauses leave a key and its version on different nodes for a while.
pub fn move_a_used_slot(cluster: &Cluster, rng: &mut Rng) {
    let Some(key) = rng.choice(cluster.nodes()[rng.clone().usize(..3)].keys()) else { return };
    let slot = cluster.slot_of(&key);
    cluster.begin_migration(slot, (cluster.owner_of(&key) + rng.usize(1..3)) % 3);
    thread::sleep(ms(100));
    cluster.migrate_keys(slot);
    thread::sleep(ms(20));
    cluster.finish_migration(slot);
}
