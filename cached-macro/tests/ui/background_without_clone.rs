struct Db(u64);

#[cached_runtime::cache(key = "v1:product:<id>", ttl = 60, refresh_ahead = 20%, skip(db))]
async fn product(db: &Db, id: u64) -> u64 {
    db.0 + id
}

fn main() {}
