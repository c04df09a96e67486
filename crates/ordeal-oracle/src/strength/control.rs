//! The passes without faults that every mutant is compared with.

use std::sync::Arc;

use ordeal_core::evidence::{Evidence, Phase};
use ordeal_core::{Config, Trial};
use ordeal_trace::{Entry, Event, Exchange, Purpose, accumulate};

use crate::judge::{Judge, Rules};

/// A pass without faults, with which each mutant is compared.
pub struct Control {
    pub(super) rules: Arc<Rules>,
    /// As it stood after the last pass.
    pub(super) evidence: Evidence,
    pub(super) passes: Vec<Recording>,
}

/// One pass.
pub(super) struct Recording {
    pub(super) trial: Trial,
    pub(super) is_recorded: bool,
    /// Knows the answers of earlier passes, and no tables.
    pub(super) judge_before: Judge,
    pub(super) entries: Vec<Entry>,
}

impl Control {
    /// Judges the events of such a pass.
    pub fn new(rules: Arc<Rules>, entries: &[Entry]) -> Self {
        let (mut evidence, mut passes) = (Evidence::default(), Vec::<Recording>::new());
        let mut judge = Judge::new(rules.clone());
        for entry in entries {
            accumulate(&mut evidence, entry);
            match &entry.event {
                Event::Read { .. } | Event::Observed { .. } => continue,
                Event::TrialBegan { trial, purpose, .. } => passes.push(Recording {
                    trial: trial.clone(),
                    is_recorded: *purpose == Purpose::Record,
                    judge_before: judge.clone(),
                    entries: Vec::new(),
                }),
                _ => {}
            }
            judge.take(entry);
            passes.last_mut().into_iter().for_each(|pass| pass.entries.push(entry.clone()));
        }
        Self { rules, evidence, passes }
    }

    pub(super) fn config(&self) -> &Config {
        &self.rules.config
    }

    /// What the pass left in the app.
    pub fn evidence(&self) -> &Evidence {
        &self.evidence
    }
}

impl Recording {
    /// The last attempt at each step, in order.
    pub(super) fn exchanges(&self) -> Vec<&Exchange> {
        let mut last: Vec<&Exchange> = Vec::new();
        for entry in &self.entries {
            if let Event::Exchanged(exchange) = &entry.event
                && exchange.position.phase == Phase::Main
            {
                last.pop_if(|previous| previous.position == exchange.position);
                last.push(exchange);
            }
        }
        last
    }
}
