//! What a run found. This is the JSON that `--json` prints; `docs/results.md` explains it.

use serde::{Deserialize, Serialize};

use crate::evidence::Story;
use crate::{Failure, Fault, Firing, Owed, Placement, Plan, Replay, Shard, Signature, Strength, Verdict};

/// The result of one command.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RunResult {
    /// The version of this shape.
    pub schema: u32,
    /// The conclusion.
    pub verdict: Verdict,
    /// All that the run owed was done.
    #[serde(default)]
    pub complete: bool,
    /// A partial sweep was asked for, so trials that the time did not suffice for cost no pass.
    #[serde(default)]
    pub sample: bool,
    /// The work that a pass takes, and what became of each piece.
    #[serde(default)]
    pub owed: Vec<Owed>,
    /// What keeps the run from showing that the promises hold.
    pub reasons: Vec<String>,
    /// Failures that came back on a fresh app, accepted ones included.
    pub findings: Vec<Finding>,
    /// Failures that were seen once and never again.
    pub unconfirmed: Vec<Finding>,
    /// Every cell of operation x fault x property.
    pub coverage: Vec<Cell>,
    /// The trials that cells refer to.
    #[serde(default)]
    pub trials: Vec<TrialSummary>,
    /// Which services were seen to call which.
    pub graph: Vec<Edge>,
    /// What became of each regression that was verified.
    pub regressions: Vec<Verification>,
    /// The count of a replay that was asked for.
    pub replay: Option<Replay>,
    /// Present when it was measured.
    pub strength: Option<Strength>,
    /// The destinations outside the app that its calls were kept from.
    #[serde(default)]
    pub blocked: Vec<BlockedDestination>,
    /// Things worth knowing that change no verdict.
    pub notes: Vec<String>,
    /// How much was tried.
    pub effort: Effort,
    /// The path of the whole run's trace.
    pub trace: Option<String>,
    /// The path of its HTML report.
    pub report: Option<String>,
}

impl Default for RunResult {
    /// A run that has shown nothing yet.
    fn default() -> Self {
        Self {
            schema: Self::SCHEMA,
            verdict: Verdict::Inconclusive,
            complete: false,
            sample: false,
            owed: Vec::new(),
            reasons: Vec::new(),
            findings: Vec::new(),
            unconfirmed: Vec::new(),
            coverage: Vec::new(),
            trials: Vec::new(),
            graph: Vec::new(),
            regressions: Vec::new(),
            replay: None,
            strength: None,
            blocked: Vec::new(),
            notes: Vec::new(),
            effort: Effort::default(),
            trace: None,
            report: None,
        }
    }
}

impl RunResult {
    /// The value of [`RunResult::schema`].
    pub const SCHEMA: u32 = 1;

    /// Adds the result of verifying other regressions.
    pub fn absorb(&mut self, part: Self) {
        self.regressions.extend(part.regressions);
        self.findings.extend(part.findings);
        self.reasons.extend(part.reasons);
        self.add_blocked(part.blocked);
        let new: Vec<String> = part.notes.into_iter().filter(|note| !self.notes.contains(note)).collect();
        self.notes.extend(new);
        // Each part numbers its own trials.
        self.coverage.extend(part.coverage.into_iter().map(|cell| Cell { trials: Vec::new(), ..cell }));
        self.effort.duration_ms += part.effort.duration_ms;
        self.effort.waited_ms += part.effort.waited_ms;
        self.conclude();
    }

    pub(crate) fn add_blocked(&mut self, more: Vec<BlockedDestination>) {
        for new in more {
            match self
                .blocked
                .iter_mut()
                .find(|it| (&it.service, &it.destination) == (&new.service, &new.destination))
            {
                Some(known) => {
                    known.count = known.count.saturating_add(new.count);
                    known.costs_verdict |= new.costs_verdict;
                }
                None => self.blocked.push(new),
            }
        }
    }
}

