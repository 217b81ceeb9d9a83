//! No two readers share a key by accident, and every invalidation matches a reader.

// `check` sees only the crates that are linked, and an unused one is not.
use shop as _;

#[test]
fn readers_and_writers_agree() {
    cached_runtime::check().unwrap();
}

/// Otherwise the test above could pass because it sees nothing.
#[test]
fn the_shops_templates_are_in_this_binary() {
    cached_runtime::Cache::embedded().switch_off("v1:product:<id>").unwrap();
}
