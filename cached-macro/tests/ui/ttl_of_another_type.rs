const SECONDS: u64 = 60;

#[cached_runtime::cache(key = "v1:product:<id>", ttl = SECONDS)]
async fn product(id: u64) -> u64 {
    id
}

fn main() {}
