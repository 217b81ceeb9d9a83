#[cached_runtime::cache(key = "v1:product:<id>", ttl = 60)]
async fn product<const N: u64>(id: u64) -> u64 {
    id + N
}

fn main() {}
