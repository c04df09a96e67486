//! One finding.

use ordeal_core::{Finding, LinkedBy, PlanSize, StoryEntry, StoryKind, excerpt, text_of};

use crate::page::{Page, aligned, counted};

const MOST_POINTS: usize = 4;
const MOST_ROWS: usize = 3;

pub(crate) fn finding(page: &mut Page, label: &str, finding: &Finding) {
    let Finding { failure, story, other_points, .. } = finding;
    page.heading(format!("{label} {}", finding.id));
    page.line(2, &finding.headline);
    page.field("accepted", &finding.accepted);
    page.field("promise", &failure.promise);
    page.field(
        "request",
        failure.request.iter().map(|request| {
            format!(
                "{} ({}, step {} of the {} pass)",
                request.line,
                request.operation,
                request.step.0,
                request.phase.name()
            )
        }),
    );
    page.field("expected", [&failure.expected]);
    page.field("actual", [&failure.actual]);
    page.field(
        "rows",
        failure.rows.iter().take(MOST_ROWS).map(|row| {
            let cells = row.iter().map(|(name, value)| format!("{name}={}", excerpt(&text_of(value), 60)));
            cells.collect::<Vec<_>>().join(" ")
        }),
    );
    page.field("also broke", (!finding.also_broke.is_empty()).then(|| finding.also_broke.join(", ")));
    page.field("sequence", &finding.sequence);
    // Operations and faults alone would only repeat the sequence.
    if story.entries.iter().any(|entry| entry.kind > StoryKind::Fault) {
        let omitted = (story.omitted > 0).then(|| format!("and {} more in the trace", story.omitted));
        page.field(
            "evidence",
            aligned(&story.entries.iter().map(event).collect::<Vec<_>>()).into_iter().chain(omitted),
        );
    }
    let points =
        other_points.iter().take(MOST_POINTS).map(|it| format!("{}: {}", it.operation, it.description));
    let more = other_points.len().checked_sub(MOST_POINTS).filter(|more| *more > 0);
    page.field("also at", points.chain(more.map(|more| format!("and {}", counted(more, "more point")))));
    page.field("replay", [replay(finding)]);
    page.field("trace", &finding.trace);
    page.field("saved", &finding.regression);
    page.line(2, Finding::DISCLAIMER);
}

fn replay(finding: &Finding) -> String {
    let size = |size: PlanSize| {
        format!("{} and {}", counted(size.operations, "operation"), counted(size.faults, "fault"))
    };
    let now = PlanSize::from(&finding.plan);
    match finding.shrunk_from {
        _ if finding.replay.attempted == 0 => "none; this was judged from a stored trace".to_owned(),
        Some(first) if first != now => {
            format!("{}, shrunk to {} from {}", finding.replay, size(now), size(first))
        }
        Some(_) => format!("{}, with {}; nothing smaller fails", finding.replay, size(now)),
        None => format!("{}, with {}", finding.replay, size(now)),
    }
}

fn event(entry: &StoryEntry) -> Vec<String> {
    let kind = match entry.kind {
        StoryKind::Operation => "operation",
        StoryKind::Fault => "fault",
        StoryKind::Call => "call",
        StoryKind::Span => "span",
        StoryKind::Log => "log",
        StoryKind::Row => "row",
    };
    let link = match entry.linked_by {
        LinkedBy::TraceId => "by trace",
        LinkedBy::Key => "by key",
        LinkedBy::Time => "by time",
    };
    let time = entry.offset_ms.map(|offset| format!("+{offset}ms")).unwrap_or_default();
    let place = match &entry.peer {
        Some(peer) if entry.kind == StoryKind::Call => format!("{} -> {peer}", entry.source),
        _ => entry.source.clone(),
    };
    vec![time, link.to_owned(), kind.to_owned(), place, excerpt(&entry.text, 130)]
}
