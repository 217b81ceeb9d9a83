#[cached_runtime::cache(key = "v1:product:<id>", ttl = 60, lock(leese = 5s))]
async fn product(id: u64) -> u64 {
    id
}

fn main() {}
