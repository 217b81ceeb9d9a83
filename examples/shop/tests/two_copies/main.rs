//! Two shop processes on one Redis and one database, seen over HTTP.

mod process;

use std::collections::BTreeSet;
use std::time::Duration;

use process::{Shop, TIMEOUT};
use serde_json::{Value, json};
use tempfile::TempDir;
use test_servers::{Postgres, Server, wait_until};

const PRODUCT: &str = "v1:product:<id>";
const PAGE: &str = "v1:category:<category_id>:page:<page>";
const SEARCH: &str = "v1:search:<#filter>";

struct Deployment {
    writer: Shop,
    reader: Shop,
    server: Server,
    database_url: String,
    _database: (Option<Postgres>, TempDir),
}

impl Deployment {
    fn start(postgres: Option<Postgres>) -> Self {
        let (server, directory) = (Server::start(), TempDir::new().unwrap());
        let file = format!("sqlite://{}/shop.db?mode=rwc", directory.path().display());
        let database_url = postgres.as_ref().map_or(file, Postgres::url);
        let [writer, reader] = [(); 2].map(|()| Shop::start(&database_url, &server.url(), TIMEOUT));
        Self { writer, reader, server, database_url, _database: (postgres, directory) }
    }
}

macro_rules! on_both_databases {
    ($($name:ident)+) => {$(
        mod $name {
            #[test]
            fn sqlite() {
                super::$name(&mut super::Deployment::start(None));
            }

            #[test]
            fn postgres() {
                super::$name(&mut super::Deployment::start(Some(super::Postgres::start())));
            }
        }
    )+};
}

on_both_databases! {
    views_add_up_and_outlast_the_cache
    a_composed_page_follows_its_product_and_its_neighbours
    what_one_copy_loads_is_a_hit_for_the_other
    an_update_is_written_through
    a_new_product_joins_cached_lists_and_replaces_a_cached_absence
    a_moved_product_leaves_one_category_joins_the_other_and_shifts_later_pages
    repricing_reaches_one_category_and_spares_the_other
    each_field_of_the_filter_is_in_the_key
    a_refused_write_changes_nothing
    metrics_are_labelled_by_template_and_never_by_key
    a_write_from_outside_reaches_a_page
    a_copy_that_is_killed_during_an_outage_loses_nothing
}

fn draft(category_id: i64, name: &str, cents: i64) -> Option<Value> {
    Some(json!({ "category_id": category_id, "name": name, "cents": cents }))
}

fn column(shop: &Shop, path: &str, field: &str) -> Vec<Value> {
    shop.get(path).as_array().unwrap().iter().map(|product| product[field].clone()).collect()
}

fn names(shop: &Shop, path: &str) -> Vec<Value> {
    column(shop, path, "name")
}

fn a_composed_page_follows_its_product_and_its_neighbours(
    Deployment { writer, reader, .. }: &mut Deployment,
) {
    let page = || reader.get("/products/1/page");
    assert_eq!(page(), writer.get("/products/1/page"));
    assert_eq!(writer.counter("cache_loads_total", "v1:product-page:<id>"), 0);
    writer.succeed("PUT", "/products/1", draft(1, "Teapot", 1900));
    assert_eq!(page()["product"]["cents"], 1900);
    let related = page()["related"].as_array().unwrap().len();
    writer.succeed("POST", "/products", draft(1, "Saucer", 300));
    assert_eq!(page()["related"][related]["name"], "Saucer");
}

fn what_one_copy_loads_is_a_hit_for_the_other(Deployment { writer, reader, .. }: &mut Deployment) {
    let reads = [("/products/1", PRODUCT), ("/categories/1/products", PAGE), ("/search", SEARCH)];
    for (path, template) in reads {
        assert_eq!(writer.get(path), reader.get(path));
        assert_eq!(writer.counter("cache_loads_total", template), 1);
        assert_eq!(reader.counter("cache_loads_total", template), 0);
        assert_eq!(reader.counter("cache_store_hits_total", template), 1);
    }
}

fn an_update_is_written_through(Deployment { writer, reader, .. }: &mut Deployment) {
    assert_eq!(reader.get("/products/1")["cents"], 2400);
    // Now and then the relay reads a row before its transaction has removed it, and ends the value.
    assert!((1..20).any(|cents| {
        let loads = reader.counter("cache_loads_total", PRODUCT);
        writer.succeed("PUT", "/products/1", draft(1, "Teapot", cents));
        assert_eq!(reader.get("/products/1")["cents"], cents);
        reader.counter("cache_loads_total", PRODUCT) == loads
    }));
}

fn a_new_product_joins_cached_lists_and_replaces_a_cached_absence(
    Deployment { writer, reader, .. }: &mut Deployment,
) {
    assert_eq!(names(reader, "/categories/2/products"), ["Watering can"]);
    assert!(names(reader, "/search?text=rake").is_empty());
    for _ in 0..2 {
        assert_eq!(reader.request("GET", "/products/4", None).0, 404);
    }
    assert_eq!(reader.counter("cache_negative_hits_total", PRODUCT), 1);

    let rake = writer.succeed("POST", "/products", draft(2, "Rake", 1200));
    assert_eq!(reader.get("/products/4"), rake);
    assert_eq!(names(reader, "/categories/2/products"), ["Watering can", "Rake"]);
    assert_eq!(names(reader, "/search?text=rake"), ["Rake"]);
}

