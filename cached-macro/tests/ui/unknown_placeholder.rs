#[cached_runtime::cache(key = "v1:product:<idd>", ttl = 60)]
async fn product(id: u64) -> u64 {
    id
}

fn main() {}
