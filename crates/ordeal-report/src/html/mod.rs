//! One page that needs no network and no script.

mod coverage;
mod finding;
mod graph;
mod parts;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use ordeal_core::{Finding, MutantCounts, RunResult, Strength, Verdict};

use self::parts::{badge, list, table, tone};
use crate::matrix;
use crate::page::counted;
use crate::result::{conclusion, labelled, word};

const STYLE: &str = include_str!("report.css");
/// Even markup that got through could load nothing and run nothing.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'";

/// The whole report as one HTML file.
pub fn html(result: &RunResult) -> String {
    let sections: Vec<(&str, &str, Markup)> = [
        ("blocked", crate::blocked::TITLE, (!result.blocked.is_empty()).then(|| blocked(result))),
        ("findings", "Findings", labelled(result).next().map(|_| finding::all(result))),
        ("regressions", "Regressions", (!result.regressions.is_empty()).then(|| regressions(result))),
        ("services", "Services", graph::graph(result)),
        ("coverage", "Coverage", (!result.coverage.is_empty()).then(|| coverage::coverage(result))),
        ("strength", "Strength", result.strength.as_ref().map(strength)),
        ("limits", "What this does not claim", Some(limits(result))),
    ]
    .into_iter()
    .filter_map(|(id, title, content)| Some((id, title, content?)))
    .collect();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { "Ordeal: " (word(result.verdict)) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                header class=(tone(result.verdict)) {
                    h1 { "Ordeal " (verdict(result.verdict)) }
                    p { (conclusion(result).split_once(": ").map_or("", |(_, done)| done)) }
                    (list(&[&result.reasons[..], crate::owed::advice(result).as_slice(), &crate::owed::lines(result)].concat()))
                    nav aria-label="Sections" { @for (id, title, _) in &sections { a href={ "#" (id) } { (title) } } }
                }
                main { @for (id, title, content) in &sections { section id=(id) { h2 { (title) } (content) } } }
            }
        }
    };
    ordeal_core::text::inert(&page.into_string())
}

fn verdict(verdict: Verdict) -> Markup {
    badge(tone(verdict), word(verdict))
}

fn blocked(result: &RunResult) -> Markup {
    let rows =
        html! { @for row in crate::blocked::rows(result) { tr { @for cell in row { td { (cell) } } } } };
    table(
        crate::blocked::TITLE,
        &["Call", "Standing", "Count", "The line under [outside] that lets it through"],
        rows,
    )
}

fn regressions(result: &RunResult) -> Markup {
    let rows = html! {
        @for it in &result.regressions {
            tr {
                td { (verdict(it.verdict)) }
                th scope="row" { code { (it.id) } }
                td { (it.detail) }
                td { (it.replay) @if let Some(before) = it.before { br; "before: " (before) } }
            }
        }
    };
    table("Regressions", &["Verdict", "Regression", "Grounds", "Replay"], rows)
}

fn strength(strength: &Strength) -> Markup {
    let MutantCounts { killed, survived, equivalent, inconclusive, excluded, .. } = strength.counts;
    let tone = match strength.verdict {
        ordeal_core::StrengthVerdict::ProtectiveWithinMeasuredScope => "pass",
        ordeal_core::StrengthVerdict::Weak => "fail",
        ordeal_core::StrengthVerdict::Inconclusive => "open",
    };
    html! {
        p { (badge(tone, strength.verdict.name())) }
        p {
            "Answers were made wrong on purpose. The checks noticed " (killed) " and missed " (survived) "; "
            (equivalent) " made nothing wrong, " (inconclusive) " could not be judged, and " (excluded) " are excluded."
        }
        (list(&strength.reasons))
        @for survivor in &strength.survivors {
            article {
                h3 { (badge("fail", "SURVIVED")) " " code { (survivor.id) } }
                p { (survivor.description) }
                @if let Some(detail) = &survivor.detail { p { (detail) } }
                @if let Some(suggestion) = &survivor.suggestion { p { "This would catch it:" } pre { (suggestion) } }
            }
        }
        @if !strength.outside_scope.is_empty() { h3 { "Not measured" } (list(&strength.outside_scope)) }
    }
}

fn limits(result: &RunResult) -> Markup {
    html! {
        ul {
            li { "A PASS covers the faults and checks in this report, and no others. Each fault was tried a few times at most, so a rare race can be missed." }
            li { "About each finding: " (Finding::DISCLAIMER) }
            li { "A killed service keeps what it had written to the system's cache, so this says nothing about a power cut." }
            @for (count, reason) in matrix::reasons(&matrix::Matrix::new(result)).into_iter().take(20) {
                li { (counted(count, "fault")) " not exercised: " (reason) }
            }
            @for note in &result.notes { li { (note) } }
        }
        @if let Some(trace) = &result.trace { p.muted { "The whole run is in " code { (trace) } "." } }
    }
}
