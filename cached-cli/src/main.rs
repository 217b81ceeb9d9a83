//! `cachectl`: checks, inspects and clears the cache of `cached-runtime`.

mod arguments;
mod clear;
mod doctor;
mod entries;
mod failure;
mod inspect;
mod output;
mod usage;
mod watch;

use std::process::ExitCode;
use std::time::Duration;

use arguments::{Arguments, Command};
use cached_runtime::Cache;
use cached_runtime::private::console::Console;
use failure::{Failure, Outcome};
use output::Output;

/// A person can wait longer for a distant server than a request can.
const TIMEOUT: Duration = Duration::from_secs(5);

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments = Arguments::read();
    let output = Output { is_json: arguments.json };
    run(arguments, output).await.map_or_else(
        |failure| {
            output.fail(&failure);
            failure.code()
        },
        |is_positive| u8::from(!is_positive).into(),
    )
}

async fn run(arguments: Arguments, output: Output) -> Outcome {
    let console = connect(&arguments)?;
    if matches!(arguments.command, Command::Doctor) {
        return doctor::run(&console, output).await;
    }
    let stats = console.0.stats().await;
    // One key needs only its own shard.
    let needs_all = !matches!(arguments.command, Command::Inspect { .. });
    if let Some(cause) = stats.outage.filter(|_| needs_all) {
        return Err(Failure::Server(cause));
    }
    match &arguments.command {
        Command::Doctor => unreachable!("it has run"),
        Command::Inspect { key } => inspect::run(&console, key, output).await,
        Command::Usage { top } => usage::run(&console, *top, output).await,
        Command::Invalidate { key, tag } => {
            clear::invalidate(&console, key.as_deref(), tag.as_deref(), output).await
        }
        Command::Clear(options) => clear::run(&console, options, output).await,
        Command::Watch { count } => watch::run(&console, *count, output).await,
    }
}

fn connect(arguments: &Arguments) -> Result<Console, Failure> {
    const NO_SERVER: &str = "set CACHE_URL or --url to the service's server, such as redis://localhost:6379; an embedded store cannot be seen from another process";
    let url = arguments.url.as_ref().ok_or_else(|| Failure::usage(NO_SERVER))?;
    let mut builder = Cache::builder()
        .url(url)
        .namespace(&arguments.namespace)
        .audit(0.0)
        .timeout(TIMEOUT)
        .connect_timeout(TIMEOUT);
    if let Some(path) = &arguments.root_certificates {
        let unreadable = |error| Failure::Usage(format!("cannot read {}: {error}", path.display()));
        builder = builder.root_certificates(std::fs::read(path).map_err(unreadable)?);
    }
    let cache = builder.build().map_err(|error| Failure::Usage(error.to_string()))?;
    let console =
        Console(arguments.tenant.iter().fold(cache, |cache, tenant| cache.partition(tenant)));
    if console.has_server() { Ok(console) } else { Err(Failure::usage(NO_SERVER)) }
}
