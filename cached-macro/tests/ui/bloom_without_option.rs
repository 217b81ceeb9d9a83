static IDS: cached_runtime::BloomFilter = cached_runtime::BloomFilter::new("ids", 100, 0.01);

#[cached_runtime::cache(key = "v1:product:<id>", ttl = 60, bloom = IDS)]
async fn product(id: u64) -> u64 {
    id
}

fn main() {}
