//! What happened in one recorded pass, step by step, and whether that is more than the app does by itself.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use ordeal_core::template::{Bindings, text_of};
use ordeal_core::{Call, Config, StepId, Timestamp};
use ordeal_trace::{Entry, Event};

use crate::execute::Background;

/// A shorter value may be in any call by chance.
const SHORTEST_VALUE: usize = 8;
/// Where the app makes more than this by itself while a step lasts, one more does not show.
const MOST_USUAL: f64 = 3.0;

/// A part of a step: its first attempt, or else the time after it until the next step.
pub(super) type Part = (StepId, bool);

/// What happened in one recording, by part of a step.
#[derive(Default)]
pub(super) struct Recording<'a> {
    /// Each with how long after its step's answer it came.
    pub(super) calls: Vec<(Part, &'a Call, Duration)>,
    pub(super) uses: HashMap<(Part, &'a str), u64>,
    lengths: HashMap<Part, Duration>,
    pub(super) values: HashSet<String>,
    pub(super) bindings: Bindings,
}

impl<'a> Recording<'a> {
    /// A read owns the calls of its first attempt. All else is the work of the last write.
    pub(super) fn new(config: &Config, entries: &'a [Entry], background: &Background) -> Self {
        let (mut recording, mut counters) = (Self::default(), HashMap::new());
        let (mut last_write, mut last_step, mut part) = (None, None, None::<Part>);
        let (mut previous, mut answered, mut repeated) = (Timestamp::default(), HashMap::new(), None);
        for (Entry { at, event }, calls) in background.with_calls(entries) {
            part.inspect(|part| *recording.lengths.entry(*part).or_default() += at.since(previous));
            previous = *at;
            match event {
                Event::Sending { position, .. } => {
                    let is_read = config.operation(&position.operation).is_some_and(|it| it.read_only);
                    repeated = Some(position.step).filter(|step| is_read && last_step == Some(*step));
                    (last_step, last_write) =
                        (Some(position.step), if is_read { last_write } else { Some(position.step) });
                    part = if repeated.is_some() { part } else { Some((position.step, false)) };
                }
                Event::Exchanged(exchange) => {
                    recording.bindings.extend(exchange.values.clone());
                    answered.entry(exchange.position.step).or_insert(*at);
                    (part, repeated) = (last_write.or(last_step).map(|step| (step, true)), None);
                }
                Event::Performed(row) => recording.values.extend(values_of(row)),
                Event::Observed { .. } => {
                    let Some(part) = part else { continue };
                    let delay = answered.get(&part.0).map(|answered| at.since(*answered)).unwrap_or_default();
                    for call in calls {
                        let is_polling = recording.calls.iter().any(|(first, earlier, _)| {
                            repeated.is_some_and(|step| *first == (step, false)) && earlier.name == call.name
                        });
                        recording.calls.extend((!is_polling).then_some((part, call, delay)));
                    }
                }
                Event::Channels(uses) => {
                    for (name, count) in uses {
                        let new = count.saturating_sub(counters.insert(name, *count).unwrap_or_default());
                        part.inspect(|part| {
                            *recording.uses.entry((*part, name.as_str())).or_default() += new
                        });
                    }
                }
                _ => {}
            }
        }
        recording
    }
}

pub(super) fn values_of(row: &ordeal_core::evidence::HistoryRow) -> impl Iterator<Item = String> {
    row.values.values().map(text_of).chain([row.trace_id.clone()]).filter(|text| text.len() >= SHORTEST_VALUE)
}

pub(super) fn carries(call: &Call, value: &str) -> bool {
    call.detail.contains(value) || call.trace_id.as_deref() == Some(value)
}

/// Whether a step adds to something that also happens by itself.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Excess {
    None,
    /// While its request is under way.
    InFlight,
    /// Then or afterwards.
    Later,
    /// It happens so often that one more would not show.
    Unknown,
}

/// `rate` is how often it happens in a second without any step, and `count` how often it did in a part of one.
pub(super) fn excess(
    recordings: &[Recording<'_>],
    step: StepId,
    rate: f64,
    count: impl Fn(&Recording<'_>, Part) -> u64,
) -> Excess {
    let usual = |parts: &[Part]| {
        let lengths = recordings.iter().flat_map(|it| parts.iter().filter_map(|part| it.lengths.get(part)));
        rate * lengths.sum::<Duration>().as_secs_f64()
    };
    let exceeds = |parts: &[Part]| {
        let counts: Vec<u64> =
            recordings.iter().map(|it| parts.iter().map(|part| count(it, *part)).sum()).collect();
        // Each recording adds one at least, less what the phase of a timer and its jitter can take away.
        !counts.contains(&0)
            && counts.iter().sum::<u64>() as f64 >= 1.15 * usual(parts) + (counts.len() - 1) as f64
    };
    let whole = [(step, false), (step, true)];
    match (exceeds(&whole[..1]), exceeds(&whole)) {
        (true, _) => Excess::InFlight,
        (_, true) => Excess::Later,
        _ if usual(&whole) > MOST_USUAL * recordings.len() as f64 => Excess::Unknown,
        _ => Excess::None,
    }
}
