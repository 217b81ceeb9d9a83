#[cached_runtime::cache(key = "v1:product:<id>", ttl = 60)]
async fn product<T>(id: u64) -> u64 {
    id + size_of::<T>() as u64
}

fn main() {}
