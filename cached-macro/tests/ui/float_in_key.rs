#[cached_runtime::cache(key = "v1:price:<rate>", ttl = 60)]
async fn price(rate: f64) -> u64 {
    rate as u64
}

fn main() {}
