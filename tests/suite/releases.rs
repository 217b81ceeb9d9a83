//! This build beside a process of each earlier format, on one server.

#[path = "../releases/peer.rs"]
mod peer;

use std::process::Command;
use std::sync::LazyLock;

use cached_runtime::Cache;

use crate::support::child::Child;
use crate::support::wait_until;

const FORMAT_1: &str = "08965cc";

/// A process of the old release, as a function from a line to its answer.
fn start_old(url: &str) -> impl FnMut(&str) -> u32 + use<> {
    static PROGRAM: LazyLock<String> = LazyLock::new(|| {
        let built =
            Command::new("bash").args(["scripts/build-release", FORMAT_1]).output().unwrap();
        assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
        String::from_utf8(built.stdout).unwrap().trim().to_owned()
    });
    let mut process = Child::spawn(Command::new(&*PROGRAM).arg(url));
    move |line| process.ask(line).parse().unwrap()
}

on_stores! { [cluster]
    async fn the_local_tiers_of_both_hear_each_other(backend, _) {
        let (mut old, new) = (start_old(&backend.url()), peer::answer);
        for id in 0..12 {
            // Only a local copy outlives a silent delete.
            let (mut version, read) = (0, |version| format!("near {id} {version}"));
            wait_until("both have it locally", async || {
                version += 1;
                let served = (old(&read(version)), new(&read(version)).await);
                backend.servers().iter().for_each(|server| server.command::<()>(&["FLUSHALL"]));
                served.0 < version && served.1 < version
            })
            .await;
            let write = format!("tag {id}");
            _ = if id % 2 == 0 { new(&write).await } else { old(&write) };
            wait_until("both have heard", async || (old(&read(9999)), new(&read(9999)).await) == (9999, 9999)).await;
        }
    }
}

on_stores! { [server]
    async fn format_1_and_this_one_honour_each_other(backend, _) {
        let mut old = start_old(&backend.url());
        let new = peer::answer;

        for (id, way) in [(1, "key"), (2, "tag")] {
            let (read, write) = (|version: u32| format!("read {id} {version}"), format!("{way} {id}"));
            assert_eq!((old(&read(1)), new(&read(2)).await), (1, 1), "its entry is a hit");
            new(&write).await;
            assert_eq!(old(&read(2)), 2, "it honours our invalidation");
            old(&write);
            assert_eq!((new(&read(3)).await, new(&read(4)).await), (3, 3));
            old(&write);
            assert_eq!(new(&read(4)).await, 4, "we honour its invalidation");
            assert_eq!(old(&read(5)), 5, "our entry is a miss for it");

            // One with a pending commit, which also leaves a record that it does not know.
            let mut guard = Cache::current().invalidate_on_exit();
            guard.key(cached_runtime::key!("v1:released:<id>"));
            drop(guard);
            Cache::current().flush(crate::support::ms(30_000)).await;
            assert_eq!(old(&read(6)), 6);
        }
    }
}