/// Calls of one service that the seal kept from one destination.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BlockedDestination {
    /// The service that made them.
    pub service: String,
    /// As `allow` and `ignore` spell it.
    pub destination: String,
    /// How many attempts were refused.
    pub count: u64,
    /// It is listed under `ignore`.
    pub ignored: bool,
    /// A step made the calls, or the app did not work without them.
    pub costs_verdict: bool,
    /// The line under `[outside]` that would let them through.
    pub allow: String,
}

/// How much a run tried.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Effort {
    /// The seed that fixed its order and values.
    pub seed: u64,
    /// Trials in the first tier of the sweep.
    pub planned: usize,
    /// How many of those ran.
    pub swept: usize,
    /// Trials of the later tier that ran.
    pub later: usize,
    /// Trials with a second fault in the recovery from the first.
    pub pairs: usize,
    /// Random trials with concurrent clients.
    pub random: usize,
    /// Operations that were sent in random order.
    #[serde(default)]
    pub walked: usize,
    /// The part of the plan that this run took, if it was split.
    pub shard: Option<Shard>,
    /// How long damage was watched for after a fault, in milliseconds.
    #[serde(default)]
    pub watch_ms: u64,
    /// How long a call was held at most for its caller to give up, in milliseconds.
    #[serde(default)]
    pub max_hold_ms: u64,
    /// How much of the wall time went into those two waits, on the copy that waited longest.
    #[serde(default)]
    pub waited_ms: u64,
    /// A digest of the app and the settings, by which `explore --resume` knows that they are the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    /// The wall time, in milliseconds.
    pub duration_ms: u64,
}

/// One defect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// The same in every run that finds it at the same point.
    pub id: String,
    /// The finding in one sentence.
    pub headline: String,
    /// The operation that the fault was anchored to.
    pub operation: String,
    /// The fault; the first, if the plan has several.
    pub fault: Fault,
    /// The proof that each fault of the plan took effect.
    pub fired: Vec<Firing>,
    /// The promise that broke, and how.
    #[serde(flatten)]
    pub failure: Failure,
    /// Other properties that broke in the same trial.
    pub also_broke: Vec<String>,
    /// How often it came back.
    pub replay: Replay,
    /// The smallest plan found to cause it.
    pub plan: Plan,
    /// The size of the plan that it was first seen with, if shrinking ran to its end.
    pub shrunk_from: Option<PlanSize>,
    /// What happened in the trial that broke, line by line.
    pub sequence: Vec<String>,
    /// For a race: what its two clients did, side by side.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub clients: Vec<[String; 2]>,
    /// The requests, calls and faults of that trial, for a diagram.
    #[serde(default)]
    pub messages: Vec<Message>,
    /// What the services did about its subject.
    pub story: Story,
    /// Other points where the same promises broke. These were not replayed.
    pub other_points: Vec<Point>,
    /// The reason that the configuration gives for tolerating it.
    pub accepted: Option<String>,
    /// The path of its trace.
    pub trace: Option<String>,
    /// The path of its saved regression.
    pub regression: Option<String>,
}

impl Finding {
    /// A finding that has its id, and as yet nothing that explains it.
    pub fn new(failure: Failure, operation: String, fault: Fault, plan: Plan, replay: Replay) -> Self {
        Self {
            id: Signature::new(&failure, &operation, &fault).id(),
            headline: String::new(),
            operation,
            fault,
            fired: Vec::new(),
            failure,
            also_broke: Vec::new(),
            replay,
            plan,
            shrunk_from: None,
            sequence: Vec::new(),
            clients: Vec::new(),
            messages: Vec::new(),
            story: Story::default(),
            other_points: Vec::new(),
            accepted: None,
            trace: None,
            regression: None,
        }
    }

    /// What no finding claims.
    pub const DISCLAIMER: &str =
        "This shows that the promise broke. It names no root cause, nor claims that it breaks every time.";

