#[cached_runtime::cache(key = "v1:product:<ids[]>", ttl = 60, batch)]
async fn products(ids: &[u64]) -> Vec<u64> {
    ids.to_vec()
}

fn main() {}
