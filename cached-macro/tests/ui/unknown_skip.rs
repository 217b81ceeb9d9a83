#[cached_runtime::cache(key = "v1:product:<id>", ttl = 60, skip(bd))]
async fn product(db: &str, id: u64) -> u64 {
    id + db.len() as u64
}

fn main() {}
