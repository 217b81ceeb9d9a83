#[cached_runtime::cache(key = "v1:product:<id>", ttl = 60)]
struct Product;

fn main() {}
