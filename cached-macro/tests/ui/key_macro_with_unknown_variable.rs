fn product_key() -> String {
    cached_runtime::key!("v1:product:<id>").to_string()
}

fn main() {}
