#[cached_runtime::cache(key = "v1:product:<return>", ttl = 60, skip(id))]
async fn product(id: u64) -> u64 {
    id
}

fn main() {}
