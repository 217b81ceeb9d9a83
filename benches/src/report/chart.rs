//! The headline ratios as bars. The background is transparent, and every colour is a mid-tone that
//! shows on white and on black.

use super::Outcome;
use crate::finding::{Finding, Unit};

const INK: &str = "#737d88";
const AHEAD: &str = "#2f81f7";
const BEHIND: &str = "#d1720f";

const WIDTH: f64 = 820.0;
const BARS_LEFT: f64 = 280.0;
const MAX_BAR: f64 = 340.0;
const BARS_TOP: f64 = 40.0;
const LINE_HEIGHT: f64 = 28.0;

struct Bar<'a> {
    label: &'a str,
    rival: &'a str,
    ratio: f64,
}

pub fn chart(outcomes: &[Outcome]) -> String {
    let bars: Vec<_> = outcomes.iter().filter_map(bar).collect();
    let scale = MAX_BAR / bars.iter().map(|bar| bar.ratio).fold(1.0, f64::max);
    let bottom = BARS_TOP + LINE_HEIGHT * bars.len() as f64;
    let (height, parity) = (bottom + 26.0, BARS_LEFT + scale);
    let title = "Throughput of cached-runtime over that of the rival named";

    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" role="img" font-family="system-ui, sans-serif" font-size="14" fill="{INK}">
<title>{title}</title>
<text x="{centre}" y="20" text-anchor="middle" font-weight="600">{title}</text>
<path d="M{parity:.1} {BARS_TOP}V{bottom}" stroke="{INK}" stroke-dasharray="3 3"/>
<text x="{parity:.1}" y="{caption}" text-anchor="middle">1×</text>
"#,
        centre = WIDTH / 2.0,
        caption = bottom + 16.0,
    );
    for (index, Bar { label, rival, ratio }) in bars.into_iter().enumerate() {
        let (top, length) = (BARS_TOP + LINE_HEIGHT * index as f64 + 5.0, ratio * scale);
        svg += &format!(
            r#"<text x="{label_right}" y="{baseline}" text-anchor="end">{label}</text>
<rect x="{BARS_LEFT}" y="{top}" width="{length:.1}" height="18" rx="2" fill="{colour}"/>
<text x="{figure_left:.1}" y="{baseline}"><tspan font-weight="600">{figure}</tspan> {rival}</text>
"#,
            label_right = BARS_LEFT - 10.0,
            baseline = top + 14.0,
            colour = if ratio >= 1.0 { AHEAD } else { BEHIND },
            figure_left = (BARS_LEFT + length).max(parity) + 8.0,
            figure = Unit::Times.show(ratio),
        );
    }
    svg + "</svg>\n"
}

fn bar<'a>(outcome: &'a Outcome) -> Option<Bar<'a>> {
    let label = outcome.row.headline.as_deref()?;
    outcome.findings.iter().flatten().find_map(|finding| match finding {
        Finding::Ratio { rival, ratio } => Some(Bar { label, rival, ratio: *ratio }),
        _ => None,
    })
}