    /// Its signature.
    pub fn signature(&self) -> Signature {
        Signature::new(&self.failure, &self.operation, &self.fault)
    }
}

/// How big a plan is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanSize {
    /// Its steps, over all trials.
    pub operations: usize,
    /// Its faults, over all trials.
    pub faults: usize,
}

impl From<&Plan> for PlanSize {
    fn from(plan: &Plan) -> Self {
        Self {
            operations: plan.trials().iter().map(|trial| trial.steps.len()).sum(),
            faults: plan.trials().iter().map(|trial| trial.faults.len()).sum(),
        }
    }
}

/// A fault at an operation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Point {
    /// The operation.
    pub operation: String,
    /// The fault.
    pub fault: Fault,
    /// The fault and its timing, as a clause.
    pub description: String,
}

/// What is known of one property under one fault at one operation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cell {
    /// The operation that the fault was anchored to.
    pub operation: String,
    /// The fault, which may be `none`.
    pub fault: Fault,
    /// The property.
    pub property: String,
    /// What is known.
    pub status: Status,
    /// Why it was not exercised.
    pub reason: Option<String>,
    /// The timings at which the fault fired and the property was judged.
    pub placements: Vec<Placement>,
    /// The numbers of the first few trials that tried it.
    #[serde(default)]
    pub trials: Vec<u32>,
}

impl Cell {
    /// The property of the one cell that a fault has if it was never tried, in a large plan.
    pub const EVERY_PROPERTY: &str = "*";

    /// A cell that no trial has reached.
    pub fn new(operation: String, fault: Fault, property: String) -> Self {
        let status = Status::NotExercised;
        Self { operation, fault, property, status, reason: None, placements: Vec::new(), trials: Vec::new() }
    }
}

/// One trial, in short. The trace has all of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TrialSummary {
    /// Its number in the trace.
    pub number: u32,
    /// Its operation and fault.
    pub description: String,
    /// What happened, line by line.
    pub sequence: Vec<String>,
}

/// One arrow or mark of a sequence diagram.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    /// The sender: a service, or [`Message::CLIENT`]. For a mark, where it stands, or else empty.
    pub from: String,
    /// The receiver; `None` for a mark.
    pub to: Option<String>,
    /// The request, or what happened.
    pub text: String,
    /// The reply in a word; `None` if none came.
    pub reply: Option<String>,
    /// The kind of fault that hit it, or that it marks.
    pub fault: Option<String>,
    /// This is where the promise was seen to break.
    pub broke: bool,
}

impl Message {
    /// The sender of operations. No service can have this name.
    pub const CLIENT: &str = "(client)";
}

/// What is known of a [`Cell`]. A later variant outranks an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// Anything but the other two.
    NotExercised,
    /// The fault was seen to fire, and the check ran on at least one subject and held.
    Pass,
    /// It was seen to break.
    Fail,
}

/// The calls from one service to another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edge {
    /// The service that opens the connections.
    pub caller: String,
    /// The service that accepts them.
    pub callee: String,
    /// The protocols that were recognised.
    pub protocols: Vec<String>,
    /// Some of the traffic was not understood, so its calls are only turns of a conversation.
    pub opaque: bool,
    /// The names of the calls.
    pub calls: Vec<String>,
}

/// What became of one regression.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Verification {
    /// The regression's id.
    pub id: String,
    /// Whether the defect is gone.
    pub verdict: Verdict,
    /// The grounds, in a sentence.
    pub detail: String,
    /// The attempts that were made, and how many showed the saved failure.
    pub replay: Replay,
    /// The same count on an older version of the app, if one was tried.
    pub before: Option<Replay>,
}

impl Verification {
    /// The outcome on the present version alone.
    pub fn new(id: String, verdict: Verdict, detail: String, replay: Replay) -> Self {
        Self { id, verdict, detail, replay, before: None }
    }
}
