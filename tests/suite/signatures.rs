//! Every kind of function can be cached, keeps its future `Send`, and raises no lint.

#![deny(
    warnings,
    unused,
    rust_2018_idioms,
    unused_qualifications,
    unused_lifetimes,
    clippy::pedantic,
    clippy::nursery
)]
#![allow(clippy::unused_async, reason = "the bodies stand in for ones that await")]

use std::collections::HashMap;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use cached_runtime::{Cache, Key, Value, cache, invalidate};
use futures_util::future::BoxFuture;

use crate::support::{Answer, Db, Down, Found};

/// Calls twice, in a way that needs `Send`.
async fn loads_once<F: Future<Output: PartialEq + Send> + Send>(
    db: &Db,
    call: impl Fn() -> F + Send + Sync,
) {
    let before = db.loads();
    let (first, second) = (call().await, call().await);
    assert!(first == second);
    assert_eq!(db.loads(), before + 1);
}

#[derive(Clone)]
struct Repo {
    db: Db,
    tenant: String,
    secrets: Arc<Cache>,
}

impl Repo {
    fn new(db: &Db) -> Self {
        Self { db: db.clone(), tenant: "a".into(), secrets: Cache::for_test().into() }
    }

    /// Doc comments and other attributes stay.
    #[cache(key = "v1:method:<self.tenant>:<id>", ttl = 1m, skip(self))]
    #[inline]
    async fn method(&self, id: u64) -> Answer {
        self.db.read(id).await
    }

    #[cache(key = "v1:shared-self:<id>", ttl = 1m, skip(self), stale = 1m)]
    async fn shared(self: Arc<Self>, id: u64) -> Answer {
        self.db.read(id).await
    }

    #[cache(key = "v1:background:<name>:<page>", ttl = 1m, stale = 1m, skip(self, other))]
    #[tracing::instrument(skip(self, other))]
    async fn background<'a>(
        &'a self,
        name: &'a str,
        mut page: u64,
        other: Option<&'a Db>,
    ) -> Answer {
        let name: &'a str = name;
        page += name.len() as u64;
        assert_eq!(self.tenant, "a");
        other.unwrap_or(&self.db).read(page).await
    }

    #[cache(key = "v1:secret:<#token>", ttl = 1m, skip(self), cache = self.secrets)]
    async fn secret(&self, token: &str) -> Answer {
        self.db.read(token.len() as u64).await
    }

    #[invalidate(key = "v1:secret:<#token>", cache = self.secrets)]
    async fn revoke(&mut self, token: &str) {
        self.tenant.clear();
    }
}

trait Native {
    fn native(&self, id: u64) -> impl Future<Output = Answer> + Send;
}

impl Native for Repo {
    #[cache(key = "v1:native:<id>", ttl = 1m, skip(self))]
    async fn native(&self, id: u64) -> Answer {
        self.db.read(id).await
    }
}

#[async_trait]
trait Boxed: Sync {
    async fn boxed(&self, id: u64, pair: (u8, String), ignored: u8) -> Answer;
    async fn boxed_stale(&self, name: &str, ignored: u8) -> Answer;
    async fn boxed_many(&self, ids: &[u64]) -> Result<HashMap<u64, crate::support::Row>, Down>;
    async fn change(&self, id: u64);

    #[cache(key = "v1:provided:<id>", ttl = 1m, skip(self, db))]
    async fn provided(&self, db: &Db, id: u64) -> Answer {
        db.read(id).await
    }
}

#[async_trait]
impl Boxed for Repo {
    #[cache(key = "v1:boxed:<self.tenant>:<id>:<low>:<high>", ttl = 1m, tag = "boxed:<return.id>", skip(self))]
    async fn boxed(&self, mut id: u64, (low, high): (u8, String), _: u8) -> Answer {
        id += u64::from(low) + high.len() as u64;
        self.db.read(id).await
    }

