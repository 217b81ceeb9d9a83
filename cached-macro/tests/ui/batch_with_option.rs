#[cached_runtime::cache(key = "v1:product:<ids[]>", ttl = 60, batch)]
async fn products(ids: &[u64]) -> Option<std::collections::HashMap<u64, u64>> {
    Some(ids.iter().map(|id| (*id, 1)).collect())
}

fn main() {}
