//! Correlation: the short story of one subject across services.

mod clock;
mod event;
mod follow;
mod graph;
mod rows;
mod select;
mod term;

use graph::CausalGraph;
use ordeal_core::Config;
use ordeal_core::evidence::{Evidence, Story, StoryEntry};
use term::Term;

/// Tells what happened to the subject that has these business keys, in about twenty entries.
///
/// A key is a value, or `column=value` or `table.column=value` for one that is too short to stand
/// alone, as in [`Breach::keys`](crate::Breach::keys). The faults of `trial` are always told. With
/// no keys, or none that the evidence holds, the subject is that trial's main pass.
pub fn story(config: &Config, evidence: &Evidence, keys: &[String], trial: u32) -> Story {
    let tables = rows::excerpts(config, evidence);
    let mut graph = CausalGraph::new(event::gather(evidence, &tables));
    follow::follow(&mut graph, keys.iter().map(|key| Term::parse(key)).collect(), trial);
    let times = clock::corrected(&graph);
    let mut members = graph.members();
    members.sort_by_key(|member| (times[member.event].is_none(), times[member.event], member.event));
    let told = select::tell(&graph, &members);

    let start = told.iter().find_map(|(member, _)| times[member.event]).map_or(0, |(start, _)| start);
    let omitted = members.len() - told.len();
    let entries = told.into_iter().map(|(member, text)| {
        let event = &graph.events[member.event];
        StoryEntry {
            offset_ms: times[member.event].map(|(at, _)| at.abs_diff(start) / 1000),
            kind: event.kind(),
            source: event.source().to_owned(),
            peer: event.peer().map(str::to_owned),
            text,
            linked_by: member.linked_by,
        }
    });
    Story { keys: keys.to_vec(), entries: entries.collect(), omitted }
}
