//! `doctor`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use cached_runtime::private::console::Console;
use console::style;
use serde_json::{Value, json};

use crate::entries::find_version_index;
use crate::failure::{Failure, Outcome};
use crate::output::{Output, safe};

const SLOW: Duration = Duration::from_millis(5);
/// The library's default deadline.
const TOO_SLOW: Duration = Duration::from_millis(250);
const SAMPLED_PAGES: usize = 20;

struct Finding {
    check: &'static str,
    state: String,
    /// `None` if all is well.
    remedy: Option<&'static str>,
}

impl Finding {
    fn new(check: &'static str, state: impl Into<String>, remedy: Option<&'static str>) -> Self {
        Self { check, state: state.into(), remedy }
    }
}

pub async fn run(console: &Console, output: Output) -> Outcome {
    if let Some(cause) = console.0.stats().await.outage {
        return Err(Failure::Server(format!(
            "{cause}. Until that is put right, nothing is cached"
        )));
    }
    let mut findings = vec![
        Finding::new("server", "it runs each kind of command, and its deletes delete", None),
        latency(console).await?,
    ];
    let infos = console.info().await;
    if infos.is_empty() {
        let remedy = "grant `+info`: without it each reconnection counts as a failover, and memory cannot be checked";
        findings.push(Finding::new("rights", "the user is denied INFO", Some(remedy)));
    } else {
        findings.extend([eviction(&infos), persistence(&infos, &console.setting("save").await)]);
    }
    findings.push(match (console.lacks_messages(), console.can_count().await) {
        (true, _) => Finding::new(
            "rights",
            "there are no messages, so `local` stays off and lock waiters poll",
            Some("grant `+publish +subscribe`, and the namespace's channels"),
        ),
        (_, false) => Finding::new(
            "rights",
            "counters do not work",
            Some("grant `+hget +hset +hdel +hincrby +hscan`"),
        ),
        _ => Finding::new("rights", "the user may use channels and counters", None),
    });
    findings.push(namespaces(console).await?);

    let is_well = findings.iter().all(|finding| finding.remedy.is_none());
    let row = |Finding { check, state, remedy }: &Finding| json!({ "check": check, "is_well": remedy.is_none(), "state": state, "remedy": remedy });
    output.print(
        json!({ "is_well": is_well, "findings": Value::from_iter(findings.iter().map(row)) }),
        || {
            let line = |Finding { check, state, remedy }: &Finding| match remedy {
                None => format!("{}  {check:<12} {}", style("ok ").green(), safe(state)),
                Some(remedy) => format!(
                    "{}  {check:<12} {}\n{:18}{remedy}",
                    style("fix").red(),
                    safe(state),
                    ""
                ),
            };
            Vec::from_iter(findings.iter().map(line)).join("\n")
        },
    );
    Ok(is_well)
}

async fn latency(console: &Console) -> Result<Finding, Failure> {
    let (mut times, began) = (Vec::new(), Instant::now());
    while times.len() < 31 && (times.len() < 3 || began.elapsed() < Duration::from_secs(2)) {
        let asked = Instant::now();
        console.0.inspect(format!("v0:cachectl:{}", times.len())).await?;
        times.push(asked.elapsed());
    }
    times.sort();
    let median = times[times.len() / 2];
    let remedy = if median >= TOO_SLOW {
        Some(
            "that is past the default deadline: move the server nearer, or raise the builder's `timeout`",
        )
    } else {
        (median >= SLOW).then_some("if the service is as far away as this, move the server nearer, or give hot keys `local`")
    };
    Ok(Finding::new("latency", format!("a read takes {median:.2?} from here"), remedy))
}

/// Of each server that has it.
fn field<'a>(infos: &'a [String], name: &'a str) -> impl Iterator<Item = &'a str> {
    infos
        .iter()
        .flat_map(|info| info.lines())
        .filter_map(move |line| line.strip_prefix(name)?.strip_prefix(':'))
}

fn eviction(infos: &[String]) -> Finding {
    let (state, remedy) = if field(infos, "maxmemory").any(|bytes| bytes == "0") {
        (
            "nothing bounds its memory".to_owned(),
            Some("set `maxmemory`, and `maxmemory-policy allkeys-lfu`"),
        )
    } else if field(infos, "maxmemory_policy").any(|policy| policy == "noeviction") {
        (
            "once it is full, nothing new is cached".to_owned(),
            Some("set `maxmemory-policy allkeys-lfu`"),
        )
    } else {
        let evicted: u64 =
            field(infos, "evicted_keys").filter_map(|count| count.parse::<u64>().ok()).sum();
        let policy = field(infos, "maxmemory_policy").next().unwrap_or("not told");
        (format!("the policy is {policy}, and {evicted} keys were evicted"), None)
    };
    Finding::new("eviction", state, remedy)
}

fn persistence(infos: &[String], schedules: &[String]) -> Finding {
    let (state, remedy) = if schedules.iter().any(|schedule| !schedule.is_empty()) {
        (
            "it saves snapshots, and a restart from one brings invalidated entries back",
            Some("set `save \"\"`, or run `cachectl clear --all` after each restore"),
        )
    } else if field(infos, "aof_enabled").any(|is_on| is_on == "1") {
        (
            "it keeps a log, and a restart from an old one brings invalidated entries back",
            Some("set `appendonly no`, or run `cachectl clear --all` after each restore"),
        )
    } else if schedules.is_empty() {
        ("it keeps no log, and does not tell this user whether it saves snapshots", None)
    } else {
        ("it is off", None)
    };
    Finding::new("persistence", state, remedy)
}

/// A key's namespace cannot be told from the start of its template, so this goes by what stands
/// before the version or the tenant.
async fn namespaces(console: &Console) -> Result<Finding, Failure> {
    let (own, mut scan, mut counts) =
        (console.namespace(), console.scan(""), BTreeMap::<String, u64>::new());
    for _ in 0..SAMPLED_PAGES {
        let Some(page) = scan.next().await? else { break };
        for name in page.names.iter().filter(|name| !name.contains('!')) {
            let Some(index) = find_version_index(name) else { continue };
            let prefix = name
                .split_inclusive(':')
                .take(index)
                .take_while(|segment| !segment.starts_with('@'))
                .collect();
            *counts
                .entry(if !own.is_empty() && name.starts_with(own) {
                    own.to_owned()
                } else {
                    prefix
                })
                .or_default() += 1;
        }
    }
    let here = counts.remove(own).unwrap_or(0);
    let mut others = Vec::from_iter(counts);
    others.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let name = |(prefix, count): &(String, u64)| match prefix.strip_suffix(':') {
        Some(namespace) => format!(", {count} under `{namespace}`"),
        None => format!(", {count} without a namespace"),
    };
    let state = format!(
        "a sample has {here} keys in this namespace{}",
        others.iter().take(5).map(name).collect::<String>()
    );
    let remedy = "give every process, and this tool, the same CACHE_NAMESPACE; ignore this if your templates begin so";
    Ok(Finding::new("namespace", state, (here == 0 && !others.is_empty()).then_some(remedy)))
}
