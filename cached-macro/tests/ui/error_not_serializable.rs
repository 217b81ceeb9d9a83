#[cached_runtime::cache(key = "v1:product:<id>", ttl = 60, error_ttl = 2s)]
async fn product(id: u64) -> std::io::Result<u64> {
    Ok(id)
}

fn main() {}
