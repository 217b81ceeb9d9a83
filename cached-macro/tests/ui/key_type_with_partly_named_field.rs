struct Ctx {
    tenant: u64,
    user_id: u64,
}

#[derive(cached_runtime::Key)]
#[key("v1:user:<ctx.user_id>")]
struct UserKey<'a> {
    ctx: &'a Ctx,
}

#[cached_runtime::cache(key = UserKey { ctx }, ttl = 60)]
async fn user(ctx: &Ctx) -> u64 {
    ctx.tenant
}

fn main() {}
