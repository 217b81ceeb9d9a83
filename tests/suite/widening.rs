//! A value with many dependencies is invalidated by writes to their templates, and by no others.

use cached_runtime::{Cache, cache, invalidate, key};
use futures_util::FutureExt;

use crate::support::{Db, Found, get_template_stats, ms};

#[cache(key = "v1:wide-user:<id>:name", ttl = 1h, skip(db))]
async fn get_name(db: &Db, id: u64) -> u32 {
    db.read(id).await.version()
}

#[cache(key = "v1:wide-names", ttl = 1h, xfetch = off, skip(db))]
async fn sum_names(db: &Db) -> u32 {
    futures_util::future::join_all((0..300).map(|id| get_name(db, id))).await.iter().sum()
}

#[cache(key = "v1:wide-page", ttl = 1h, xfetch = off, skip(db))]
async fn get_page(db: &Db) -> u32 {
    sum_names(db).await
}

#[cache(key = "v1:wide-product:<id>", ttl = 1h, tag = "wide-product:<id>", skip(db))]
async fn get_product(db: &Db, id: u64) -> u32 {
    db.read(id).await.version()
}

#[cache(key = "v1:wide-report", ttl = 1h, xfetch = off, skip(db))]
async fn get_report(db: &Db) -> u32 {
    futures_util::future::join_all((0..70).map(|id| get_product(db, id))).await.iter().sum()
}

#[cache(key = "v1:wide-org:<slug>", ttl = 1h, skip(db))]
async fn get_organization(db: &Db, slug: String) -> u32 {
    db.read(slug.len() as u64).await.version()
}

#[cache(key = "v1:wide-directory", ttl = 1h, xfetch = off, skip(db))]
async fn get_directory(db: &Db) -> u32 {
    let slugs = (1..=300).map(|len| "a".repeat(len));
    futures_util::future::join_all(slugs.map(|slug| get_organization(db, slug))).await.iter().sum()
}

#[invalidate(key = "v1:wide-user:<return>:plan")]
async fn create_plan() -> u64 {
    std::future::pending().await
}

#[invalidate(key = "v1:wide-user:<return>:name")]
async fn create_name() -> u64 {
    std::future::pending().await
}

async fn get_load_count(template: &str) -> u64 {
    get_template_stats(template).await.loads
}

on_every_store! {
    async fn a_list_is_not_reloaded_for_another_template_of_its_group(backend, db) {
        let writer = backend.process();
        for _ in 0..5 {
            assert_eq!(get_page(db).await, 0);
            writer.invalidate(key!("v1:wide-user:999999:last-seen")).await;
        }
        assert_eq!((get_load_count("v1:wide-names").await, get_load_count("v1:wide-page").await), (1, 1));
        db.write(7);
        writer.invalidate(key!("v1:wide-user:7:name")).await;
        assert_eq!(get_page(db).await, 1);
    }

    async fn a_report_is_not_reloaded_for_other_tenants(backend, db) {
        let (idle, writer) = (Cache::current().partition("idle"), backend.process());
        let read = async || idle.scope(async { (get_report(db).await, get_directory(db).await) }).await;
        assert_eq!(read().await, (0, 0));
        // Enough names to have one in most of the 1,024 groups.
        let writes = (0..3000).map(async |tenant| writer.partition(tenant).invalidate(key!("v1:wide-order:1")).await);
        futures_util::future::join_all(writes).await;
        writer.partition("other").clear().await;
        writer.partition("idle").invalidate_tag(key!("wide-product:5000")).await;
        assert_eq!(read().await, (0, 0));
        assert_eq!((get_load_count("v1:wide-report").await, get_load_count("v1:wide-directory").await), (1, 1));

        db.write(1);
        writer.invalidate_tag(key!("wide-product:1")).await;
        writer.partition("idle").invalidate(key!("v1:wide-org:a")).await;
        assert_eq!(read().await, (1, 1));
    }
}

on_both_stores! {
    async fn a_dropped_writer_reloads_only_the_lists_of_its_template(_, db) {
        assert_eq!(sum_names(db).await, 0);
        assert_eq!(create_plan().now_or_never(), None);
        Cache::current().flush(ms(30_000)).await;
        assert_eq!((sum_names(db).await, get_load_count("v1:wide-names").await), (0, 1));
        db.write(7);
        assert_eq!(create_name().now_or_never(), None);
        assert_eq!(sum_names(db).await, 1);
    }

    async fn a_tenants_clear_reaches_a_list_outside_the_tenant(backend, db) {
        #[cache(key = "v1:wide-total", ttl = 1h, cache = tenant, skip(tenant, db))]
        async fn get_total(tenant: &Cache, db: &Db) -> u32 {
            tenant.partition("inner").scope(sum_names(db)).await
        }
        let tenant = Cache::current().partition("outer");
        assert_eq!(get_total(&tenant, db).await, 0);
        db.write(7);
        backend.process().partition("outer").partition("inner").clear().await;
        assert_eq!(get_total(&tenant, db).await, 1);
    }
}

on_stores! { [server]
    async fn writers_and_readers_of_format_2_are_honoured(backend, db) {
        let server = backend.servers()[0];
        assert_eq!(sum_names(db).await, 0);
        let group = server.keys().into_iter().find(|key| key.starts_with("!group:")).unwrap();
        let get_version = || server.command::<Vec<u8>>(&["GET", &group]);
        // A reader of format 2 compares the whole version.
        let version = get_version();
        Cache::current().invalidate(key!("v1:wide-user:1:last-seen")).await;
        assert_ne!(get_version(), version);
        // A writer of format 2 deletes the entry, its version and its group.
        db.write(7);
        server.command::<()>(&["UNLINK", "v1:wide-user:7:name", "!version:{v1:wide-user:7:name}", &group]);
        assert_eq!(sum_names(db).await, 1);
    }
}