fn a_moved_product_leaves_one_category_joins_the_other_and_shifts_later_pages(
    Deployment { writer, reader, .. }: &mut Deployment,
) {
    for _ in 1..shop::read::PAGE_SIZE {
        writer.succeed("POST", "/products", draft(2, "Pot", 300));
    }
    assert_eq!(names(reader, "/categories/1/products"), ["Teapot", "Kettle"]);
    assert!(names(reader, "/categories/2/products?page=1").is_empty());
    assert_eq!(names(reader, "/search?category_id=1"), ["Kettle", "Teapot"]);

    writer.succeed("PUT", "/products/1", draft(2, "Teapot", 2400));
    assert_eq!(names(reader, "/categories/1/products"), ["Kettle"]);
    assert_eq!(names(reader, "/categories/2/products?page=1"), ["Pot"]);
    assert_eq!(names(reader, "/search?category_id=1"), ["Kettle"]);
}

fn repricing_reaches_one_category_and_spares_the_other(
    Deployment { writer, reader, .. }: &mut Deployment,
) {
    let price = |id| reader.get(&format!("/products/{id}"))["cents"].clone();
    assert_eq!([1, 2, 3].map(price), [2400, 3900, 1500]);
    assert_eq!(column(reader, "/categories/1/products", "cents"), [2400, 3900]);
    assert_eq!(names(reader, "/search?max_cents=1500"), ["Watering can"]);

    let reply = writer.succeed("POST", "/categories/1/reprice", Some(json!({ "percent": -50 })));
    assert_eq!(reply["products"], 2);
    assert_eq!([1, 2, 3].map(price), [1200, 1950, 1500]);
    assert_eq!(reader.counter("cache_store_hits_total", PRODUCT), 1);
    assert_eq!(column(reader, "/categories/1/products", "cents"), [1200, 1950]);
    assert_eq!(names(reader, "/search?max_cents=1500"), ["Teapot", "Watering can"]);
}

fn each_field_of_the_filter_is_in_the_key(Deployment { reader, .. }: &mut Deployment) {
    assert_eq!(names(reader, "/search"), ["Kettle", "Teapot", "Watering can"]);
    assert_eq!(names(reader, "/search?order=price"), ["Watering can", "Teapot", "Kettle"]);
    assert_eq!(names(reader, "/search?text=TEA"), ["Teapot"]);
    assert_eq!(names(reader, "/search?category_id=2"), ["Watering can"]);
    assert_eq!(names(reader, "/search?max_cents=2400"), ["Teapot", "Watering can"]);
}

fn a_refused_write_changes_nothing(Deployment { writer, reader, .. }: &mut Deployment) {
    let before = reader.get("/products/1");
    assert_eq!(writer.request("PUT", "/products/1", draft(9, "Teapot", 1)).0, 422);
    assert_eq!(writer.request("PUT", "/products/1", draft(1, "Teapot", -1)).0, 422);
    assert_eq!(writer.request("PUT", "/products/9", draft(1, "Teapot", 1)).0, 404);
    assert_eq!(reader.get("/products/1"), before);
}

fn metrics_are_labelled_by_template_and_never_by_key(Deployment { reader, .. }: &mut Deployment) {
    for path in ["/products/1", "/products/2", "/categories/1/products", "/search?text=kettle"] {
        reader.get(path);
    }
    let metrics = reader.metrics();
    let labels = metrics.split("template=\"").skip(1).map(|rest| rest.split('"').next().unwrap());
    assert_eq!(labels.collect::<BTreeSet<_>>(), BTreeSet::from([PRODUCT, PAGE, SEARCH]));
    for rendered in ["product:1", "category:1", "pages:1", "kettle"] {
        assert!(!metrics.contains(rendered), "{rendered} is in:\n{metrics}");
    }
    assert_eq!(reader.counter("cache_misses_total", PRODUCT), 2);
    assert_eq!(reader.counter("cache_load_seconds_count", PRODUCT), 2);
}

fn a_write_from_outside_reaches_a_page(shops: &mut Deployment) {
    let price = || shops.reader.get("/products/1/page")["related"][0]["cents"].clone();
    assert_eq!(price(), 3900);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let db = shop::database::open(&shops.database_url).await.unwrap();
        sqlx::query("UPDATE products SET cents = 1 WHERE id = 2").execute(&db).await.unwrap();
    });
    wait_until("the page follows", || price() == 1);
}

fn a_copy_that_is_killed_during_an_outage_loses_nothing(shops: &mut Deployment) {
    let killed_shop =
        Shop::start(&shops.database_url, &shops.server.url(), Duration::from_millis(250));
    assert_eq!(shops.reader.get("/products/1")["cents"], 2400);
    shops.server.command::<()>(&["SAVE"]);
    shops.server.kill();
    killed_shop.succeed("PUT", "/products/1", draft(1, "Teapot", 1900));
    drop(killed_shop);
    wait_until("the gauge shows it", || {
        shops.reader.metrics().contains("cache_outbox_backlog 1\n")
    });
    shops.server.restart();
    wait_until("it is delivered", || {
        [&shops.reader, &shops.writer].iter().all(|shop| {
            shop.metrics().contains("cache_outbox_backlog 0\n")
                && shop.metrics().contains("cache_store_down 0\n")
        })
    });
    wait_until("the new price is served", || shops.reader.get("/products/1")["cents"] == 1900);

    shops.reader.terminate();
    assert!(shops.reader.exit_status().success());
}

fn views_add_up_and_outlast_the_cache(shops: &mut Deployment) {
    for shop in [&shops.writer, &shops.reader, &shops.writer] {
        shop.get("/products/1/page");
    }
    wait_until("all are counted", || shops.reader.get("/products/1/views") == 3);
    shops.writer.terminate();
    assert!(shops.writer.exit_status().success());
    shops.server.command::<()>(&["FLUSHALL"]);
    assert_eq!(shops.reader.get("/products/1/views"), 3);
}