    #[tracing::instrument(skip(self))]
    #[cache(key = "v1:boxed-stale:<name>", ttl = 1m, stale = 1m, skip(self))]
    async fn boxed_stale(&self, name: &str, _: u8) -> Answer {
        self.db.read(name.len() as u64).await
    }

    #[cache(key = "v1:boxed-many:<ids[]>", ttl = 1m, batch, skip(self))]
    async fn boxed_many(&self, ids: &[u64]) -> Result<HashMap<u64, crate::support::Row>, Down> {
        self.db.read_many(ids).await
    }

    #[invalidate(tag = "boxed:<id>")]
    async fn change(&self, id: u64) {
        self.db.write(id);
    }
}

#[cache(key = "v1:generic:<id>", ttl = 1m, skip(db))]
async fn generic_source<D>(db: D, id: u64) -> Answer
where
    D: AsRef<Db> + Send + Sync,
{
    db.as_ref().read(id).await
}

struct Table<T>(PhantomData<T>);

impl<T: Sync> Table<T> {
    #[cache(key = "v1:count", ttl = 1m, skip(self, db))]
    async fn count(&self, db: impl AsRef<Db> + Send + Sync) -> Answer {
        db.as_ref().read(size_of::<T>() as u64).await
    }
}

#[derive(Key)]
#[key("everything")]
struct Everything;

#[cache(key = "v1:default", tag = Everything, ttl = 1m, skip(db, T))]
async fn default_of<T: Value + Default>(db: &Db) -> Result<T, Down> {
    db.read(0).await?;
    Ok(T::default())
}

/// Its arguments are named like the generated code's variables.
#[cache(key = "v1:names:<key>:<call>:<load>:<value>:<out>:<type>", ttl = 1m, skip(shape), tag = "t:<value>:<return.id>")]
async fn names(
    shape: &Db,
    key: u8,
    call: u8,
    load: u8,
    (value, out): (String, u8),
    r#type: u8,
) -> Answer {
    drop(value);
    shape.read((key + call + load + out + r#type).into()).await
}

#[cache(key = "v1:pattern:<left>:<right>", ttl = 1m, refresh_ahead = 10%, skip(db))]
async fn pattern(db: &Db, (left, right): (u64, u64), _: bool) -> Answer {
    db.read(left + right).await
}

#[tracing::instrument(skip(db))]
#[cache(key = "v1:above:<id>", ttl = 1m, skip(db))]
async fn instrumented_above(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:below:<id>", ttl = 1m, skip(db))]
#[tracing::instrument(skip(db))]
async fn instrumented_below(db: &Db, id: u64) -> Answer {
    db.read(id).await
}

#[cache(key = "v1:unsendable-error:<id>", ttl = 1m, skip(db))]
async fn unsendable_error(db: &Db, id: u64) -> Result<u32, Rc<str>> {
    Ok(db.read(id).await.version())
}

#[cache(key = "v1:borrowed-error:<text>", ttl = 1m, skip(db))]
async fn borrowed_error<'a>(db: &Db, text: &'a str) -> Result<u32, &'a str> {
    db.read(0).await.map(|_| 1).map_err(|Down| text)
}

#[cache(key = "v1:coerced:<text>", ttl = 1m, skip(db))]
async fn coerced_error(
    db: &Db,
    text: &str,
) -> Result<u64, Box<dyn std::error::Error + Send + Sync>> {
    if db.read(0).await.is_err() {
        return Err(Box::new(std::fmt::Error));
    }
    Ok(text.parse()?)
}

#[cache(key = "v1:late:<name>", ttl = 1m, keep = |row| row.id == name.len() as u64, skip(db))]
async fn argument_in_a_closure(db: &Db, name: String) -> Answer {
    const UNCHANGED: u64 = 0;
    db.read(name.len() as u64 + UNCHANGED).await
}

#[cache(key = "v1:items:<id>", ttl = 1m, stale = 1m, skip(db, adjust))]
async fn items_in_the_background(
    db: &Db,
    id: u64,
    adjust: Arc<dyn Fn(&u64) -> u64 + Send + Sync>,
) -> Answer {
    use std::convert::{self};
    db.read(convert::identity(adjust(&id))).await
}

fn fibonacci_boxed(db: &Db, n: u64) -> BoxFuture<'_, u64> {
    Box::pin(fibonacci(db, n))
}

