struct Caller {
    id: u64,
    tenant: u64,
}

mod error {
    macro_rules! pick {
        ($value:expr) => {
            $value
        };
    }
    pub(crate) use pick;
}

#[cached_runtime::cache(key = "v1:plan:<who.id>", ttl = 1m)]
async fn get_plan(who: &Caller) -> u64 {
    crate::error::pick!(who.tenant) + who.id
}

fn main() {}
