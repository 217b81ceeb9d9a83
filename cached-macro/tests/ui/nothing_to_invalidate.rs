#[cached_runtime::invalidate(again_after = 1s)]
async fn product(id: u64) -> u64 {
    id
}

fn main() {}
