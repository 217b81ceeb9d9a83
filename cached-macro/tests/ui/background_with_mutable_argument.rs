#[cached_runtime::cache(key = "v1:product:<id>", ttl = 60, stale = 60, skip(log))]
async fn product(log: &mut Vec<u64>, id: u64) -> u64 {
    log.push(id);
    id
}

fn main() {}
