struct Ctx {
    tenant: u64,
    user_id: u64,
}

fn select(ctx: &Ctx) -> u64 {
    ctx.tenant + ctx.user_id
}

#[cached_runtime::cache(key = "v1:user:<ctx.user_id>", ttl = 60)]
async fn user(ctx: &Ctx) -> u64 {
    select(ctx)
}

fn main() {}
