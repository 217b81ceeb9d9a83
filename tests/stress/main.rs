//! Runs each scenario with the cache and without, and compares the figures with their bounds.

mod figure;
mod outages;
mod overload;
mod run;
mod waiting;

use std::process::ExitCode;

use figure::Figure;
use run::Run;

type Scenario = (&'static str, fn(Run) -> Vec<Figure>);

macro_rules! scenarios {
    ($($module:ident: $($name:ident)+;)+) => {
        const SCENARIOS: &[Scenario] = &[$($((stringify!($name), |run| Run::block_on($module::$name(run))),)+)+];
    };
}

scenarios! {
    waiting: failing_query unpolled_load crossing_batches impatient_callers stall;
    overload: hot_large_value many_tags large_fills busy_tag_log;
    outages: dropped_caches failover dead_primary sweep;
}

fn main() -> ExitCode {
    let (flags, words): (Vec<String>, _) =
        std::env::args().skip(1).partition(|word| word.starts_with('-'));
    let is_selected =
        |(name, _): &&Scenario| words.is_empty() || words.iter().any(|word| name.contains(word));
    if flags.iter().any(|flag| flag != "--short")
        || !SCENARIOS.iter().any(|scenario| is_selected(&scenario))
    {
        let names: Vec<_> = SCENARIOS.iter().map(|(name, _)| *name).collect();
        eprintln!("Give `--short`, or parts of these names: {}", names.join(", "));
        return ExitCode::FAILURE;
    }
    println!("| Scenario | Figure | With the cache | Cache off | Bound |\n|---|---|---|---|---|");
    let (is_short, mut failures) = (!flags.is_empty(), 0);
    for (name, scenario) in SCENARIOS.iter().filter(is_selected) {
        let [with, without] = [true, false].map(|has_cache| scenario(Run { has_cache, is_short }));
        for (with, without) in with.iter().zip(&without) {
            let (bound, is_kept) = with.judge(is_short);
            failures += usize::from(!is_kept);
            let verdict = if is_kept { "" } else { ", **exceeded**" };
            println!("| `{name}` | {} | {with} | {without} | {bound}{verdict} |", with.what);
        }
    }
    if failures > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
