struct Ctx {
    tenant: u64,
    user_id: u64,
}

impl Ctx {
    #[cached_runtime::cache(key = "v1:user:<self.user_id>", ttl = 60)]
    async fn user(&self) -> u64 {
        self.tenant
    }
}

fn main() {}
