//! One finding.

use ordeal_core::evidence::{LinkedBy, StoryEntry, StoryKind};
use ordeal_core::template::text_of;
use ordeal_core::text::excerpt;
use ordeal_core::{Finding, PlanSize};

use crate::evidence;
use crate::page::{FIELD_WIDTH, Page, aligned, counted};

// These keep a finding on one screen. The HTML report has the rest.
const MOST_POINTS: usize = 2;
const MOST_ROWS: usize = 2;
const MOST_STEPS: usize = 7;
const SHORTEST_EVENT: usize = 30;

pub(crate) fn finding(page: &mut Page, label: &str, finding: &Finding) {
    let Finding { failure, story, other_points, .. } = finding;
    page.heading(format!("{label} {}", finding.id));
    page.sentence(&finding.headline);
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
    match finding.clients.is_empty() {
        true => page.field("sequence", sequence(&finding.sequence)),
        false => page.field("clients", side_by_side(&finding.clients)),
    }
    let events = events(&evidence::telling(finding));
    let all = story.omitted + evidence::all(finding).count();
    page.field("evidence", events.first());
    let rest =
        events.iter().skip(1).map(String::as_str).chain((events.len() == 1 && all > 1).then_some("..."));
    page.field(&format!("{} of {all}", events.len()), rest);
    let points =
        other_points.iter().take(MOST_POINTS).map(|it| format!("{}: {}", it.operation, it.description));
    let more = other_points.len().checked_sub(MOST_POINTS).filter(|more| *more > 0);
    page.field("also at", points.chain(more.map(|more| format!("and {}", counted(more, "more point")))));
    page.field("replay", [replay(finding)]);
    page.field("trace", &finding.trace);
    page.field("saved", &finding.regression);
    page.sentence(Finding::DISCLAIMER);
}

/// One line each. The texts get the room that the other columns leave.
fn events(entries: &[&StoryEntry]) -> Vec<String> {
    let lines = |width| aligned(&entries.iter().map(|entry| event(entry, width)).collect::<Vec<_>>());
    let taken = lines(0).iter().map(|line| line.chars().count()).max().unwrap_or_default();
    lines(FIELD_WIDTH.saturating_sub(taken).max(SHORTEST_EVENT))
}

fn side_by_side(rows: &[[String; 2]]) -> Vec<String> {
    let row = |[first, second]: &[String; 2]| vec![ends(first, 39, 13), "|".to_owned(), ends(second, 37, 12)];
    aligned(&rows.iter().map(row).collect::<Vec<_>>())
}

/// The start, which has the fault, and the end, which has the failure.
fn sequence(lines: &[String]) -> Vec<String> {
    let mut lines: Vec<String> = lines.iter().map(|line| excerpt(line, 160)).collect();
    if lines.len() > MOST_STEPS {
        let broke = lines.iter().rposition(|line| line.ends_with(" broke")).unwrap_or(lines.len() - 1);
        lines.truncate((broke + 1).max(MOST_STEPS));
    }
    if lines.len() > MOST_STEPS {
        lines.splice(MOST_STEPS - 3..lines.len() - 2, ["...".to_owned()]);
    }
    lines
}

pub(crate) fn replay(finding: &Finding) -> String {
    let size = |size: PlanSize| {
        format!("{} and {}", counted(size.operations, "operation"), counted(size.faults, "fault"))
    };
    let now = PlanSize::from(&finding.plan);
    match finding.shrunk_from {
        _ if finding.replay.attempted == 0 => "none; it was seen once, and not run again".to_owned(),
        Some(first) if first != now => {
            format!(
                "{}, shrunk to {} from {} and {}",
                finding.replay,
                size(now),
                first.operations,
                first.faults
            )
        }
        Some(_) => format!("{}, with {}; nothing smaller fails", finding.replay, size(now)),
        None => format!("{}, with {}", finding.replay, size(now)),
    }
}

/// Its time, its grounds, its kind, its place and its text.
pub(crate) fn event(entry: &StoryEntry, width: usize) -> Vec<String> {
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
    // A call's answer and its fault come last.
    let text = ends(&entry.text, width, if entry.kind == StoryKind::Call { width / 2 } else { width / 4 });
    vec![time, link.to_owned(), kind.to_owned(), place, text]
}

/// A long text loses its middle, and keeps `last` characters of its end.
fn ends(text: &str, width: usize, last: usize) -> String {
    let whole: Vec<char> = excerpt(text, text.len()).chars().collect();
    if whole.len() <= width + "...".len() {
        return whole.into_iter().collect();
    }
    let (start, end) = (&whole[..width - last], &whole[whole.len() - last..]);
    format!("{}...{}", String::from_iter(start), String::from_iter(end))
}
