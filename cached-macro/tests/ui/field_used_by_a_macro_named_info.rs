struct Caller {
    id: u64,
    tenant: u64,
}

macro_rules! info {
    ($value:expr) => {
        $value
    };
}

#[cached_runtime::cache(key = "v1:quota:<who.id>", ttl = 1m)]
async fn get_quota(who: &Caller) -> u64 {
    if who.id > 0 { info!(who.tenant) } else { 0 }
}

fn main() {}
