//! From events to the evidence that they add up to.

use ordeal_core::Unreadable;
use ordeal_core::evidence::Evidence;

use crate::{Entry, Event, TableChange};

/// Adds one entry to the evidence. A fresh app starts it anew.
pub fn accumulate(evidence: &mut Evidence, entry: &Entry) {
    match &entry.event {
        Event::Lifecycle(action) if action.is_fresh() => *evidence = Evidence::default(),
        Event::Performed(row) => evidence.history.push(row.clone()),
        Event::Healed(record) => evidence.faults.push(record.clone()),
        Event::Observed { calls, logs, spans, dropped } => {
            evidence.calls.extend_from_slice(calls);
            evidence.logs.extend_from_slice(logs);
            evidence.spans.extend_from_slice(spans);
            evidence.incomplete.extend_from_slice(dropped);
        }
        Event::Read { tables, reading } => {
            let mut previous = std::mem::take(&mut evidence.tables).into_iter().map(Result::ok);
            let apply = |change: &Result<TableChange, Unreadable>| {
                let previous = previous.next().flatten().unwrap_or_default();
                change.as_ref().map_err(Clone::clone)?.apply(&previous.rows)
            };
            evidence.tables = tables.iter().map(apply).collect();
            evidence.read_at = entry.at;
            if reading.is_none() {
                evidence.before = evidence.tables.clone();
            }
        }
        _ => {}
    }
}
