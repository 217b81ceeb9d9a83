#[cached_runtime::cache(key = "v1:product:<ids[]>", ttl = 60, batch, tag = "product:<ids>")]
async fn products(ids: &[u64]) -> std::collections::HashMap<u64, u64> {
    ids.iter().map(|id| (*id, 1)).collect()
}

fn main() {}
