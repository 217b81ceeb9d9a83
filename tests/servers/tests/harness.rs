//! The harness does what other tests rely on it to do.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use test_servers::{Cluster, Proxy, Sentinel, Server, redis, wait_until};

fn connect(port: u16) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

#[derive(Debug, PartialEq)]
enum Ping {
    Answered,
    Silent,
    Closed,
}

fn ping_within(mut stream: &TcpStream, timeout: Duration) -> Ping {
    let _ = stream.set_read_timeout(Some(timeout));
    let mut reply = [0; 7];
    match stream.write_all(b"PING\r\n").and_then(|()| stream.read_exact(&mut reply)) {
        Ok(()) => Ping::Answered,
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ping::Silent,
        Err(_) => Ping::Closed,
    }
}

fn ping(stream: &TcpStream) -> Ping {
    ping_within(stream, Duration::from_secs(10))
}

fn is_silent(stream: &TcpStream) -> bool {
    ping_within(stream, Duration::from_millis(50)) == Ping::Silent
}

fn redirect(node: &Server, key: &str) -> String {
    let error = redis::cmd("GET").arg(key).exec(&mut node.connection()).unwrap_err();
    error.code().unwrap().to_owned()
}

#[test]
fn a_restart_keeps_only_what_was_saved() {
    let mut server = Server::start();
    server.command::<()>(&["SET", "saved", "1"]);
    server.command::<()>(&["SAVE"]);
    server.command::<()>(&["SET", "lost", "1"]);
    server.command::<()>(&["SETEX", "also lost", "60", "1"]);
    assert_eq!((server.calls("SET"), server.calls("get")), (2, 0));
    server.restart();
    assert_eq!(server.keys(), ["saved"]);
    assert_eq!(ping(&connect(server.port())), Ping::Answered);
}

#[test]
fn the_admin_gets_past_passwords_and_acls() {
    for args in [
        "--requirepass secret --maxmemory 8mb",
        "--user default off --user app on >secret ~app:* +get",
    ] {
        let server = Server::with_args(&args.split(' ').collect::<Vec<_>>());
        server.command::<()>(&["SET", "key", "1"]);
        let mut stranger = redis::Client::open(server.url()).unwrap();
        let error = redis::cmd("GET").arg("key").exec(&mut stranger).unwrap_err();
        assert_eq!(error.code(), Some("NOAUTH"));
    }
}

#[test]
#[should_panic(expected = "no-such-option")]
fn a_failed_start_shows_the_log() {
    Server::with_args(&["--no-such-option", "1"]);
}

#[test]
fn a_frozen_server_is_silent_and_can_be_dropped() {
    let server = Server::start();
    server.freeze();
    assert!(is_silent(&connect(server.port())));
    server.thaw();
    let stream = connect(server.port());
    assert_eq!(ping(&stream), Ping::Answered);
    server.freeze();
    server.freeze();
    drop(server);
    assert_eq!(ping(&stream), Ping::Closed);
}

#[test]
fn a_tls_server_refuses_plain_text() {
    let server = Server::with_tls(true);
    assert!(server.url().starts_with("rediss://"));
    assert!(server.certificates().ca.starts_with(b"-----BEGIN CERTIFICATE"));
    assert_eq!(server.info("role"), "master");
    assert_eq!(ping(&connect(server.port())), Ping::Closed);
}

#[test]
fn slots_migrate_in_steps() {
    for cluster in [Cluster::start(3, 1), Cluster::with_tls(3)] {
        assert_eq!(cluster.primaries().len(), 3);
        let (slot, nodes) = (cluster.slot_of("foo"), cluster.nodes());
        assert_eq!((slot, cluster.owner_of("foo")), (12182, 2));
        nodes[2].command::<()>(&["SET", "foo", "1"]);

        cluster.begin_migration(slot, 0);
        cluster.migrate_keys(slot);
        assert_eq!(redirect(&nodes[2], "foo"), "ASK");
        cluster.finish_migration(slot);
        assert_eq!(redirect(&nodes[2], "foo"), "MOVED");

        cluster.move_slot(slot, 1);
        assert_eq!(cluster.owner_of("foo"), 1);
        assert_eq!(nodes[1].command::<u8>(&["GET", "foo"]), 1);
    }
}

