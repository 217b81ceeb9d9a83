//! Cached calls in the destructor of a thread-local, after other thread-locals are destroyed.

use std::cell::RefCell;
use std::thread;

use cached_runtime::{Cache, Counter, blocking, cache, invalidate};
use test_servers::Server;

use crate::support::child::{Child, get_test_name, is_child};

static CALLS: Counter<u32> = Counter::new("calls");

#[cache(key = "v1:thread-exit:<id>", ttl = 1h, lock, local = 1h, tag = "thread-exit:<return>")]
fn get_inner(id: u32) -> u32 {
    id
}

#[cache(key = "v1:thread-exit-outer:<id>", ttl = 1h, stale = 1h)]
fn get_outer(id: u32) -> u32 {
    get_inner(id)
}

#[invalidate(tag = "thread-exit:<id>", again_after = 10ms)]
fn write(id: u32) {}

fn use_cache(id: u32) {
    CALLS.add(&id, 1);
    assert_eq!((get_outer(id), get_outer(id)), (id, id));
    blocking::transaction(|| write(id));
    assert_eq!(blocking::scope(&Cache::current(), || get_outer(id)), id);
}

struct UsesCacheOnDrop(u32);

impl Drop for UsesCacheOnDrop {
    fn drop(&mut self) {
        use_cache(self.0);
    }
}

/// In a child process, since a panic in such a destructor aborts it.
#[test]
fn a_miss_in_a_thread_local_destructor_returns() {
    if !is_child() {
        let server = Server::start();
        for url in ["memory://", &server.url()] {
            assert_eq!(Child::start(&get_test_name(), &[("CACHE_URL", url)]).finish(), "");
        }
        return;
    }
    thread_local!(static GUARD: RefCell<Option<UsesCacheOnDrop>> = const { RefCell::new(None) });
    // Thread-locals are destroyed in the reverse order of their first use.
    let earlier_uses: [fn(); 3] = [
        || {},
        || use_cache(100),
        || tokio::runtime::Runtime::new().unwrap().block_on(async { use_cache(101) }),
    ];
    for (id, earlier_use) in (0..).zip(earlier_uses) {
        let run = move || {
            GUARD.set(Some(UsesCacheOnDrop(id)));
            earlier_use();
        };
        thread::spawn(run).join().unwrap();
    }
}