#[cache(key = "v1:fibonacci:<n>", ttl = 1m, lock, skip(db))]
async fn fibonacci(db: &Db, n: u64) -> u64 {
    db.read(n).await.version();
    if n < 2 { n } else { fibonacci_boxed(db, n - 1).await + Box::pin(fibonacci(db, n - 2)).await }
}

macro_rules! cached_getter {
    ($name:ident, $key:literal, $ttl:expr, $output:ty) => {
        #[cache(key = $key, ttl = $ttl, skip(db))]
        async fn $name(db: &Db, id: u64) -> $output {
            db.read(id).await
        }
    };
}

cached_getter!(from_a_macro, "v1:macro:<id>", 60, Answer);

mod renamed {
    pub use cached_runtime as caching;
}

#[derive(Key)]
#[key("v1:declared:<name>", crate = renamed::caching)]
struct NameKey<'a> {
    name: &'a str,
}

#[cache(key = NameKey { name: &name }, ttl = Duration::from_secs(limit), skip(db, limit), crate = renamed::caching)]
async fn declared(db: &Db, name: String, limit: u64) -> Answer {
    let _ = limit;
    db.read(name.into_bytes().len() as u64).await
}

#[invalidate(key = NameKey { name })]
async fn opaque_writer(name: &str) -> impl PartialEq<u8> + Send + use<> {
    7
}

#[cache(key = "v1:large:<id>", ttl = 1m, lock, tag = "large:<id>")]
async fn large(id: u64) -> u8 {
    large_body(id).await
}

async fn large_body(id: u64) -> u8 {
    let buffer = [id.to_le_bytes()[0]; 8000];
    tokio::task::yield_now().await;
    std::hint::black_box(&buffer)[1]
}

impl AsRef<Self> for Db {
    fn as_ref(&self) -> &Self {
        self
    }
}

on_stores! { [embedded]
    async fn methods(_, db) {
        let repo = Arc::new(Repo::new(db));
        loads_once(db, || repo.method(1)).await;
        loads_once(db, || repo.clone().shared(1)).await;
        loads_once(db, || repo.background("name", 1, None)).await;
        loads_once(db, || repo.native(1)).await;
    }

    async fn async_trait_methods(_, db) {
        let repo: &dyn Boxed = &Repo::new(db);
        loads_once(db, || repo.boxed(1, (1, "a".into()), 0)).await;
        loads_once(db, || repo.boxed(1, (0, "ab".into()), 0)).await;
        loads_once(db, || repo.boxed_stale("name", 0)).await;
        loads_once(db, || repo.boxed_many(&[1, 2])).await;
        loads_once(db, || repo.provided(db, 1)).await;
        repo.change(3).await;
        assert_eq!(repo.boxed(1, (1, "a".into()), 0).await.version(), 1);
    }

    async fn free_functions(_, db) {
        loads_once(db, || generic_source(db, 1)).await;
        loads_once(db, || names(db, 1, 2, 3, ("a".into(), 4), 5)).await;
        loads_once(db, || pattern(db, (1, 2), true)).await;
        loads_once(db, || instrumented_above(db, 1)).await;
        loads_once(db, || instrumented_below(db, 1)).await;
        loads_once(db, || argument_in_a_closure(db, "name".into())).await;
        loads_once(db, || items_in_the_background(db, 1, Arc::new(|id| *id))).await;
        loads_once(db, || from_a_macro(db, 1)).await;
        loads_once(db, || declared(db, "name".into(), 60)).await;
        assert!(opaque_writer("name").await == 7);
        loads_once(db, || declared(db, "name".into(), 60)).await;
    }

    async fn errors_need_no_trait(_, db) {
        loads_once(db, || async { unsendable_error(db, 1).await.ok() }).await;
        loads_once(db, || borrowed_error(db, "text")).await;
        loads_once(db, || async { coerced_error(db, "12").await.ok() }).await;
    }

    async fn an_aliased_error_is_not_cached(_, db) {
        db.set_down(true);
        assert_eq!(instrumented_above(db, 1).await, Err(Down));
        db.set_down(false);
        assert_eq!(instrumented_above(db, 1).await.version(), 0);
    }

    async fn an_explicit_cache_keeps_its_entries_to_itself(_, db) {
        let mut repo = Repo::new(db);
        loads_once(db, || repo.secret("token")).await;
        assert_eq!(Cache::current().stats().await.templates, []);
        repo.revoke("token").await;
        loads_once(db, || repo.secret("token")).await;
    }
}

