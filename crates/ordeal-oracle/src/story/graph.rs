//! One graph of all the evidence: what caused what, and why each event is in the story.

use std::collections::HashMap;

use ordeal_core::evidence::LinkedBy;
use petgraph::Direction::Incoming;
use petgraph::algo::{dijkstra, toposort};
use petgraph::graph::{DiGraph, EdgeReference, NodeIndex};
use petgraph::visit::{EdgeFiltered, EdgeRef};

use super::event::Event;

/// Node `i` is event `i`, and the last node is the story's subject.
pub(super) struct CausalGraph<'a> {
    pub(super) events: Vec<Event<'a>>,
    graph: DiGraph<(), Edge, usize>,
    subject: NodeIndex<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Edge {
    /// The target cannot have begun before the source did.
    Causes,
    /// The target is in the story because the source is.
    Brings(LinkedBy),
}

/// An event of the story.
#[derive(Clone, Copy)]
pub(super) struct Member {
    pub(super) event: usize,
    /// Its strongest link.
    pub(super) linked_by: LinkedBy,
    /// How many links it is from the subject.
    pub(super) distance: usize,
}

impl<'a> CausalGraph<'a> {
    pub(super) fn new(events: Vec<Event<'a>>) -> Self {
        let mut graph = DiGraph::default();
        events.iter().for_each(|_| _ = graph.add_node(()));
        let subject = graph.add_node(());

        let (mut operations, mut spans) = (HashMap::new(), HashMap::new());
        for (index, event) in events.iter().enumerate() {
            match event {
                Event::Operation(row) => _ = operations.entry(row.trace_id.as_str()).or_insert(index),
                Event::Span(span) => _ = spans.insert((span.trace_id.as_str(), span.span_id.as_str()), index),
                _ => {}
            }
        }
        for (index, event) in events.iter().enumerate() {
            let Some(trace) = event.trace_id() else { continue };
            let parent = match event {
                Event::Operation(_) => continue,
                Event::Span(span) => span.parent_id.as_deref(),
                Event::Log(_, record) => record.span_id.as_deref(),
                _ => None,
            };
            // A span whose parent died with its process still comes after the operation.
            if let Some(cause) =
                parent.and_then(|parent| spans.get(&(trace, parent))).or(operations.get(trace))
            {
                graph.add_edge(NodeIndex::new(*cause), NodeIndex::new(index), Edge::Causes);
            }
        }
        Self { events, graph, subject }
    }

    /// Puts an event in the story, because of another or because it is the subject's own.
    pub(super) fn bring(&mut self, because_of: Option<usize>, event: usize, linked_by: LinkedBy) {
        let source = because_of.map_or(self.subject, NodeIndex::new);
        self.graph.add_edge(source, NodeIndex::new(event), Edge::Brings(linked_by));
    }

    pub(super) fn linked_by(&self, event: usize) -> Option<LinkedBy> {
        let links = self.graph.edges_directed(NodeIndex::new(event), Incoming);
        links.filter_map(|edge| if let Edge::Brings(by) = edge.weight() { Some(*by) } else { None }).min()
    }

    /// In no order.
    pub(super) fn members(&self) -> Vec<Member> {
        let links = EdgeFiltered::from_fn(&self.graph, |edge: EdgeReference<'_, Edge, usize>| {
            *edge.weight() != Edge::Causes
        });
        let member = |(node, distance): (NodeIndex<usize>, usize)| {
            Some(Member { event: node.index(), linked_by: self.linked_by(node.index())?, distance })
        };
        dijkstra(&links, self.subject, None, |_| 1).into_iter().filter_map(member).collect()
    }

    pub(super) fn cause(&self, event: usize) -> Option<usize> {
        let mut edges = self.graph.edges_directed(NodeIndex::new(event), Incoming);
        edges.find(|edge| *edge.weight() == Edge::Causes).map(|edge| edge.source().index())
    }

    /// Every event, causes before their effects; or as they come, if spans name each other as parents.
    pub(super) fn causal_order(&self) -> Vec<usize> {
        let causes = EdgeFiltered::from_fn(&self.graph, |edge: EdgeReference<'_, Edge, usize>| {
            *edge.weight() == Edge::Causes
        });
        let order = toposort(&causes, None).unwrap_or_else(|_| self.graph.node_indices().collect());
        order.into_iter().filter(|node| *node != self.subject).map(NodeIndex::index).collect()
    }
}
