//! Puts events from services with skewed clocks on Ordeal's.

use std::collections::{BTreeMap, HashMap};

use petgraph::graphmap::DiGraphMap;
use petgraph::visit::Bfs;

use super::event::Event;
use super::graph::CausalGraph;

/// A service's own clock, or Ordeal's.
type Clock<'a> = Option<&'a str>;

/// How many microseconds have to be added to a child's clock to fit it to its parent's.
#[derive(Clone, Copy)]
struct Bounds {
    /// No child begins before its parent.
    least: i64,
    /// No child that was waited for ends after its parent.
    most: i64,
}

/// For each event, when it began in microseconds by Ordeal's clock, and how many causes lie
/// behind it. Sorting by the pair puts every effect after its cause.
pub(super) fn corrected(graph: &CausalGraph<'_>) -> Vec<Option<(i64, usize)>> {
    let offsets = offsets(graph);
    let mut times = vec![None; graph.events.len()];
    for index in graph.causal_order() {
        let event = &graph.events[index];
        let Some((started, _)) = event.period() else { continue };
        let own = started.0.saturating_add(offsets.get(&event.own_clock()).copied().unwrap_or(0));
        times[index] = Some(match graph.cause(index).and_then(|cause| times[cause]) {
            Some((caused, depth)) => (own.max(caused), depth + 1),
            None => (own, 0),
        });
    }
    times
}

fn offsets<'a>(graph: &'a CausalGraph<'_>) -> HashMap<Clock<'a>, i64> {
    let mut pairs: BTreeMap<(Clock<'a>, Clock<'a>), Bounds> = BTreeMap::new();
    for (index, child) in graph.events.iter().enumerate() {
        let (Event::Span(span), Some(parent)) = (child, graph.cause(index)) else { continue };
        let parent = &graph.events[parent];
        let Some((started, ended)) = parent.period().filter(|_| parent.own_clock() != child.own_clock())
        else {
            continue;
        };
        let (least, most) = (started.0.saturating_sub(span.started.0), ended.0.saturating_sub(span.ended.0));
        // A parent that failed or was retried may have given up long before the child ran.
        let direct = match parent {
            Event::Operation(row) => row.attempts == 1 && row.service == span.service,
            _ => true,
        };
        let waited = direct && span.kind == "server" && !parent.is_trouble() && least <= most;
        let bounds =
            pairs.entry((parent.own_clock(), child.own_clock())).or_insert(Bounds { least, most: i64::MAX });
        bounds.least = bounds.least.max(least);
        bounds.most = bounds.most.min(if waited { most } else { i64::MAX });
    }

    let mut clocks: DiGraphMap<Clock<'a>, Bounds> =
        pairs.iter().map(|((from, to), bounds)| (*from, *to, *bounds)).collect();
    let mut offsets = HashMap::from([(clocks.add_node(None), 0_i64)]);
    let mut search = Bfs::new(&clocks, None);
    while let Some(clock) = search.next(&clocks) {
        let known = || {
            clocks
                .all_edges()
                .filter(|(_, to, _)| *to == clock)
                .filter_map(|(from, _, bounds)| Some((*offsets.get(&from)?, bounds)))
        };
        let least = known().map(|(base, bounds)| base.saturating_add(bounds.least)).max();
        let most = known()
            .filter(|(_, bounds)| bounds.most < i64::MAX)
            .map(|(base, bounds)| base.saturating_add(bounds.most))
            .min();
        // A clock is moved only when it is seen to be wrong.
        let offset = match (least.unwrap_or(0), most) {
            (least, most) if least <= 0 && most.is_none_or(|most| most >= 0) => 0,
            (least, Some(most)) if most > least => least.midpoint(most),
            (least, _) => least,
        };
        offsets.entry(clock).or_insert(offset);
    }
    offsets
}
