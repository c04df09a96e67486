//! From recordings to the calls that each step makes, and the work that it hands over where no fault can strike.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use indexmap::IndexMap;
use ordeal_core::config::TableSpec;
use ordeal_core::evidence::Evidence;
use ordeal_core::template::Bindings;
use ordeal_core::{Call, CallTarget, Config, Edge, Effect, StepId, Trial, service_of};
use ordeal_oracle::judge::{Rules, writes_to};
use ordeal_trace::{Entry, Event};

use super::recording::{Excess, Part, Recording, carries, excess, values_of};
use crate::execute::{Background, Shape};

const OPAQUE: &str = "opaque";
/// Where more calls than this look alike, striking each in turn is no way to reach the step's.
const MOST_ALIKE: u32 = 8;

/// The calls of one scenario.
#[derive(Clone, Debug)]
pub(crate) struct Survey {
    /// The scenario as a trial without faults.
    pub(crate) base: Trial,
    pub(crate) calls: Vec<Seen>,
    /// Work of a step that no fault can be aimed at: its name, and why not.
    pub(crate) unreachable: IndexMap<String, (StepId, String)>,
    /// The values that every pass has.
    constants: HashSet<String>,
}

/// A call that a step causes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Seen {
    pub(crate) step: StepId,
    pub(crate) target: CallTarget,
    pub(crate) effect: Effect,
    pub(crate) protocol: String,
    pub(crate) has_request: bool,
    /// A real client or network could deliver it twice.
    pub(crate) can_duplicate: bool,
    /// Why its protocol is not understood, if it is not.
    pub(crate) opaque: Option<String>,
    /// It can come after the step has been answered.
    pub(crate) lingers: bool,
    /// How long after.
    pub(crate) delay: Duration,
    /// It came only in a watch.
    pub(crate) is_late: bool,
    /// It was in every recording.
    pub(crate) steady: bool,
    /// Those of a pass that made it.
    pub(crate) values: Bindings,
    /// What told it from others of its name, in any recording.
    pub(crate) variants: BTreeSet<Option<String>>,
    /// It carries a value of its pass, or says what no heartbeat does, so it is surely the step's.
    pub(crate) is_own: bool,
    /// The app also makes such calls by itself.
    pub(crate) is_among_background: bool,
    /// It names a table that some invariant reads.
    pub(crate) writes_a_table: bool,
}

impl Seen {
    pub(super) fn new(step: StepId, call: &Call, target: CallTarget, delay: Option<Duration>) -> Self {
        let unknown = || "its protocol is not understood".to_owned();
        Self {
            step,
            effect: call.effect,
            protocol: call.protocol.clone(),
            has_request: call.has_request,
            can_duplicate: call.can_duplicate,
            opaque: (call.protocol == OPAQUE).then(|| call.opaque_reason.clone().unwrap_or_else(unknown)),
            lingers: delay.is_some() || target.with_data || !call.has_request,
            delay: delay.unwrap_or_default(),
            is_late: false,
            steady: false,
            values: Bindings::new(),
            variants: [call.variant.clone()].into(),
            is_own: false,
            is_among_background: false,
            writes_a_table: false,
            target,
        }
    }

    /// Whether a run has to strike it. How many more of one name come may be chance, and so may a heartbeat.
    pub(crate) fn is_owed(&self) -> bool {
        self.steady || self.target.nth == 1 && self.matters() && (self.is_own || !self.is_among_background)
    }

    /// Whether its protocol shows that it changes nothing. An HTTP read may write.
    pub(super) fn only_reads(&self) -> bool {
        !self.matters() && !self.protocol.starts_with("http")
    }

    /// Whether a fault at it is likely to leave work half done.
    pub(crate) fn matters(&self) -> bool {
        self.effect == Effect::Write || self.target.with_data
    }
}

