//! A gentle scan of the entries.

use std::time::{Duration, Instant};

use cached_runtime::private::console::{Console, Named};
use indicatif::{ProgressBar, ProgressStyle};

use crate::failure::Failure;

/// Folds each entry that is `predicate`, with its size, into a state. It pauses for as long as it works,
/// and so takes at most half of the server's time.
pub async fn fold<T: Default>(
    console: &Console,
    predicate: impl Fn(&Named) -> bool,
    mut add: impl FnMut(&mut T, Named, usize),
) -> Result<T, Failure> {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos} of at most {human_len} keys")
        .expect("a valid template");
    let bar = ProgressBar::new(key_count(&console.info().await)).with_style(style);
    let (mut scan, mut state) = (console.scan(console.namespace()), T::default());
    loop {
        let began = Instant::now();
        let Some(page) = scan.next().await? else { break };
        bar.inc(page.names.len() as u64);
        let keys = page.names.into_iter().filter_map(|name| Some((console.parse(&name)?, name)));
        let (keys, names): (Vec<_>, Vec<_>) =
            keys.filter(|(key, _)| !key.is_tag && predicate(key)).unzip();
        for (key, size) in keys.into_iter().zip(console.entry_sizes(&names).await?) {
            if let Some(size) = size {
                add(&mut state, key, size);
            }
        }
        if page.starts_over {
            state = T::default();
            bar.reset();
        }
        tokio::time::sleep(began.elapsed().min(Duration::from_secs(1))).await;
    }
    bar.finish_and_clear();
    Ok(state)
}

fn key_count(infos: &[String]) -> u64 {
    let count = |line: &str| {
        line.strip_prefix("db")?.split_once(":keys=")?.1.split(',').next()?.parse::<u64>().ok()
    };
    infos.iter().flat_map(|info| info.lines()).filter_map(count).sum()
}

/// Where a key's version segment is.
pub fn find_version_index(key: &str) -> Option<usize> {
    key.split(':').position(|segment| {
        segment.strip_prefix('v').is_some_and(|number| number.parse::<u32>().is_ok())
    })
}
