//! A finding: its sequence diagram beside its evidence.

use maud::{Markup, html};
use ordeal_core::evidence::StoryEntry;
use ordeal_core::template::text_of;
use ordeal_core::{Finding, Message, RunResult};

use super::parts::{badge, list, table};
use crate::evidence;
use crate::finding::{event, replay};
use crate::page::counted;
use crate::result::labelled;

pub(super) fn all(result: &RunResult) -> Markup {
    html! { @for (label, each) in labelled(result) { (finding(label, each)) } }
}

fn finding(label: &str, finding: &Finding) -> Markup {
    let Finding { failure, story, other_points, .. } = finding;
    let proof: Vec<&str> = finding.fired.iter().map(|firing| firing.detail()).collect();
    let facts = [
        ("Accepted", finding.accepted.clone()),
        ("Promise", failure.promise.clone()),
        ("Request", failure.request.as_ref().map(|request| request.line.clone())),
        ("Expected", Some(failure.expected.clone())),
        ("Seen", Some(failure.actual.clone())),
        ("Also broke", Some(finding.also_broke.join(", "))),
        ("Proof of the fault", Some(proof.join("; "))),
        ("Replay", Some(replay(finding))),
        ("Saved as", finding.regression.clone()),
    ];
    let (telling, all): (_, Vec<_>) = (evidence::telling(finding), evidence::all(finding).collect());
    html! {
        article {
            h3 { (badge(if label == "FINDING" { "fail" } else { "open" }, label)) " " code { (finding.id) } }
            p.headline { (finding.headline) }
            dl { @for (name, fact) in facts { @if let Some(fact) = fact.filter(|it| !it.is_empty()) { dt { (name) } dd { (fact) } } } }
            @if let Some(([first, second], rows)) = finding.clients.split_first() {
                h4 { "Where the clients crossed" }
                (table("Where the clients crossed", &[first, second], html! {
                    @for row in rows { tr { @for cell in row { td { code { (cell) } } } } }
                }))
            }
            div.beside {
                div { h4 { "What happened" } (diagram(&finding.messages)) }
                div {
                    @if !failure.rows.is_empty() { h4 { "Offending rows" } (rows(&failure.rows)) }
                    @if !telling.is_empty() { h4 { "Evidence" } (events("Evidence", &telling, 300)) }
                }
            }
            @if !all.is_empty() {
                details {
                    summary { "Every call, span, log line and row (" (all.len()) ")" }
                    (events("All the evidence", &all, 2000))
                    @if story.omitted > 0 { p.muted { (story.omitted) " more are in the trace." } }
                }
            }
            details { summary { "The trial, line by line" } pre { (finding.sequence.join("\n")) } }
            @if !other_points.is_empty() {
                details {
                    summary { "It also shows at " (counted(other_points.len(), "other point")) }
                    (list(&other_points.iter().map(|it| format!("{}: {}", it.operation, it.description)).collect::<Vec<_>>()))
                }
            }
        }
    }
}

fn events(label: &str, entries: &[&StoryEntry], width: usize) -> Markup {
    let rows = html! {
        @for entry in entries {
            @let cells = event(entry, width);
            tr {
                td { (cells[0]) }
                td.whole { (cells[2]) " " span.muted { (cells[1]) } }
                td { b { (cells[3]) } " " code { (cells[4]) } }
            }
        }
    };
    html! { div.events { (table(label, &["Time", "Kind", "Event"], rows)) } }
}

fn rows(rows: &[serde_json::Map<String, serde_json::Value>]) -> Markup {
    let columns: Vec<&str> = rows.iter().take(1).flat_map(|row| row.keys()).map(String::as_str).collect();
    table(
        "Offending rows",
        &columns,
        html! { @for row in rows { tr { @for value in row.values() { td { code { (text_of(value)) } } } } } },
    )
}

/// A grid with two columns for each service, so that an arrow runs from the middle of one to the middle of
/// another. It reads as a numbered list without the picture.
fn diagram(messages: &[Message]) -> Markup {
    let mut lanes: Vec<&str> = vec![Message::CLIENT];
    for name in messages.iter().flat_map(|message| [&message.from].into_iter().chain(&message.to)) {
        lanes.extend((!name.is_empty() && !lanes.contains(&name.as_str())).then_some(name.as_str()));
    }
    let middle = |name: &str| 2 * lanes.iter().position(|lane| *lane == name).unwrap_or_default() + 2;
    let row = |message: &Message| {
        let Message { from, to, text, reply, fault, broke, .. } = message;
        let Some(to) = to else {
            let sign = if *broke {
                "BROKEN PROMISE "
            } else if fault.is_some() {
                "FAULT "
            } else {
                ""
            };
            return html! { li { div.mark.broke[*broke].fault[fault.is_some()] { b { (sign) } (text) } } };
        };
        let (start, end) = (middle(from), middle(to));
        let columns =
            format!("grid-column: {} / {}", start.min(end), start.max(end) + usize::from(start == end));
        html! {
            li {
                div.arrow.back[end < start].broke[*broke].fault[fault.is_some()] style=(columns) {
                    span.spoken { (from) " to " (to) ": " }
                    (text) " "
                    span.reply.muted { @match reply.as_deref() { Some("") => {} Some(reply) => { "→ " (reply) } None => "→ no reply" } }
                    @if let Some(fault) = fault { " " b { "✕ " (fault) } }
                    @if *broke { " " b { "✕ wrong answer" } }
                }
            }
        }
    };
    html! {
        div.scroll tabindex="0" role="region" aria-label="Sequence diagram" {
            div.diagram style={ "--lanes: " (lanes.len()) } {
                div.lanes aria-hidden="true" { @for lane in &lanes { span { (lane.trim_matches(['(', ')'])) } } }
                ol { @for message in messages { (row(message)) } }
            }
        }
    }
}
