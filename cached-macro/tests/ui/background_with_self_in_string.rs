#[derive(Clone, Debug)]
struct Repo;

impl Repo {
    #[cached_runtime::cache(key = "v1:name", ttl = 60, stale = 60, skip(self))]
    async fn name(&self) -> String {
        format!("{self:?}")
    }
}

fn main() {}
