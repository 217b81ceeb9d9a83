#[cached_runtime::cache(key = "v1:product:<id>-<page>", ttl = 60)]
async fn product(id: u64, page: u64) -> u64 {
    id + page
}

fn main() {}
