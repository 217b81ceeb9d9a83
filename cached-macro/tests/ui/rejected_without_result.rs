#[cached_runtime::invalidate(key = "v1:row:<id>", rejected = |_| true)]
async fn update(id: u64) -> Option<u64> {
    Some(id)
}

fn main() {}
