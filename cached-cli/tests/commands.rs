//! `cachectl` as a process, against real servers.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use cached_runtime::{Cache, blocking, cache};
use serde_json::{Value, json};
use test_servers::{Cluster, Server};

#[cache(key = "v2:product:<id>", ttl = 1h, tag = "category:7")]
fn product(id: u64) -> String {
    format!("\u{1b}[2J\u{9b}{}", "x".repeat(id as usize))
}

#[cache(key = "v1:page:<id>", ttl = 1h)]
fn page(id: u64) -> usize {
    product(id).len()
}

struct Ctl(String);

struct Ran {
    code: i32,
    text: String,
}

impl Ctl {
    fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cachectl"));
        command
            .args(words)
            .env("CACHE_URL", &self.0)
            .env("CACHE_NAMESPACE", "shop")
            .env_remove("CLICOLOR_FORCE");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn answering(&self, words: &[&str], answer: &str) -> Ran {
        let mut child = self.command(words).spawn().unwrap();
        _ = child.stdin.take().unwrap().write_all(answer.as_bytes());
        let output = child.wait_with_output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(!text.contains(|letter: char| letter.is_control() && letter != '\n'), "{text:?}");
        assert!(!text.contains("hunter2"), "{text}");
        Ran { code: output.status.code().unwrap(), text }
    }

    #[track_caller]
    fn says(&self, words: &[&str], code: i32, part: &str) {
        let ran = self.answering(words, "");
        assert!(
            ran.code == code && ran.text.contains(part),
            "{words:?}: {} {}",
            ran.code,
            ran.text
        );
    }

    fn json(&self, words: &[&str]) -> Value {
        serde_json::from_str(&self.answering(&[words, &["--json"]].concat(), "").text).unwrap()
    }

    fn service(&self) -> Cache {
        let timeout = Duration::from_secs(20);
        Cache::builder()
            .url(&self.0)
            .namespace("shop")
            .timeout(timeout)
            .connect_timeout(timeout)
            .build()
            .unwrap()
    }

    /// Twenty products and a page for one tenant, and a product for another.
    fn stock(&self) {
        let service = self.service();
        blocking::scope(&service.partition("a:1"), || ((1..=20).map(product).count(), page(1)));
        blocking::scope(&service.partition("b\u{1b}"), || product(500));
    }
}

