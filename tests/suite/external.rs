//! Functions that do not read the database.

use cached_runtime::testing::TestConfig;
use cached_runtime::{Cache, Options, bypass, cache, invalidate, key, transaction};

use crate::support::{Answer, Db, Found, ms};

struct Transaction;

#[cache(key = "v1:external-token", ttl = 1h, external, tag = "external-tokens", skip(api))]
async fn get_token(api: &Db) -> Answer {
    api.read(1).await
}

async fn get_token_manually(api: &Db) -> Answer {
    let options = Options::ttl(ms(3_600_000)).external().tag(key!("external-tokens"));
    Cache::current().get_or_load(key!("v1:external-manual"), options, || api.read(1)).await
}

async fn read_tokens(api: &Db) -> [u32; 2] {
    [get_token(api).await, get_token_manually(api).await].map(Found::version)
}

#[cache(key = "v1:external-caller", ttl = 1h, skip(_tx, api))]
async fn call_api(_tx: Option<&mut Transaction>, api: &Db) -> [u32; 2] {
    read_tokens(api).await
}

#[cache(key = "v1:external-row", ttl = 1h, skip(db))]
async fn get_row(db: &Db) -> Answer {
    db.read(2).await
}

#[cache(key = "v1:external-report", ttl = 1h, external, skip(db))]
async fn get_report(db: &Db) -> Answer {
    get_row(db).await
}

#[invalidate(tag = "external-tokens")]
async fn rotate_token(api: &Db) {
    api.write(1);
}

on_both_stores! {
    async fn it_stays_cached_inside_a_transaction(_, api) {
        for _ in 0..3 {
            transaction(read_tokens(api)).await;
            call_api(Some(&mut Transaction), api).await;
        }
        assert_eq!(api.loads(), 2);
        bypass(read_tokens(api)).await;
        assert_eq!(api.loads(), 4);
    }

    async fn a_transaction_reads_its_own_write(_, api) {
        transaction(async {
            for expected in 0..3 {
                assert_eq!(read_tokens(api).await, [expected; 2]);
                rotate_token(api).await;
            }
        })
        .await;
        assert_eq!(read_tokens(api).await, [3; 2]);
    }

    async fn it_is_not_stored_if_it_reads_a_cached_row_of_the_transaction(_, db) {
        transaction(get_report(db)).await.version();
        get_report(db).await.version();
        assert_eq!(db.loads(), 2);
    }

    async fn it_is_never_audited(backend, api) {
        let mut config = TestConfig::default();
        config.audit = Some(1.0);
        let cache = backend.create_process_with(&config);
        for _ in 0..3 {
            cache.scope(read_tokens(api)).await;
            cache.scope(call_api(None, api)).await;
        }
        assert_eq!((api.loads(), cache.stats().await.template("v1:external-caller").audits), (2, 2));
    }
}
