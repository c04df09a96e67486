//! The services, with the faults that were tried on each and on the links between them.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use ordeal_core::text::excerpt;
use ordeal_core::{Cell, FaultKind, RunResult, Status};

use super::parts::{table, tally};
use crate::matrix::Tally;
use crate::page::counted;

const NODE: (usize, usize) = (150, 36);
const STEP: (usize, usize) = (370, 72);
/// Room for a link that loops back above the first row.
const MARGIN: usize = 28;

/// A service, or a caller and its callee.
type Place<'a> = Vec<&'a str>;
type Tried<'a> = BTreeMap<&'a FaultKind, Vec<&'a Cell>>;

pub(super) fn graph(result: &RunResult) -> Option<Markup> {
    let mut places: BTreeMap<Place<'_>, Tried<'_>> =
        result.graph.iter().map(|edge| (vec![edge.caller.as_str(), &edge.callee], Tried::new())).collect();
    for cell in result.coverage.iter().filter(|cell| !cell.fault.target.services().is_empty()) {
        places
            .entry(cell.fault.target.services())
            .or_default()
            .entry(&cell.fault.kind)
            .or_default()
            .push(cell);
    }
    let calls = |place: &Place<'_>| {
        let edge = result.graph.iter().find(|edge| *place == [&edge.caller, &edge.callee])?;
        let opaque = edge.opaque.then_some("opaque, so faults strike whole turns");
        let protocols: Vec<&str> = edge.protocols.iter().map(String::as_str).chain(opaque).collect();
        Some(
            html! { span.muted { (protocols.join(", ")) } @for call in edge.calls.iter().take(12) { br; code { (call) } } },
        )
    };
    let mut listed: Vec<_> = places.iter().collect();
    listed.sort_by_key(|(place, _)| std::cmp::Reverse(place.len()));
    let rows = html! {
        @for (place, tried) in listed {
            tr {
                th scope="row" { (place.join(" → ")) }
                td.calls { (calls(place).unwrap_or_default()) }
                td { @for (kind, cells) in tried { span.tried { (kind) " " (tally(Tally::of(cells.iter().copied()))) } " " } }
            }
        }
    };
    (!places.is_empty()).then(|| html! { (picture(&places)) (table("Faults by link and service", &["Where", "Calls", "Faults"], rows)) })
}

/// How many faults fired there, and how many of those broke a promise.
fn counts(tried: &Tried<'_>) -> (usize, usize) {
    let with = |least| {
        let cells = tried.values().flatten().filter(|cell| cell.status >= least);
        cells.map(|cell| (&cell.operation, &cell.fault)).collect::<BTreeSet<_>>().len()
    };
    (with(Status::Pass), with(Status::Fail))
}

/// Each service's column, which is its distance from one that nobody calls, and its row.
fn layout<'a>(places: &BTreeMap<Place<'a>, Tried<'_>>) -> BTreeMap<&'a str, (usize, usize)> {
    let mut waiting: BTreeSet<&str> = places.keys().flatten().copied().collect();
    let is_link = |from: &str, to: &str| from != to && places.contains_key(&vec![from, to]);
    let (mut spots, mut column) = (BTreeMap::new(), 0);
    while let Some(&first) = waiting.first() {
        let mut free: Vec<&str> =
            waiting.iter().copied().filter(|to| waiting.iter().all(|from| !is_link(from, to))).collect();
        // A cycle has to be broken somewhere.
        free.extend(free.is_empty().then_some(first));
        for (row, name) in free.into_iter().enumerate() {
            waiting.remove(name);
            spots.insert(name, (column * STEP.0 + 2, row * STEP.1 + MARGIN));
        }
        column += 1;
    }
    spots
}

fn picture(places: &BTreeMap<Place<'_>, Tried<'_>>) -> Markup {
    let spots = layout(places);
    let (width, height) =
        spots.values().fold((0, 0), |(w, h), (x, y)| (w.max(x + NODE.0 + 2), h.max(y + NODE.1 + MARGIN)));
    let link = |from: &str, to: &str, (fired, failed): (usize, usize)| {
        let ((x1, y1), (x2, y2)) = (spots[from], spots[to]);
        let (x1, y1, y2) = (x1 + NODE.0, y1 + NODE.1 / 2, y2 + NODE.1 / 2);
        // One that skips a column, or goes back, bends around the boxes in between.
        let lift = if x2 > x1 && x2 - x1 < STEP.0 { 0 } else { NODE.1 };
        let path = format!(
            "M{x1} {y1} C{} {} {} {} {x2} {y2}",
            x1 + 50,
            y1 + lift,
            x2.saturating_sub(170),
            y2 + lift
        );
        let label =
            if failed > 0 { format!("✕ {failed} of {fired} broke") } else { counted(fired, "fault") };
        html! {
            g.link.fail[failed > 0] {
                path d=(path) marker-end="url(#tip)" {}
                text x=(x2.saturating_sub(12)) y=(if y2 > y1 { y2 + 20 } else { y2 - 9 } + lift * 3 / 4) text-anchor="end" { (label) }
            }
        }
    };
    html! {
        div.scroll tabindex="0" role="region" aria-label="Service graph" {
            svg width=(width) height=(height) role="img" aria-label="Which service calls which. The table below says the same." {
                defs { marker #tip viewBox="0 0 10 10" refX="10" refY="5" markerUnits="userSpaceOnUse" markerWidth="11" markerHeight="11" orient="auto" { path d="M0 0 L10 5 L0 10 z" {} } }
                @for (place, tried) in places { @if let [from, to] = place[..] { (link(from, to, counts(tried))) } }
                @for (name, (x, y)) in &spots {
                    @let failed = places.get(&vec![*name]).is_some_and(|tried| counts(tried).1 > 0);
                    g.node.fail[failed] {
                        rect x=(x) y=(y) width=(NODE.0) height=(NODE.1) rx="6" {}
                        text x=(x + NODE.0 / 2) y=(y + NODE.1 / 2 + 5) text-anchor="middle" { @if failed { "✕ " } (excerpt(name, 16)) }
                    }
                }
            }
        }
    }
}
