#[cached_runtime::cache(key = "v1:product:<id>", ttl = 60, stale_if_error = 5m)]
async fn product(id: u64) -> u64 {
    id
}

fn main() {}
