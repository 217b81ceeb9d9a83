#[cached_runtime::cache(key = "v1:product:<id>", ttl = 60, soft_timeout = 200ms)]
async fn product(id: u64) -> Result<u64, String> {
    Ok(id)
}

fn main() {}
