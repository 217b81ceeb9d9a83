//! Runs `peer.rs` on the server that the first argument names.

mod peer;

fn main() {
    let timeout = std::time::Duration::from_secs(20);
    let builder = cached_runtime::Cache::builder().url(std::env::args().nth(1).unwrap());
    let cache = builder.namespace("").timeout(timeout).connect_timeout(timeout).build().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for line in std::io::stdin().lines() {
        println!("{}", runtime.block_on(cache.scope(peer::answer(&line.unwrap()))));
    }
}
