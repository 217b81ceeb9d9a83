//! The rights that the manual asks for, and the messages when some are missing.

use std::collections::BTreeSet;

use cached_runtime::{BloomFilter, Cache, Counter, Delivery, cache, key};
use test_servers::redis::Value;
use test_servers::{Cluster, Server};

use crate::connecting::{fails, with_login};
use crate::support::rows::App;
use crate::support::{Db, ms, wait_until};

/// The first is for every server, the second for a Cluster, and the third for one of Redis 7 or later.
fn documented_rules() -> Vec<Vec<&'static str>> {
    let lines = include_str!("../../docs/deployment.md").lines();
    lines
        .filter(|line| line.starts_with("ACL SETUSER"))
        .map(|line| line.split(' ').collect())
        .collect()
}

#[cache(key = "v1:brief-member:<id>", ttl = 50ms, tag = "brief-members")]
async fn brief(id: u64) -> u64 {
    id
}

#[cache(key = "v1:lasting-member", ttl = 1h, tag = "brief-members")]
async fn lasting() -> u64 {
    0
}

/// Returns the commands that the servers have run.
async fn use_everything(servers: &[&Server]) -> BTreeSet<String> {
    static FILTER: BloomFilter = BloomFilter::new("permitted", 100, 0.01);
    let connect = || {
        let builder =
            with_login(servers[0], "shop:change-me").namespace("shop").timeout(ms(20_000));
        App::new(builder.build().unwrap(), &Db::default())
    };
    let (app, mut id) = (connect(), 0);
    app.exercise(1).await;
    app.warm_local(1).await;
    app.write_local(1).await;
    let rest = async {
        FILTER
            .rebuild(async || futures_util::stream::iter([Ok::<u64, std::io::Error>(1)]))
            .await
            .unwrap();
        assert!(!FILTER.contains(2_u64).await);
        static VIEWS: Counter<u64> = Counter::new("permitted");
        VIEWS.add(&1, 1);
        assert!(VIEWS.write_now(async |_| std::io::Result::Ok(())).await);
        lasting().await;
        wait_until("a member is pruned", async || {
            id += 1;
            brief(id).await;
            servers.iter().any(|server| server.calls("zremrangebyrank") > 0)
        })
        .await;
        Cache::current().tag_members(key!("served:1")).await.unwrap();
    };
    app.cache.scope(rest).await;
    // For a while after it has connected, a writer publishes to every node.
    wait_until("it counts the listeners", async || {
        app.write_local(1).await;
        servers.len() == 1 || servers.iter().any(|server| server.calls("pubsub") > 0)
    })
    .await;
    assert_eq!(app.cache.clear().await, Delivery::Delivered);
    assert_eq!(app.cache.stats().await.servers.len(), servers.len());

    let mut used = BTreeSet::new();
    for server in servers {
        assert_eq!(server.command::<Vec<Value>>(&["ACL", "LOG"]), []);
        let stats: String = server.command(&["INFO", "COMMANDSTATS"]);
        used.extend(
            stats.lines().filter_map(|line| {
                Some(line.strip_prefix("cmdstat_")?.split_once(':')?.0.to_owned())
            }),
        );
    }
    used
}

/// `spare` are those that only a setting or an accident calls for.
fn assert_all_are_used(rule: &[&str], used: &BTreeSet<String>, spare: &[&str]) {
    for command in rule.iter().filter_map(|word| word.strip_prefix('+')) {
        // Redis 6.2 does not count subcommands.
        let is_used = used.contains(command)
            || command.split_once('|').is_some_and(|(name, _)| used.contains(name));
        assert!(is_used || spare.contains(&command), "{command} is granted, and never sent");
    }
}

#[tokio::test]
async fn the_documented_rule_is_enough_and_no_more() {
    let (server, rule) = (Server::start(), &documented_rules()[0]);
    server.command::<()>(rule);
    assert_all_are_used(rule, &use_everything(&[&server]).await, &["select"]);
}

#[tokio::test]
async fn the_documented_rules_for_a_cluster() {
    let (cluster, mut rules) = (Cluster::start(3, 0), documented_rules());
    if cluster.nodes()[0].info("redis_version").starts_with("6.") {
        rules.pop();
    }
    cluster.nodes().iter().for_each(|node| rules.iter().for_each(|rule| node.command::<()>(rule)));
    let used = use_everything(&cluster.primaries()).await;
    assert_all_are_used(&rules[1..].concat(), &used, &["asking"]);
}

#[tokio::test]
async fn denied_commands_and_keys() {
    for (rules, cause) in [
        (["~*", "-evalsha"], "denied the command EVALSHA"),
        (["~*", "-time"], "denied the command TIME"),
        (["~*", "-scan"], "denied the command SCAN"),
        (["~*", "-unlink"], "denied"),
        (["~*", "-set"], "denied"),
        (["~other:*", "+ping"], "denied the cache's keys"),
    ] {
        let server = Server::start();
        server.command::<()>(
            &[&["ACL", "SETUSER", "app", "on", ">hunter2", "&*", "+@all"][..], &rules].concat(),
        );
        fails(with_login(&server, "app:hunter2"), &server, cause).await;
        assert!(!server.keys().iter().any(|key| key.contains("served")), "{rules:?}");
    }
}