#[test]
fn a_replica_takes_over_from_a_live_or_dead_primary() {
    let mut cluster = Cluster::start(3, 1);
    let first = cluster.owner_of("foo");
    let second = cluster.replica_of(first);
    cluster.promote(second);
    assert_eq!(cluster.owner_of("foo"), second);
    assert_eq!(cluster.replica_of(second), first);

    cluster.nodes_mut()[second].kill();
    cluster.promote(first);
    assert_eq!(cluster.owner_of("foo"), first);
    cluster.nodes()[first].command::<()>(&["SET", "foo", "1"]);
    cluster.nodes_mut()[second].restart();
    assert_eq!(cluster.owner_of("foo"), first);
}

#[test]
fn a_failover_loses_the_writes_after_a_stall() {
    for mut sentinel in [Sentinel::start(), Sentinel::with_tls()] {
        sentinel.primary().command::<()>(&["SET", "kept", "1"]);
        sentinel.stall_replication();
        sentinel.primary().command::<()>(&["SET", "lost", "1"]);
        sentinel.failover();
        assert_eq!(sentinel.primary().info("role"), "master");
        assert_eq!(sentinel.primary().keys(), ["kept"]);
        sentinel.primary_mut().restart();
        sentinel.sentinel_mut().restart();
    }
}

#[test]
fn the_sentinel_replaces_a_dead_primary_by_itself() {
    let mut sentinel = Sentinel::start();
    let replica = sentinel.replica().port();
    sentinel.primary_mut().kill();
    // The replica is not asked, because its promotion closes its clients' connections.
    let named = || {
        sentinel.sentinel().command::<(String, u16)>(&[
            "SENTINEL",
            "GET-MASTER-ADDR-BY-NAME",
            "cache",
        ])
    };
    wait_until("a promotion", || named().1 == replica);
    sentinel.failover();
    assert_eq!(sentinel.primary().port(), replica);
}

#[test]
fn the_proxy_cuts_swallows_and_heals() {
    let server = Server::start();
    let proxy = Proxy::start(server.port());
    let (used, idle) = (connect(proxy.port()), connect(proxy.port()));
    assert_eq!((ping(&used), ping(&idle)), (Ping::Answered, Ping::Answered));

    proxy.black_hole();
    let late = connect(proxy.port());
    // More than the socket buffers hold, so the proxy has surely read some before it heals.
    for mut stream in [&used, &late] {
        stream.write_all(&vec![b'\n'; 32 << 20]).unwrap();
        assert!(is_silent(stream));
    }
    proxy.heal();
    assert_eq!((ping(&used), ping(&late)), (Ping::Closed, Ping::Closed));
    assert_eq!(ping(&idle), Ping::Answered);

    proxy.cut();
    assert_eq!(ping(&idle), Ping::Closed);
    assert_eq!(ping(&connect(proxy.port())), Ping::Answered);
}

#[test]
fn the_proxy_overlaps_delays() {
    let server = Server::start();
    let proxy = Proxy::start(server.port());
    proxy.delay(Duration::from_millis(100));
    let mut stream = connect(proxy.port());
    let start = Instant::now();
    assert_eq!(ping(&stream), Ping::Answered);
    assert!(start.elapsed() >= Duration::from_millis(200));

    // One delay after another would take ten seconds.
    for _ in 0..100 {
        stream.write_all(b"PING\r\n").unwrap();
        std::thread::sleep(Duration::from_millis(1));
    }
    stream.read_exact(&mut [0; 700]).unwrap();
    assert!(start.elapsed() < Duration::from_secs(5));
}
