#[derive(cached_runtime::Key)]
#[key("category:<id>")]
struct Category {
    id: u64,
}

#[cached_runtime::cache(key = Category { id }, ttl = 60)]
async fn product(id: u64) -> u64 {
    id
}

fn main() {}
