//! Times from the trace of a run.

use anyhow::{Context, Result};
use serde_json::Value as Json;

use super::{Bench, result_of};

/// A line of `ordeal show`.
pub(super) struct Event {
    /// In seconds.
    pub(super) at: f64,
    pub(super) kind: String,
    /// For the start of a trial, the line of its first fault.
    pub(super) fault: Option<String>,
}

pub(super) fn events(bench: &Bench, fixture: &str, result: &Json) -> Result<Vec<Event>> {
    let trace = result["trace"].as_str().context("the result names no trace")?;
    let shown = result_of(bench.ordeal(fixture, "").args(["show", "--all", trace]), "pass")?;
    let mut events: Vec<Event> = Vec::new();
    for line in shown["events"].as_array().into_iter().flatten() {
        let text = |key: &str| line[key].as_str().unwrap_or_default().to_owned();
        if line["kind"] == "inject" {
            let trial =
                events.iter_mut().rfind(|it| it.kind == "trial").context("a fault outside a trial")?;
            trial.fault.get_or_insert(text("text"));
        }
        let at = line["at_us"].as_f64().unwrap_or_default() / 1e6;
        events.push(Event { at, kind: text("kind"), fault: None });
    }
    Ok(events)
}

/// The time from each event that `begins` to the next that `ends`.
pub(super) fn spans(
    events: &[Event],
    begins: impl Fn(&Event) -> bool,
    ends: impl Fn(&Event) -> bool,
) -> Vec<f64> {
    let (mut spans, mut began) = (Vec::new(), None);
    for event in events {
        if begins(event) {
            began = Some(event.at);
        } else if ends(event) {
            spans.extend(began.take().map(|began| event.at - began));
        }
    }
    spans
}
