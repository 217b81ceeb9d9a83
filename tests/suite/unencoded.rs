//! `codec = none`.

use std::collections::HashMap;
use std::sync::Arc;

use cached_runtime::{Cache, cache, key, refresh};

use crate::support::{Answer, Db, Down, ms, wait_until};

/// It has no serde, no `Debug` and no `PartialEq`.
#[derive(Clone)]
struct Compiled(Arc<dyn Fn() -> u32 + Send + Sync>);

fn compile(answer: Answer) -> Result<Option<Compiled>, Down> {
    Ok(answer?.map(|row| Compiled(Arc::new(move || row.version))))
}

#[cache(key = "v1:compiled:<id>", ttl = 1h, codec = none, tag = "compiled", skip(db))]
async fn compiled(db: &Db, id: u64) -> Result<Option<Compiled>, Down> {
    compile(db.read(id).await)
}

#[cache(key = "v1:compiled:<ids[]>", ttl = 1h, codec = none, batch, tag = "compiled", skip(db))]
async fn all_compiled(db: &Db, ids: &[u64]) -> HashMap<u64, Compiled> {
    let rows = db.read_many(ids).await.unwrap().into_iter();
    rows.map(|(id, row)| (id, Compiled(Arc::new(move || row.version)))).collect()
}

#[cache(key = "v1:rendered:<page>", ttl = 1h, skip(db))]
async fn rendered(db: &Db, page: u64) -> u32 {
    version(db).await
}

#[cache(key = "v1:brief-client", ttl = 30ms, xfetch = off, codec = none, skip(resource))]
fn client(resource: &Arc<()>) -> Arc<dyn Send + Sync> {
    resource.clone()
}

async fn version(db: &Db) -> u32 {
    compiled(db, 1).await.unwrap().unwrap().0()
}

on_every_store! {
    async fn each_process_loads_once_and_any_writer_reaches_it(backend, db) {
        let (other, writer) = (backend.process(), backend.process());
        for _ in 0..3 {
            assert_eq!((version(db).await, other.scope(version(db)).await), (0, 0));
        }
        assert_eq!((all_compiled(db, &[1]).await[&1].0(), db.loads()), (0, 2));
        for expected in 1..=4 {
            db.write(1);
            match expected {
                1 => _ = writer.invalidate(key!("v1:compiled:1")).await,
                2 => _ = writer.invalidate_tag(key!("compiled")).await,
                3 => _ = writer.clear().await,
                _ => assert_eq!(writer.scope(refresh(version(db))).await, 4),
            }
            wait_until("both follow", async || (version(db).await, other.scope(version(db)).await) == (expected, expected)).await;
        }
        let loads = db.loads();
        assert_eq!((writer.scope(version(db)).await, db.loads()), (4, loads));
    }
}

on_both_stores! {
    async fn a_cached_body_gets_the_kept_value_and_ends_with_it(backend, db) {
        let other = backend.process();
        assert_eq!((rendered(db, 1).await, rendered(db, 2).await, other.scope(rendered(db, 1)).await), (0, 0, 0));
        assert_eq!(db.loads(), 1);
        db.write(1);
        other.invalidate(key!("v1:compiled:1")).await;
        assert_eq!((other.scope(rendered(db, 1)).await, rendered(db, 2).await), (1, 1));
    }

    async fn tenants_have_their_own(_, db) {
        let (root, other_db) = (Cache::current(), &Db::default());
        other_db.write(1);
        let read = async || (root.partition("a").scope(version(db)).await, root.partition("b").scope(version(other_db)).await);
        assert_eq!((read().await, read().await, db.loads()), ((0, 1), (0, 1), 1));
        db.write(1);
        root.invalidate(key!("v1:compiled:1")).await;
        wait_until("it follows", async || read().await == (1, 1)).await;
    }
}

on_stores! { [embedded]
    async fn it_lasts_for_its_ttl(_, _) {
        let (first, second) = (Arc::new(()), Arc::new(()));
        let is_first = || std::ptr::addr_eq(Arc::as_ptr(&client(&second)), Arc::as_ptr(&first));
        client(&first);
        assert!(is_first());
        tokio::time::sleep(ms(31)).await;
        assert!(!is_first());
    }
}

#[cache(key = "v1:lasting-client:<id>", ttl = 1h, codec = none, tag = "clients:<id>", skip(resource))]
async fn lasting_client(resource: &Arc<()>, id: u64) -> Arc<dyn Send + Sync> {
    resource.clone()
}

on_stores! { [server]
    async fn it_is_dropped_once_another_process_has_invalidated_it(backend, _) {
        let resources: [Arc<()>; 3] = Default::default();
        for (id, resource) in (0..).zip(&resources) {
            lasting_client(resource, id).await;
        }
        let is_kept = |id: usize| Arc::strong_count(&resources[id]) > 1;
        let writer = backend.process();
        writer.invalidate(key!("v1:lasting-client:0")).await;
        wait_until("the key's value is dropped", async || !is_kept(0)).await;
        writer.invalidate_tag(key!("clients:1")).await;
        wait_until("the tag's value is dropped", async || !is_kept(1)).await;
        assert!(is_kept(2));
        writer.clear().await;
        wait_until("the cleared value is dropped", async || !is_kept(2)).await;
    }
}
