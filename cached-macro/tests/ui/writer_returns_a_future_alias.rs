use std::pin::Pin;

type Reply<'a> = Pin<Box<dyn Future<Output = ()> + Send + 'a>>;

#[cached_runtime::invalidate(key = "v1:row:<id>", committed)]
fn update(id: &u64) -> Reply<'_> {
    Box::pin(async {})
}

fn main() {}
