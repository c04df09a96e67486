//! Cuts a story down to what a person will read.

use std::collections::HashMap;

use ordeal_core::Effect;
use ordeal_core::evidence::{LinkedBy, StoryKind};

use super::event::Event;
use super::graph::{CausalGraph, Member};
use super::rows::Change;

const ENTRIES: usize = 20;
/// Twice is often the defect. More often than that is a poll or a retry loop.
const MOST_REPEATS: usize = 2;
/// Entries that only happened at the same time prove little.
const MOST_BY_TIME: usize = 5;
/// What each entry adds to the cost of the next of its kind, so that every kind is heard.
const CROWDING: usize = 3;

/// The members that are told, in their order, each with its text.
pub(super) fn tell(graph: &CausalGraph<'_>, members: &[Member]) -> Vec<(Member, String)> {
    let mut ranked: Vec<(usize, usize)> = members
        .iter()
        .enumerate()
        .map(|(position, member)| (cost(&graph.events[member.event], member), position))
        .collect();
    ranked.sort_unstable();

    let mut repeats: HashMap<_, usize> = HashMap::new();
    let mut crowds: HashMap<StoryKind, usize> = HashMap::new();
    let mut by_time = 0;
    let mut candidates = Vec::new();
    for (cost, position) in ranked {
        let event = &graph.events[members[position].event];
        let crowd = crowds.entry(event.kind()).or_default();
        let is_weak = members[position].linked_by == LinkedBy::Time && cost > 0;
        if cost > 0 && (*crowd >= ENTRIES || (is_weak && by_time >= MOST_BY_TIME)) {
            continue;
        }
        let text = event.text();
        let likeness = if let Event::Span(span) = event {
            format!("{} {}", span.name, span.status)
        } else {
            text.clone()
        };
        let repeat = repeats.entry((event.source(), event.peer(), likeness)).or_default();
        *repeat += 1;
        // Equal rows are the very thing that a duplicate shows.
        if *repeat > MOST_REPEATS && !matches!(event, Event::Fault(_) | Event::Row(_)) {
            continue;
        }
        by_time += usize::from(is_weak);
        candidates.push((
            if event.kind() == StoryKind::Fault { 0 } else { 1 + cost + *crowd * CROWDING },
            position,
            text,
        ));
        *crowd += 1;
    }
    candidates.sort_unstable();
    candidates.truncate(ENTRIES.max(crowds.get(&StoryKind::Fault).copied().unwrap_or(0)));
    candidates.sort_unstable_by_key(|(_, position, _)| *position);
    candidates.into_iter().map(|(_, position, text)| (members[position], text)).collect()
}

/// The cheapest are told first. A fault and the call that it hit cost nothing.
fn cost(event: &Event<'_>, member: &Member) -> usize {
    let base = match event {
        Event::Fault(_) => return 0,
        Event::Call(call) if call.fault.is_some() => return 0,
        Event::Operation(_) => 1,
        Event::Row(row) if matches!(row.change, Change::Unchanged) => 8,
        Event::Row(_) => 1,
        _ if event.is_trouble() => 5,
        Event::Call(call) if call.effect == Effect::Write => 8,
        Event::Span(span) if span.kind == "server" || span.kind == "consumer" => 12,
        Event::Log(..) => 12,
        Event::Call(call) if call.empty => 30,
        Event::Span(_) | Event::Call(_) => 20,
    };
    base + member.distance + if member.linked_by == LinkedBy::Time { 10 } else { 0 }
}
