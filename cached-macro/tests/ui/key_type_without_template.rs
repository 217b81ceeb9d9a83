#[derive(cached_runtime::Key)]
struct ProductKey;

fn main() {}
