struct Ctx {
    tenant: u64,
    user_id: u64,
}

#[cached_runtime::cache(key = "v1:user:<ctx.user_id>", ttl = 60)]
async fn user(ctx: &Ctx) -> String {
    format!("{}/{}", ctx.user_id, ctx.tenant)
}

fn main() {}
