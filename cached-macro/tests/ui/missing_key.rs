#[cached_runtime::cache(ttl = 60)]
async fn product(id: u64) -> u64 {
    id
}

fn main() {}
