use std::pin::Pin;

type Reply<'a> = Pin<Box<dyn Future<Output = ()> + Send + 'a>>;

#[cached_runtime::invalidate(key = "v1:row:<id>")]
async fn validate_and_update(id: u64) -> Result<Reply<'static>, String> {
    Ok(Box::pin(async {}))
}

fn main() {}
