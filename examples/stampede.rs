//! 20 processes read one key with a 5 s TTL and a 2 s load for a minute: the loads per expiry.
//!
//! `cargo run --release -p cached-workspace --example stampede` starts its own server. The defences run side by side,
//! each on a key of its own.

mod support;

use std::fmt::Display;
use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};
use std::{env, thread};

use cached_runtime::cache;
use redis::aio::MultiplexedConnection;
use redis::{AsyncCommands, AsyncConnectionConfig, RedisResult};
use support::Progress;
use test_servers::Server;

const PROCESSES: usize = 20;
const CALLERS_PER_PROCESS: usize = 5;
const TTL: Duration = Duration::from_secs(5);
const LOAD: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(200);
const RUN: Duration = Duration::from_secs(60);
/// A read that takes this long has waited for a load.
const STALL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
enum Defence {
    None,
    SharedLoad,
    Lock,
    LockAndEarlyRefresh,
    LockAndStale,
}

const DEFENCES: [(Defence, &str); 5] = [
    (Defence::None, "none: GET, load, SETEX"),
    (Defence::SharedLoad, "a shared load per process"),
    (Defence::Lock, "lock"),
    (Defence::LockAndEarlyRefresh, "lock, xfetch = 1.0"),
    (Defence::LockAndStale, "lock, stale = 5s"),
];

/// Cache-aside without this library.
async fn by_hand(redis: &mut MultiplexedConnection) -> u64 {
    if let Some(value) = redis.get("by-hand").await.expect("the server answers") {
        return value;
    }
    let value = slow_query(Defence::None).await;
    let () = redis.set_ex("by-hand", value, TTL.as_secs()).await.expect("the server answers");
    value
}

#[cache(key = "v1:shared", ttl = TTL, xfetch = off)]
async fn shared() -> u64 {
    slow_query(Defence::SharedLoad).await
}

#[cache(key = "v1:locked", ttl = TTL, lock, xfetch = off)]
async fn locked() -> u64 {
    slow_query(Defence::Lock).await
}

#[cache(key = "v1:early", ttl = TTL, lock, xfetch = 1.0)]
async fn refreshed_early() -> u64 {
    slow_query(Defence::LockAndEarlyRefresh).await
}

#[cache(key = "v1:stale", ttl = TTL, lock, xfetch = off, stale = 5s)]
async fn served_stale() -> u64 {
    slow_query(Defence::LockAndStale).await
}

async fn slow_query(defence: Defence) -> u64 {
    report(defence, "load");
    tokio::time::sleep(LOAD).await;
    fastrand::u64(..)
}

/// Tells the parent of a load, or of a read's milliseconds. It counts them outside the cache.
fn report(defence: Defence, event: impl Display) {
    println!("{} {event}", defence as usize);
}

async fn keep_reading(defence: Defence, mut redis: MultiplexedConnection) {
    loop {
        tokio::time::sleep(PAUSE.mul_f64(2.0 * fastrand::f64())).await;
        let started = Instant::now();
        match defence {
            Defence::None => by_hand(&mut redis).await,
            Defence::SharedLoad => shared().await,
            Defence::Lock => locked().await,
            Defence::LockAndEarlyRefresh => refreshed_early().await,
            Defence::LockAndStale => served_stale().await,
        };
        report(defence, started.elapsed().as_millis());
    }
}

#[tokio::main(flavor = "current_thread")]
async fn run_reader(url: &str) -> RedisResult<()> {
    // The pipe closes when the parent ends, however it ends.
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(0);
    });
    support::connect(url).install().expect("the first cache of this process");
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let redis =
        redis::Client::open(url)?.get_multiplexed_async_connection_with_config(&config).await?;
    let callers = DEFENCES.iter().flat_map(|&(defence, _)| [defence; CALLERS_PER_PROCESS]);
    let callers = callers.map(|defence| keep_reading(defence, redis.clone()));
    tokio::task::JoinSet::from_iter(callers).join_all().await;
    Ok(())
}

fn spawn_reader(url: &str, events: Sender<(Instant, String)>) -> io::Result<Child> {
    let mut child = Command::new(env::current_exe()?)
        .args(["--reader", url])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let lines = BufReader::new(child.stdout.take().expect("a piped stdout")).lines();
    thread::spawn(move || {
        lines.map_while(Result::ok).try_for_each(|line| events.send((Instant::now(), line)))
    });
    Ok(child)
}

#[derive(Default)]
struct Totals {
    /// When each expiry's first load began, and its number of loads. The cold start is the first.
    expiries: Vec<(Instant, usize)>,
    reads: usize,
    stalls: Vec<Duration>,
}

impl Totals {
    fn count(&mut self, event: &str, at: Instant) {
        if let Ok(took) = event.parse().map(Duration::from_millis) {
            self.reads += 1;
            self.stalls.extend((took >= STALL).then_some(took));
            return;
        }
        match self.expiries.last_mut() {
            // Even an early refresh comes later than this after the load before it.
            Some((began, loads)) if at - *began < LOAD + TTL / 2 => *loads += 1,
            _ => self.expiries.push((at, 1)),
        }
    }

    fn print(&self, name: &str) {
        let loads = || self.expiries.iter().map(|&(_, loads)| loads);
        let (total, most) = (loads().sum::<usize>(), loads().max().unwrap_or(0));
        let (expiries, reads, stalls) = (self.expiries.len(), self.reads, self.stalls.len());
        let stall = self.stalls.iter().sum::<Duration>() / stalls.max(1) as u32;
        let mean = total as f64 / expiries as f64;
        println!(
            "{name:<26}{expiries:>9}{total:>7}{mean:>12.1}{most:>7}{reads:>8}{stalls:>9}{stall:>12.1?}"
        );
    }
}

fn main() -> io::Result<()> {
    if let [flag, url] = &env::args().skip(1).collect::<Vec<_>>()[..]
        && flag == "--reader"
    {
        return run_reader(url).map_err(io::Error::other);
    }

    let server = Server::start();
    let (sender, events) = mpsc::channel();
    let readers = (0..PROCESSES).map(|_| spawn_reader(&server.url(), sender.clone()));
    let readers = readers.collect::<io::Result<Vec<_>>>()?;
    drop(sender);

    let mut tallies = DEFENCES.map(|_| Totals::default());
    let (started, mut progress) = (Instant::now(), Progress::new("reading", RUN.as_secs()));
    while started.elapsed() < RUN {
        let (at, line) = events.recv_timeout(RUN).map_err(io::Error::other)?;
        let (defence, event) = line.split_once(' ').expect("a defence and an event");
        tallies[defence.parse::<usize>().expect("a defence's number")].count(event, at);
        progress.show(started.elapsed().as_secs());
    }
    drop(progress);
    for mut reader in readers {
        // `wait` closes the reader's stdin first, which ends it.
        let status = reader.wait()?;
        if !status.success() {
            return Err(io::Error::other(format!("a reader failed: {status}")));
        }
    }

    println!(
        "{PROCESSES} processes of {CALLERS_PER_PROCESS} callers read one key for {RUN:?}. \
         Its TTL is {TTL:?} and its load takes {LOAD:?}.\n"
    );
    println!(
        "defence                    expiries  loads  per expiry  worst   reads  stalled  mean stall"
    );
    for ((_, name), tally) in DEFENCES.iter().zip(&tallies) {
        tally.print(name);
    }
    println!("\nThe cold start counts as an expiry. A stalled read took {STALL:?} or more.");
    println!("An early refresh begins in the TTL's last fifth, which is shorter than this load.");
    Ok(())
}