on_both_stores! {
    async fn recursion_loads_each_step_once(_, db) {
        assert_eq!(fibonacci(db, 20).await, 6765);
        assert_eq!(db.loads(), 21);
    }

    async fn instantiations_do_not_decode_each_other(_, db) {
        loads_once(db, || default_of::<u8>(db)).await;
        loads_once(db, || default_of::<u64>(db)).await;
        loads_once(db, || Table::<u8>(PhantomData).count(db)).await;
        loads_once(db, || Table::<u16>(PhantomData).count(db)).await;
    }
}

#[test]
fn the_future_is_the_body_and_a_little() {
    let added = size_of_val(&large(1)) - size_of_val(&large_body(1));
    assert!(added <= 128, "{added} bytes");
}

#[derive(cached_runtime::Key)]
#[key("v1:asked:<id>")]
struct Asked {
    id: u64,
}

struct Request {
    id: u64,
    attempt: u8,
}

impl Request {
    const fn id(&self) -> u64 {
        self.id
    }
}

#[cache(key = Asked { id: request.id() }, ttl = 1m)]
async fn through_a_getter(request: &Request) -> String {
    format!("{} {}", request.id(), request.id() + 1)
}

#[cache(key = "v1:taken-apart:<request.id>", ttl = 1m)]
async fn taken_apart(request: Request) -> u64 {
    let borrowed = &request;
    let Request { id, attempt: _ } = borrowed;
    *id
}

on_stores! { [embedded]
    async fn a_body_may_reach_the_named_part_in_other_ways(_, _) {
        for request in [1, 2].map(|attempt| Request { id: 7, attempt }) {
            assert_eq!(through_a_getter(&request).await, "7 8", "attempt {}", request.attempt);
            assert_eq!(taken_apart(request).await, 7);
        }
        assert_eq!(crate::support::get_template_stats("v1:asked:<id>").await.loads, 1);
    }
}

#[cache(key = "v1:type-name", ttl = 1h, local = 1h, skip(T))]
async fn name_of<T>() -> String {
    std::any::type_name::<T>().to_owned()
}

#[cache(key = "v1:type-name", ttl = 1h, local = 1h)]
async fn any_name() -> String {
    String::new()
}

on_both_stores! {
    async fn a_reader_without_type_arguments_lets_no_instantiation_have_another_ones_value(_, _) {
        crate::support::wait_until("the local tier serves", async || {
            name_of::<u8>().await;
            crate::support::get_template_stats("v1:type-name").await.local_hits > 0
        })
        .await;
        assert_eq!(any_name().await, "u8");
        assert_eq!(name_of::<i64>().await, "i64");
    }
}

#[cache(key = "v1:never-fails:<id>", ttl = 1h)]
async fn never_fails(id: u64) -> Result<u64, !> {
    Ok(id)
}

#[tokio::test]
async fn an_error_that_cannot_exist_makes_no_code_unreachable() {
    assert_eq!(Cache::for_test().scope(never_fails(1)).await, Ok(1));
}
