#[cached_runtime::invalidate(tag = "category:<category>")]
async fn product(id: u64) -> u64 {
    id
}

fn main() {}
