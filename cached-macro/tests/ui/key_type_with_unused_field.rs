#[derive(cached_runtime::Key)]
#[key("v1:product:<id>")]
struct ProductKey {
    id: u64,
    page: u64,
}

fn main() {}
