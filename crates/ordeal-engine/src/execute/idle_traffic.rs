//! The calls that an app makes when nobody asks it anything.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use ordeal_core::{Call, CallTarget, Effect};
use ordeal_trace::{Entry, Event};

/// What tells one kind of call from another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub(crate) caller: String,
    pub(crate) callee: String,
    pub(crate) name: String,
    pub(crate) variant: Option<String>,
    pub(crate) empty: bool,
}

impl From<&Call> for Shape {
    fn from(call: &Call) -> Self {
        let Call { caller, callee, name, variant, empty, .. } = call.clone();
        Self { caller, callee, name, variant, empty }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Background {
    /// How often each kind of call comes, in a second.
    pub(crate) calls: HashMap<Shape, f64>,
    /// What each heartbeat that writes says, if that is always the same but for its numbers.
    pub(super) wordings: HashMap<Shape, String>,
    /// Those that write, as a plan would name them.
    pub(crate) writes: BTreeSet<CallTarget>,
    /// How often each way that no fault can strike is used, in a second.
    pub(crate) channels: BTreeMap<String, f64>,
    /// Requests that stay open until there is work.
    pub(crate) long_polls: HashSet<Shape>,
    /// What Ordeal's own reads of the tables make the app call.
    pub(super) of_reads: HashSet<Shape>,
    /// How long work may wait for the slowest poller.
    pub(crate) poll_interval: Duration,
}

impl Background {
    /// Each entry with its calls, but for those that a read of the tables caused just then. At any other time a call
    /// of the same kind is the app's own.
    pub(crate) fn with_calls<'e>(
        &self,
        entries: &'e [Entry],
    ) -> impl Iterator<Item = (&'e Entry, Vec<&'e Call>)> {
        entries.iter().enumerate().map(|(index, entry)| {
            let Event::Observed { calls, .. } = &entry.event else { return (entry, Vec::new()) };
            let is_in_a_read =
                entries.get(index + 1).is_some_and(|it| matches!(it.event, Event::Read { .. }));
            (
                entry,
                calls.iter().filter(|it| !is_in_a_read || !self.of_reads.contains(&(*it).into())).collect(),
            )
        })
    }

    pub(crate) fn is_long_poll(&self, call: &Call) -> bool {
        !self.long_polls.is_empty() && self.long_polls.contains(&Shape { empty: false, ..call.into() })
    }

    /// Whether a stored call has the name of a heartbeat, and says something else: a batch that is not empty.
    pub(crate) fn is_unlike_its_heartbeat(&self, call: &Call) -> bool {
        self.wordings.get(&call.into()).is_some_and(|usual| *usual != wording(call))
    }

    /// Whether any other work would show in a call like this one. A statement's name says all that it does.
    pub(crate) fn is_predictable(&self, call: &Call) -> bool {
        let hides_its_work = call.protocol.starts_with("http") || call.protocol == "opaque";
        !hides_its_work || call.variant.is_some() || self.wordings.contains_key(&call.into())
    }

    pub(super) fn is_work(&self, call: &Call) -> bool {
        let waits = call.blocking || self.is_long_poll(call);
        call.effect != Effect::Handshake
            && (!call.empty || call.effect == Effect::Write && !waits)
            && !self.calls.contains_key(&call.into())
    }
}

pub(super) fn wording(call: &Call) -> String {
    let words = call.detail.split(|c: char| !c.is_alphanumeric() && !"-.:".contains(c));
    let words =
        words.filter(|word| !word.is_empty()).map(|it| if it.contains(char::is_numeric) { "0" } else { it });
    words.collect::<Vec<_>>().join(" ")
}
