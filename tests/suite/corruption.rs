//! A server that is full, evicts, forgets or holds garbage.

use cached_runtime::{Cache, Delivery, Options, key};
use futures_util::future::join_all;
use test_servers::Server;
use test_servers::redis::Commands;

use crate::support::rows::App;
use crate::support::{Db, connect, logs, ms};

const RECORDS: [&str; 6] = [
    "v1:served:1",
    "!tag:{served:1}",
    "!members:{served:1}",
    "!tag:{served-group:1}",
    "!members:{served-group:1}",
    "!log:0",
];

fn start() -> (Server, App) {
    let server = Server::start();
    let app = App::new(connect(&server.url()), &Db::default());
    (server, app)
}

#[tokio::test]
async fn forgotten_scripts_and_data() {
    let (server, app) = start();
    for command in [&["SCRIPT", "FLUSH"][..], &["FLUSHALL"], &["CLIENT", "KILL", "TYPE", "NORMAL"]]
    {
        app.exercise(1).await;
        server.command::<()>(command);
    }
    app.exercise(1).await;
}

#[tokio::test]
async fn any_record_may_hold_garbage_or_another_type() {
    let (server, app) = start();
    let mut connection = server.connection();
    for name in RECORDS {
        for garbage in [&b""[..], b"x", &[0xCA, 1], &[0xFF; 500], &[0xCA, 1].repeat(50)] {
            app.warm(1).await;
            let () = connection.set(name, garbage).unwrap();
            app.exercise(1).await;
        }
        let () = connection.unlink(name).unwrap();
        let () = connection.hset(name, "field", "value").unwrap();
        app.exercise(1).await;
    }
}

#[tokio::test]
async fn a_truncated_or_oversized_entry_is_a_miss_and_is_replaced() {
    let (server, app) = start();
    let mut connection = server.connection();
    app.warm(1).await;
    let whole: Vec<u8> = connection.get(RECORDS[0]).unwrap();
    let oversized = [whole.clone(), vec![0; 9 << 20]].concat();
    for damaged in (0..whole.len()).map(|len| &whole[..len]).chain([&oversized[..]]) {
        let () = connection.set(RECORDS[0], damaged).unwrap();
        assert_eq!(
            (app.is_hit(1).await, app.is_hit(1).await),
            (false, true),
            "{} bytes",
            damaged.len()
        );
    }
}

#[tokio::test]
async fn a_full_server_still_takes_invalidations() {
    let (server, app) = start();
    app.warm(1).await;
    app.warm(2).await;
    let mut hold = app.db.hold_next();
    let slow = tokio::spawn({
        let app = app.clone();
        async move { app.read(12).await }
    });
    hold.reached().await;

    server.command::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    app.write_by_key(1).await;
    app.write_by_tag(12).await;
    assert_eq!(app.cache.flush(ms(1)).await, Delivery::Delivered);
    assert_eq!((app.read(1).await, app.is_hit(2).await), (1, false));
    assert_eq!(logs::lines_with(&format!(":{}: it is full", server.port())).len(), 1);

    server.command::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    drop(hold);
    assert_eq!((slow.await.unwrap(), app.read(12).await), (0, 1));
}

#[tokio::test]
async fn eviction_under_pressure_loses_no_invalidation() {
    for policy in ["allkeys-lru", "allkeys-random"] {
        let (server, app) = start();
        app.exercise(1000).await;
        let limit = server.info("used_memory").parse::<u64>().unwrap() + 600_000;
        server.command::<()>(&["CONFIG", "SET", "maxmemory-policy", policy]);
        server.command::<()>(&["CONFIG", "SET", "maxmemory", &limit.to_string()]);
        for round in 0..20 {
            for ids in [0..50, 50..100] {
                assert_eq!(join_all(ids.map(|id| app.read(id))).await, [round; 50]);
            }
            press(&app.cache, round).await;
            join_all((0..50).map(|id| app.write_by_key(id))).await;
            join_all((50..100).map(|id| app.write_by_tag(id))).await;
        }
        assert!(server.info("evicted_keys").parse::<u64>().unwrap() > 500);
    }
}

#[tokio::test]
async fn the_readers_of_a_large_value_share_its_transfer() {
    let (server, app) = start();
    let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(200_000).collect();
    assert!(app.cache.set(key!("v1:large"), noise.clone(), Options::ttl(ms(60_000))).await);
    let copies = join_all((0..100).map(|_| app.cache.get::<String>(key!("v1:large")))).await;
    assert!(copies.iter().all(|copy| copy.as_ref() == Some(&noise)));
    assert!(server.info("total_net_output_bytes").parse::<usize>().unwrap() < 10 * noise.len());
}

async fn press(cache: &Cache, round: u32) {
    for number in 0..100 {
        cache
            .set(key!("v1:ballast:<round>:<number>"), "x".repeat(2000), Options::ttl(ms(60_000)))
            .await;
    }
}
