#[cached_runtime::cache(key = format!("v1:product:{id}"), ttl = 60)]
async fn product(id: u64) -> u64 {
    id
}

fn main() {}
