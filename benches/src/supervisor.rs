//! Picks the rows, runs each in a process of its own, and reports.

use std::error::Error;
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;
use std::{env, fs};

use crate::arguments::Arguments;
use crate::finding::Finding;
use crate::report::{self, Outcome};
use crate::rows::Row;
use crate::servers::Servers;

pub fn run(arguments: &Arguments, rows: Vec<Row>) -> Result<ExitCode, Box<dyn Error>> {
    let rows = select(&rows, &arguments.filters)?;
    let names = || rows.iter().map(|row| row.name.as_str()).collect::<Vec<_>>().join("\n");
    if arguments.list {
        println!("{}", names());
        return Ok(ExitCode::SUCCESS);
    }
    if arguments.profile.is_some() && rows.len() > 1 {
        return Err(format!("--profile takes one row, and these match:\n{}", names()).into());
    }

    let (servers, started) = (Servers::default(), Instant::now());
    let mut outcomes = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        let elapsed = started.elapsed().as_secs();
        eprintln!("[{}/{}, {elapsed} s] {}", index + 1, rows.len(), row.name);
        let findings = measure(row, arguments, &servers)
            .inspect_err(|error| eprintln!("{} failed: {error}", row.name));
        outcomes.push(Outcome { row, findings: findings.ok() });
    }
    print!("{}", report::tables(&outcomes, servers.version()));

    if outcomes.iter().any(|outcome| outcome.findings.is_none()) {
        return Ok(ExitCode::FAILURE);
    }
    let is_complete =
        arguments.filters.is_empty() && arguments.traces.is_some() && !arguments.smoke;
    if let Some(path) = arguments.chart.as_ref().filter(|_| is_complete) {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(path, report::chart(&outcomes))?;
        eprintln!("Drew {}", path.display());
    }
    Ok(ExitCode::SUCCESS)
}

fn select<'a>(rows: &'a [Row], filters: &[String]) -> Result<Vec<&'a Row>, String> {
    let matches = |row: &Row, filter: &String| {
        if rows.iter().any(|other| other.name == *filter) {
            row.name == *filter
        } else {
            filter.split(',').all(|part| row.name.contains(part))
        }
    };
    if let Some(idle) = filters.iter().find(|filter| !rows.iter().any(|row| matches(row, filter))) {
        return Err(format!("no row matches {idle:?}: --list prints their names"));
    }
    let is_selected =
        |row: &&Row| filters.is_empty() || filters.iter().any(|filter| matches(row, filter));
    Ok(rows.iter().filter(is_selected).collect())
}

fn measure(
    row: &Row,
    arguments: &Arguments,
    servers: &Servers,
) -> Result<Vec<Finding>, Box<dyn Error>> {
    let (url, nodes) = servers.locate(row.store);
    let binary = if row.counts_allocations { "counting" } else { "bench" };
    let output = Command::new(env::current_exe()?.with_file_name(binary))
        .args(["--row", &row.name, "--url", &url])
        .args(nodes.iter().map(|node| format!("--node=unix://{}", node.socket_path().display())))
        .envs(servers.roots().map(|roots| ("SSL_CERT_FILE", roots)))
        .args(arguments.profile.map(|seconds| format!("--profile={seconds}")))
        .args(arguments.traces.iter().flat_map(|folder| ["--traces".as_ref(), folder.as_os_str()]))
        .args(arguments.smoke.then_some("--smoke"))
        .stderr(Stdio::inherit())
        .output()?;
    for node in nodes {
        node.command::<()>(&["FLUSHALL", "SYNC"]);
    }
    if !output.status.success() {
        return Err(output.status.to_string().into());
    }
    Ok(serde_json::from_slice(&output.stdout)?)
}