fn every_command(ctl: &Ctl) {
    ctl.stock();
    let inspect = |key| ["inspect", key, "--tenant", "a:1"];
    ctl.says(&inspect("v1:page:1"), 0, "uses     key v2:product:1");
    ctl.says(&inspect(" v2:product:1 "), 0, r"\u001b[2J\u009bx");
    assert_eq!(ctl.json(&inspect("v2:product:1"))["entry"]["value"], "\u{1b}[2J\u{9b}x");
    ctl.says(&["inspect", "v2:product:1"], 1, "--tenant is missing");

    let usage = ctl.json(&["usage", "--top", "2"]);
    let column = |table: &str, field: &str| {
        Value::from_iter(usage[table].as_array().unwrap().iter().map(|row| row[field].clone()))
    };
    assert_eq!(
        (column("prefixes", "name"), column("prefixes", "entries")),
        (json!(["v2:product", "v1:page"]), json!([21, 1]))
    );
    assert_eq!(column("tenants", "name"), json!(["a:1", "b\u{1b}"]));
    assert_eq!(usage["largest"][0]["name"], "v2:product:500 of b\u{1b}");
    ctl.says(&["usage"], 0, "█");

    let mut watch = ctl.command(&["watch", "--json", "--count", "20"]).spawn().unwrap();
    assert_eq!(
        BufReader::new(watch.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap(),
        "listening"
    );
    ctl.says(&["invalidate", "v2:product:1"], 0, "invalidated the key");
    ctl.says(&inspect("v1:page:1"), 1, "built from key v2:product:1");
    ctl.says(&inspect("v2:product:2"), 0, "hit");
    ctl.says(
        &["invalidate", "--tag", "category:7", "--tenant", "b\u{1b}"],
        0,
        "invalidated the tag",
    );
    test_servers::wait_until("it has seen enough", || {
        ctl.says(&["invalidate", "--tag", "filler"], 0, "filler");
        watch.try_wait().unwrap().is_some()
    });
    let seen = String::from_utf8(watch.wait_with_output().unwrap().stdout).unwrap();
    assert!(seen.contains(r#""name":"v2:product:1""#) && seen.contains("category:7"), "{seen}");
    ctl.says(&["inspect", "v2:product:500", "--tenant", "b\u{1b}"], 1, "miss");

    ctl.stock();
    let entries = || ctl.json(&["clear", "--all", "--dry-run"])["entries"].clone();
    ctl.says(&["clear", "--template", "v1:page:<id>", "--dry-run"], 0, "would clear 1 entries");
    ctl.says(&["clear", "--all"], 1, "Clear 22 entries");
    ctl.says(&["clear", "--yes"], 2, "say what to clear");
    assert_eq!(entries(), 22);
    assert_eq!(
        (ctl.answering(&["clear", "--template", "v1:page:<id>"], "Y\n").code, entries()),
        (0, json!(21))
    );
    assert_eq!(
        (ctl.answering(&["clear", "--tenant", "a:1", "--yes"], "").code, entries()),
        (0, json!(1))
    );
    assert_eq!((ctl.answering(&["clear", "--all", "-y"], "").code, entries()), (0, json!(0)));
}

#[test]
fn on_a_server() {
    let server = Server::start();
    server.command::<()>(&["SET", "shop:v1:foreign", "not an entry"]);
    every_command(&Ctl(server.url()));
    assert!(server.keys().contains(&"shop:v1:foreign".to_owned()));
}

#[test]
fn on_a_cluster() {
    let cluster = Cluster::start(3, 0);
    let ctl = Ctl(cluster.nodes()[0].url());
    every_command(&ctl);
    ctl.says(&["doctor"], 1, "set `maxmemory`");
}

#[test]
fn the_doctor_gives_each_remedy() {
    let server = Server::with_args(&["--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lfu"]);
    let ctl = Ctl(server.url());
    ctl.stock();
    let faults = |ctl: &Ctl, words: &[&str]| {
        let report = ctl.json(&[&["doctor"], words].concat());
        let is_fault =
            |finding: &&Value| finding["is_well"] == false && finding["check"] != "latency";
        Value::from_iter(
            report["findings"]
                .as_array()
                .unwrap()
                .iter()
                .filter(is_fault)
                .map(|finding| finding["check"].clone()),
        )
    };
    assert_eq!(faults(&ctl, &[]), json!([]));
    ctl.says(&["doctor", "--namespace", "shpo"], 1, "22 under `shop`");
    assert_eq!(faults(&ctl, &["--namespace", ""]), json!(["namespace"]));
    server.command::<()>(&["CONFIG", "SET", "maxmemory-policy", "noeviction"]);
    server.command::<()>(&["CONFIG", "SET", "save", "60 1"]);
    assert_eq!(faults(&ctl, &[]), json!(["eviction", "persistence"]));

    let user = Ctl(server.url().replace("//", "//app:hunter2@"));
    user.says(&["doctor"], 3, "refused the user name or the password");
    server.command::<()>(&[
        "ACL",
        "SETUSER",
        "app",
        "on",
        ">hunter2",
        "~*",
        "+@all",
        "resetchannels",
    ]);
    user.says(&["doctor"], 1, "grant `+publish +subscribe`");
    server.command::<()>(&["ACL", "SETUSER", "default", "-hscan"]);
    ctl.says(&["doctor"], 1, "counters do not work");
    server.command::<()>(&["ACL", "SETUSER", "default", "+hscan"]);
    user.says(&["watch"], 3, "no messages");
    server.command::<()>(&["ACL", "SETUSER", "app", "-unlink"]);
    user.says(&["doctor"], 3, "denied");

    let proxy = test_servers::Proxy::start(server.port());
    proxy.delay(Duration::from_millis(5));
    Ctl(proxy.url()).says(&["doctor"], 1, "move the server nearer");
}

#[test]
fn mistakes_name_their_cause_and_no_password() {
    let mut server = Server::start();
    let (ctl, url) = (Ctl(server.url()), server.url().replace("//", "//:hunter2@"));
    ctl.says(&[&url, "doctor"], 2, "a URL goes after --url");
    ctl.says(&["inspect", &url], 2, "a URL goes after --url");
    ctl.says(&["invalidate", "v2:product:<id>"], 2, "that is a template");
    ctl.says(&["app:hunter2@localhost", "doctor"], 2, "a URL goes after --url");
    ctl.says(&["inspect", "app:hunter2@localhost", "--json"], 2, "a URL goes after --url");
    ctl.says(&["clear", "--template", "v1:page:<id", "-y"], 2, "a placeholder is written");
    ctl.says(&["invalidate", "category:7"], 2, "write --tag");
    ctl.says(&["invalidate", "--tag", "a b"], 2, "spaces");
    Ctl(url.clone()).says(&["--help"], 0, "CACHE_URL");
    Ctl("memory://".into()).says(&["usage"], 2, "an embedded store cannot be seen");
    server.kill();
    assert!(Ctl(url).json(&["usage"])["error"].is_string());
    ctl.says(&["invalidate", "v1:a"], 3, "cachectl: ");
}

#[test]
#[cfg(target_os = "linux")]
fn colour_is_for_terminals_that_want_it() {
    let server = Server::start();
    let is_coloured = |variable| {
        let doctor = format!("{} doctor", env!("CARGO_BIN_EXE_cachectl"));
        let mut terminal = Command::new("script");
        terminal
            .args(["-qc", &doctor, "/dev/null"])
            .env_remove("NO_COLOR")
            .env("TERM", "xterm")
            .env("CACHE_URL", server.url());
        terminal.env(variable, "1").output().unwrap().stdout.contains(&0x1b)
    };
    assert_eq!(["CLICOLOR", "NO_COLOR"].map(is_coloured), [true, false]);
}

#[test]
#[cfg(target_os = "linux")]
fn usage_over_a_million_keys_takes_little_memory() {
    let server = Server::start();
    let fill = "local entry = '\\202\\1' .. string.rep('x', 40)
        for n = ARGV[1] * 100000, ARGV[1] * 100000 + 99999 do redis.call('SET', 'shop:@' .. n .. ':v1:k' .. n, entry) end";
    (0..10).for_each(|part| server.command::<()>(&["EVAL", fill, "0", &part.to_string()]));
    let (mut child, mut peak) =
        (Ctl(server.url()).command(&["usage", "--json"]).spawn().unwrap(), 0);
    while child.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        let kilobytes = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")?.trim().parse().ok());
        peak = peak.max(kilobytes.unwrap_or(0));
        std::thread::sleep(Duration::from_millis(50));
    }
    let usage: Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!((&usage["entries"], &usage["bytes"]), (&json!(1_000_000), &json!(42_000_000)));
    println!("{peak} KiB at its peak");
    assert!((1..64 << 10).contains(&peak), "{peak} KiB");
}
