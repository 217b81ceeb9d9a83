#[cached_runtime::cache(key = "v1:product:<id>", ttl = 10min)]
async fn product(id: u64) -> u64 {
    id
}

fn main() {}
