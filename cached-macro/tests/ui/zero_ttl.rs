#[cached_runtime::cache(key = "v1:product:<id>", ttl = 0)]
async fn product(id: u64) -> u64 {
    id
}

fn main() {}
