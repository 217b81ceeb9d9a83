//! `cached-sqlx`, on real databases and a real server.

/// Runs each function on PostgreSQL and on SQLite, or on those that are named. A test's child
/// process runs `child` instead.
macro_rules! on_databases {
    ($databases:tt child = $child:ident; $(async fn $name:ident($shop:pat_param) $body:block)*) => {$(
        async fn $name($shop: &mut super::shop::Shop) $body

        mod $name {
            on_databases!(@each $name $databases {
                if crate::support::child::is_child() {
                    return super::$child().await;
                }
            });
        }
    )*};
    ($databases:tt $(async fn $name:ident($shop:pat_param) $body:block)*) => {$(
        async fn $name($shop: &mut super::shop::Shop) $body

        mod $name {
            on_databases!(@each $name $databases {});
        }
    )*};
    (@each $name:ident [$($database:ident)*] $prologue:block) => {$(
        #[tokio::test]
        async fn $database() {
            $prologue
            let mut shop = crate::outbox::shop::Shop::$database().await;
            let cache = shop.cache.clone();
            cache.scope(super::$name(&mut shop)).await;
        }
    )*};
}

mod crashes;
mod relay;
mod schema;
mod shop;
mod transactions;
mod values;
mod watches;