impl Survey {
    pub(super) fn new(
        rules: &Rules,
        base: Trial,
        recordings: &[Vec<Entry>],
        background: &Background,
        instances: &[String],
    ) -> Self {
        let config = &rules.config;
        let mut recordings: Vec<Recording<'_>> =
            recordings.iter().map(|it| Recording::new(config, it, background)).collect();
        let runs = |service: &str| instances.iter().any(|instance| service_of(instance) == service);
        let all = || recordings.iter().flat_map(|recording| &recording.values);
        let constants: HashSet<String> =
            all().filter(|value| all().filter(|it| it == value).count() > 1).cloned().collect();
        for recording in &mut recordings {
            recording.calls.retain(|(_, call, _)| runs(&call.caller));
            recording.values.retain(|value| !constants.contains(value));
        }
        let mut survey = Self { base, calls: Vec::new(), unreachable: IndexMap::new(), constants };
        survey.add_calls(rules, &recordings, background);
        survey.join_shards(&recordings);
        survey.add_channels(config, &recordings, background);
        survey
    }

    fn is_write(&self, config: &Config, step: StepId) -> bool {
        self.base
            .step(step)
            .and_then(|step| config.operation(&step.operation))
            .is_some_and(|it| !it.read_only)
    }

    fn add_calls(&mut self, rules: &Rules, recordings: &[Recording<'_>], background: &Background) {
        let (config, tables) = (&rules.config, promised_tables(rules));
        let is_own = |recording: &Recording<'_>, call: &Call| {
            recording.values.iter().any(|value| carries(call, value))
                || background.is_unlike_its_heartbeat(call)
        };
        // A worker that has had a job polls once more in vain. A service may also answer every write with nothing.
        let is_never_answered = |call: &Call| {
            let mut all = recordings.iter().flat_map(|it| &it.calls);
            call.effect == Effect::Write
                && call.protocol.starts_with("http")
                && all.all(|(_, other, _)| other.name != call.name || other.empty)
        };
        // For a call that is also background: whether some of the step's carry its values, or else their excess.
        let mut known: HashMap<(StepId, Shape), Option<Excess>> = HashMap::new();
        let mut merged: IndexMap<(StepId, CallTarget), (Seen, usize)> = IndexMap::new();
        for recording in recordings {
            let mut counts: HashMap<(StepId, CallTarget), u32> = HashMap::new();
            for &((step, is_after), call, delay) in &recording.calls {
                let (shape, Some(mut target)) = (Shape::from(call), target_of(call, background)) else {
                    continue;
                };
                let rate = background.calls.get(&shape).copied();
                let is_like = |part: Part, other: &(Part, &Call, Duration)| {
                    other.0 == part && Shape::from(other.1) == shape
                };
                let decide = |rate: f64| {
                    let has_own = |it: &Recording<'_>| {
                        let mut alike = it.calls.iter().filter(|other| is_like((step, other.0.1), other));
                        alike.any(|(_, call, _)| is_own(it, call))
                    };
                    let count = |it: &Recording<'_>, part| {
                        it.calls.iter().filter(|it| is_like(part, it)).count() as u64
                    };
                    (!recordings.iter().any(has_own)).then(|| excess(recordings, step, rate, count))
                };
                let excess =
                    rate.map(|rate| *known.entry((step, shape.clone())).or_insert_with(|| decide(rate)));
                let may_be_a_write =
                    call.effect == Effect::Write && !call.empty && self.is_write(config, step);
                let (is_the_steps, is_hidden) = match excess {
                    None => (true, false),
                    Some(None) => (is_own(recording, call), false),
                    Some(Some(Excess::InFlight)) => (!is_after, false),
                    Some(Some(Excess::Later)) => (!call.empty || is_never_answered(call), false),
                    Some(Some(Excess::Unknown)) => {
                        (false, may_be_a_write && !background.is_predictable(call))
                    }
                    Some(Some(Excess::None)) => (false, false),
                };
                let count = counts.entry((step, target.clone())).or_default();
                *count += u32::from(is_the_steps);
                let are_too_many = rate.is_some() && excess != Some(None) && *count > MOST_ALIKE;
                if is_hidden || are_too_many && may_be_a_write {
                    let reason =
                        "a step's calls cannot be told from those that the app makes there by itself";
                    self.unreachable.entry(target.to_string()).or_insert((step, reason.to_owned()));
                }
                if !is_the_steps || are_too_many {
                    continue;
                }
                target.nth = *count;
                let mut new = Seen::new(step, call, target.clone(), is_after.then_some(delay));
                new.values.clone_from(&recording.bindings);
                let (seen, recorded) = merged.entry((step, target)).or_insert((new.clone(), 0));
                (seen.lingers, seen.delay) = (seen.lingers || new.lingers, seen.delay.max(new.delay));
                (seen.effect, seen.is_own) =
                    (seen.effect.min(new.effect), seen.is_own || is_own(recording, call));
                seen.variants.extend(new.variants);
                seen.is_among_background |= rate.is_some();
                seen.writes_a_table |= tables.iter().any(|table| writes_to(call, table));
                *recorded += 1;
                seen.steady = *recorded == recordings.len();
            }
        }
        self.calls = merged.into_values().map(|(seen, _)| seen).collect();
    }

    /// A call that every pass makes, but not always between the same two services, is one call.
    fn join_shards(&mut self, recordings: &[Recording<'_>]) {
        let mut joined: Vec<Seen> = Vec::new();
        for seen in std::mem::take(&mut self.calls) {
            let is_same = |other: &&mut Seen| {
                let (own, theirs) = (&seen.target, &other.target);
                (!other.steady || !theirs.or_between.is_empty())
                    && (seen.step, &own.call, own.nth, own.with_data)
                        == (other.step, &theirs.call, theirs.nth, theirs.with_data)
                    && are_shards(
                        &seen.protocol,
                        (&own.caller, &own.callee),
                        (&theirs.caller, &theirs.callee),
                    )
            };
            match joined.iter_mut().find(is_same).filter(|_| !seen.steady) {
                Some(first) => {
                    first.target.or_between.push((seen.target.caller, seen.target.callee));
                    let is_it = |((step, _), call, _): &(Part, &Call, Duration)| {
                        *step == first.step && call.name == first.target.call
                    };
                    first.steady = recordings.iter().all(|it| {
                        it.calls.iter().filter(|it| is_it(it)).count() >= first.target.nth as usize
                    });
                    (first.lingers, first.is_own) =
                        (first.lingers || seen.lingers, first.is_own || seen.is_own);
                }
                None => joined.push(seen),
            }
        }
        self.calls = joined;
    }

    fn add_channels(&mut self, config: &Config, recordings: &[Recording<'_>], background: &Background) {
        let used: BTreeSet<(StepId, &str)> =
            recordings.iter().flat_map(|it| it.uses.keys()).map(|((step, _), name)| (*step, *name)).collect();
        for (step, name) in used {
            let rate = background.channels.get(name).copied().unwrap_or_default();
            let count = |it: &Recording<'_>, part| it.uses.get(&(part, name)).copied().unwrap_or_default();
            // A slow reader makes a channel show late, with all its earlier uses at once.
            let total: u64 =
                recordings.iter().map(|it| count(it, (step, false)) + count(it, (step, true))).sum();
            let is_plain = rate == 0.0 && total >= recordings.len() as u64;
            let reason = match if is_plain { Excess::Later } else { excess(recordings, step, rate, count) } {
                Excess::InFlight | Excess::Later if name.starts_with("folder ") => {
                    "a step seems to hand work over through files there, where no fault can be placed; if they are \
                     one service's own, keep them in its data folder or a volume of its own"
                }
                Excess::InFlight | Excess::Later if name.starts_with("network of ") => {
                    "a step makes a connection there, and Ordeal cannot tell which of the services that share it is \
                     at its end, so a crash might strike the wrong one"
                }
                Excess::InFlight | Excess::Later => {
                    "a step hands work over through it, where no fault can be placed"
                }
                Excess::Unknown if self.is_write(config, step) => {
                    "it is in such constant use that a step's work could hide in it, and no fault can be placed there"
                }
                _ => continue,
            };
            self.unreachable.entry(name.to_owned()).or_insert((step, reason.to_owned()));
        }
    }

    /// Whether a call carries a value that only this trial's passes have, or says what no heartbeat does.
    pub(super) fn is_own_call(&self, entries: &[Entry], call: &Call, background: &Background) -> bool {
        let rows = entries.iter().filter_map(|entry| match &entry.event {
            Event::Performed(row) if row.phase == ordeal_core::evidence::Phase::Main => Some(row),
            _ => None,
        });
        rows.flat_map(values_of).any(|value| !self.constants.contains(&value) && carries(call, &value))
            || background.is_unlike_its_heartbeat(call)
    }

    /// How many statements need no trial, since nothing of them lasts unless a commit that has its trials does.
    pub(crate) fn statements_in_transactions(&self) -> usize {
        self.calls.iter().filter(|seen| seen.effect == Effect::InTransaction && seen.steady).count()
    }

    /// Warnings about calls that matter and that some recordings lack.
    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> {
        let unsteady =
            self.calls.iter().filter(|seen| seen.matters() && !seen.is_owed() && !seen.is_among_background);
        unsteady.filter_map(|seen| {
            let operation = &self.base.step(seen.step)?.operation;
            Some(format!(
                "{operation} made the call {} in only some recordings, so faults may miss it",
                seen.target
            ))
        })
    }
}

/// Whether two links differ only in a replica or shard. Services that merely have a path in common are none.
pub(super) fn are_shards(protocol: &str, one: (&str, &str), other: (&str, &str)) -> bool {
    let stem = |service: &str| service.replace(|c: char| c.is_ascii_digit(), "");
    let is_a_store = !protocol.starts_with("http") && protocol != "grpc";
    match (one.0 == other.0, one.1 == other.1) {
        (true, false) => is_a_store || stem(one.1) == stem(other.1),
        // Workers of any name may take turns.
        (false, true) => true,
        _ => false,
    }
}

/// How a fault picks out the first call like this one, or `None` if it is a wait that ended with nothing.
pub(super) fn target_of(call: &Call, background: &Background) -> Option<CallTarget> {
    let waits = call.blocking || background.is_long_poll(call);
    if waits && call.empty {
        return None;
    }
    let mut target = CallTarget::new(&call.caller, &call.callee, &call.name);
    let is_polled = !call.empty && background.calls.contains_key(&Shape { empty: true, ..call.into() });
    target.with_data = call.has_request && (waits || is_polled);
    // Only what the app sends by itself makes the number of a call within its step unreliable.
    let shares_its_name = |other: &Shape| {
        (&other.caller, &other.callee, &other.name) == (&call.caller, &call.callee, &call.name)
            && other.variant != call.variant
    };
    let has_namesake =
        call.variant.is_some() && background.calls.keys().chain(&background.long_polls).any(shares_its_name);
    target.variant = call.variant.clone().filter(|_| has_namesake);
    Some(target)
}

/// Which services call which. Calls that ended before the first operation are those of the start, and go unnamed.
pub(crate) fn graph(Evidence { calls, history, .. }: &Evidence) -> Vec<Edge> {
    let began = history.first().map(|row| row.started).unwrap_or_default();
    let mut edges: BTreeMap<(&str, &str), Vec<&Call>> = BTreeMap::new();
    for call in calls {
        edges.entry((&call.caller, &call.callee)).or_default().push(call);
    }
    let edge = |((caller, callee), calls): ((&str, &str), Vec<&Call>)| {
        let mut protocols: BTreeSet<&str> = calls.iter().map(|call| call.protocol.as_str()).collect();
        let names = calls
            .iter()
            .filter(|call| call.effect != Effect::Handshake && call.ended >= began)
            .map(|call| &call.name);
        Edge {
            caller: caller.to_owned(),
            callee: callee.to_owned(),
            opaque: protocols.remove(OPAQUE),
            protocols: protocols.into_iter().map(str::to_owned).collect(),
            calls: names.collect::<BTreeSet<_>>().into_iter().cloned().collect(),
        }
    };
    edges.into_iter().map(edge).collect()
}

/// The tables that some invariant reads.
pub(super) fn promised_tables(rules: &Rules) -> Vec<&TableSpec> {
    let names: Vec<String> =
        rules.config.invariants().iter().flat_map(|it| rules.oracle.tables(&it.name)).collect();
    rules.config.tables().iter().filter(|table| names.contains(&table.name)).collect()
}
