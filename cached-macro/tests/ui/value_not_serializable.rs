#[derive(Clone)]
struct Product(u64);

#[cached_runtime::cache(key = "v1:product:<id>", ttl = 60)]
async fn product(id: u64) -> Product {
    Product(id)
}

fn main() {}
