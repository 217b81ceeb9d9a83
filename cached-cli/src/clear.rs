//! `invalidate` and `clear`.

use cached_runtime::Delivery;
use cached_runtime::private::console::{Console, Named};
use cached_runtime::private::intern;
use cached_runtime::private::outbox::{Invalidation, Kind, Link, Part};
use indicatif::{HumanBytes, HumanCount};
use serde_json::json;

use crate::arguments::{Clear, checked_name};
use crate::entries::{self, find_version_index};
use crate::failure::{Failure, Outcome};
use crate::output::{Output, safe};

pub async fn invalidate(
    console: &Console,
    key: Option<&str>,
    tag: Option<&str>,
    output: Output,
) -> Outcome {
    let (text, kind) = (
        checked_name(key.or(tag).unwrap_or_default(), false)?,
        if key.is_some() { "key" } else { "tag" },
    );
    if key.is_some() {
        check_key(console, text)?;
    }
    let tenants = console
        .partitions()
        .split_terminator(':')
        .map(|partition| partition[1..].to_owned())
        .collect();
    deliver(
        console,
        [Part::Written {
            is_tag: tag.is_some(),
            template: intern(text),
            tenants,
            text: text.to_owned(),
        }],
    )
    .await?;
    output.print(json!({ "invalidated": { kind: text } }), || {
        format!("invalidated the {kind} {}", safe(text))
    });
    Ok(true)
}

pub async fn run(console: &Console, options: &Clear, output: Output) -> Outcome {
    let template = options.template.as_deref().map(|text| checked_name(text, true)).transpose()?;
    template.map(|text| check_key(console, text)).transpose()?;
    let (template, partitions) = (template.map(intern), console.partitions());
    if template.is_none() && options.all != partitions.is_empty() {
        return Err(Failure::usage("say what to clear: --template, --tenant or --all"));
    }
    if options.dry_run || !options.yes {
        let is_selected =
            |key: &Named| template.is_none_or(|template| Console::covers(template, &key.text));
        let count = |sum: &mut (u64, u64), _, size: usize| *sum = (sum.0 + 1, sum.1 + size as u64);
        let (entries, bytes) = entries::fold(console, is_selected, count).await?;
        let others =
            if template.is_none() && partitions.is_empty() && console.namespace().is_empty() {
                ", in every namespace"
            } else if template.is_some() && !partitions.is_empty() {
                ", and the template's `shared` values"
            } else {
                ""
            };
        let what = format!("{} entries ({}){others}", HumanCount(entries), HumanBytes(bytes));
        if options.dry_run {
            output.print(json!({ "cleared": false, "entries": entries, "bytes": bytes }), || {
                format!("would clear {what}")
            });
            return Ok(true);
        } else if !is_confirmed(&what) {
            output.print(json!({ "cleared": false }), || {
                "nothing was cleared; --yes skips the question".into()
            });
            return Ok(false);
        }
    }
    // As in the library, a tenant's template takes the `shared` values along.
    let shared = (template.is_some() && !partitions.is_empty()).then_some("@*:");
    let sweep = |partitions: &str| Part::Sweep {
        kind: Kind::Entry,
        template,
        partitions: partitions.to_owned(),
    };
    deliver(console, [partitions].into_iter().chain(shared).map(sweep)).await?;
    output.print(json!({ "cleared": true }), || "cleared".into());
    Ok(true)
}

/// A name that no entry can have would be invalidated without a word, and change nothing.
fn check_key(console: &Console, text: &str) -> Result<(), Failure> {
    let has_namespace = !console.namespace().is_empty()
        && text.starts_with(console.namespace())
        && find_version_index(text) != Some(0);
    match find_version_index(text) {
        None => {
            Err(Failure::usage("a key has a version segment such as `v1`; for a tag, write --tag"))
        }
        Some(_) if has_namespace => {
            eprintln!(
                "cachectl: the namespace is added for you, so leave it out unless the key itself begins so"
            );
            Ok(())
        }
        Some(_) => Ok(()),
    }
}

fn is_confirmed(what: &str) -> bool {
    eprint!("Clear {what}? The database then has to load them again. [y/N] ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer).is_ok()
        && ["y", "yes"].contains(&&*answer.trim().to_lowercase())
}

async fn deliver(console: &Console, parts: impl IntoIterator<Item = Part>) -> Result<(), Failure> {
    let invalidation = Invalidation { parts: parts.into_iter().collect(), again_after: None };
    match Link::new(Some(console.0.clone())).deliver(invalidation).await {
        Delivery::Delivered => Ok(()),
        _ => Err(Failure::Server(
            console.0.stats().await.outage.unwrap_or_else(|| "the server did not take it".into()),
        )),
    }
}
