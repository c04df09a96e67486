//! What becomes of an item of the sweep once its job has run.

use std::sync::Arc;

use ordeal_core::evidence::FaultRecord;
use ordeal_core::{Call, Effect, Placement, PlannedFault, Target};
use ordeal_trace::Purpose;

use super::{Item, MOST_TRIES, MOST_TRIES_BY_CHANCE, State, Sweep};
use crate::execute::TrialRecord;
use crate::search::candidates::Form;
use crate::search::{Candidate, Seen, aim};

impl Sweep<'_> {
    pub(super) fn take_in(&mut self, index: usize, copy: usize, records: &[TrialRecord]) {
        if let Some(order) = records.last().filter(|it| it.judged.purpose == Purpose::SerialOrder) {
            return self.doubt_the_race(index, order);
        }
        let Some(record) = decisive(records) else {
            return match records.is_empty() {
                true => self.enqueue(index),
                false => self.repeat(index, "a promise broke before its fault was injected"),
            };
        };
        if self.items[index].is_unproven {
            self.of_the_same_race(index).into_iter().for_each(|it| self.items[it].is_unproven = false);
        }
        let candidate = &self.items[index].candidate;
        let is_single_trial = !matches!(candidate.form, Form::After(_) | Form::Repeated(_));
        let gap = record.gap().or_else(|| aim::struck_another(&self.scope, candidate, record));
        match (gap, record.judged.failed()) {
            (Some(gap), false) if is_single_trial => self.try_again(index, record, gap),
            (Some(gap), false) => self.try_follow_up_again(index, record, gap),
            // What broke is not this fault's doing. A leak, though, can keep the next fault from firing.
            (Some(gap), true) if candidate.times() == 1 => self.repeat(index, &gap),
            (_, true) => {
                self.items[index].state = State::Failed { number: record.judged.number };
                self.put_off_neighbours(index);
            }
            (None, false) => {
                let follow_ups = self.follow_ups.of(&self.scope, candidate, record);
                self.items[index].state = State::Unwatched { copy, number: record.judged.number };
                follow_ups.into_iter().for_each(|candidate| self.add_late(candidate, Some(index)));
            }
        }
    }

    /// Tries again with other values and a better aim, and at last on a fresh app with all the time of a watch.
    fn try_again(&mut self, index: usize, record: &TrialRecord, gap: String) {
        let is_missed = record.judged.missed().is_some();
        let is_aimed_anew = aim::improve(&self.scope, &mut self.items[index].candidate, record);
        if is_missed && !is_aimed_anew && self.gives_up_on_a_read(index, record) {
            self.items[index].state = State::Undone(gap);
            return;
        }
        let (watch, item) = (self.scope.config.faults().watch, &mut self.items[index]);
        let seed = aim::seed_for(self.scope.rules, &item.candidate, &mut self.seeds);
        let Candidate { planned: PlannedFault { fault, wait_ms, .. }, is_owed, call, .. } =
            &mut item.candidate;
        let is_by_chance = call.as_ref().is_some_and(|seen| !seen.steady || seen.is_among_background)
            || matches!(&fault.target, Target::Call(target) if !target.or_between.is_empty());
        let most = match *is_owed && !self.never_made.contains(&fault.target) {
            false => 1 + u32::from(is_aimed_anew || record.judged.unreadable().is_some()),
            true if is_missed && *wait_ms >= Some(crate::milliseconds(watch)) && item.tries == 0 => 2,
            true if item.needs_fresh_app => 0,
            true if is_by_chance => MOST_TRIES_BY_CHANCE,
            true => MOST_TRIES,
        };
        item.tries += 1;
        if item.tries >= most {
            self.never_made.extend((is_missed && call.is_some() && *is_owed).then(|| fault.target.clone()));
            item.state = State::Undone(gap);
            return;
        }
        // An earlier fault may have left a service down or on another path.
        item.needs_fresh_app = is_missed && *is_owed && item.tries + 1 == most;
        if item.needs_fresh_app {
            *wait_ms = (*wait_ms).max(call.as_ref().map(|_| crate::milliseconds(watch)));
        }
        item.candidate.seed = seed;
        self.enqueue(index);
    }

    /// A cache may serve a read that every recording had. A trial that only needs some call to hold or to fail then has
    /// no place there.
    fn gives_up_on_a_read(&mut self, index: usize, record: &TrialRecord) -> bool {
        let Item { candidate, tries, .. } = &mut self.items[index];
        let is_plain_read = |seen: &&Seen| {
            seen.effect == Effect::Read
                && (seen.only_reads() || !seen.matters() && matches!(candidate.form, Form::Race(_)))
        };
        let Some(Seen { target, .. }) = candidate.call.as_ref().filter(is_plain_read) else { return false };
        let is_it = |call: &&Call| {
            call.name == target.call
                && target.ends().any(|ends| ends == (call.caller.as_str(), call.callee.as_str()))
                && record.judged.faults.iter().any(|it| (it.started..=it.ended).contains(&call.started))
        };
        // The step may have failed, or the fault may have missed a read that was made.
        let is_absent = has_worked(record) && record.calls().filter(is_it).count() < target.nth as usize;
        let known = &candidate.fault().target;
        if !candidate.is_owed || !is_absent || *tries + 2 < MOST_TRIES && !self.never_made.contains(known) {
            return false;
        }
        self.never_made.insert(known.clone());
        self.notes.insert(format!(
            "{} no longer made the read {target}, so it was not struck",
            candidate.operation()
        ));
        candidate.is_owed = false;
        true
    }

    /// A call that was seen once after a fault may have come by chance, and is owed only if it comes again.
    fn try_follow_up_again(&mut self, index: usize, record: &TrialRecord, gap: String) {
        let item = &mut self.items[index];
        item.tries += 1;
        if item.tries < MOST_TRIES - 1 {
            return self.enqueue(index);
        }
        let is_missed = |it: &&FaultRecord| !it.firing.took_effect();
        let missed: Vec<_> = record.judged.faults.iter().filter(is_missed).map(|it| &it.fault).collect();
        // The timers of earlier passes shift the numbers of late calls, so either fault may miss one of those.
        if let Form::After(first) = &item.candidate.form
            && (missed == [item.candidate.fault()]
                || first.placement == Placement::After && !missed.is_empty())
        {
            let call = &item.candidate.fault().target;
            self.notes.insert(format!(
                "{call} came once after {} and not again, so it was not struck",
                first.fault.point()
            ));
            item.candidate.is_owed = false;
        }
        item.state = State::Undone(gap);
    }

    /// A promise broke although the two clients took turns. On an app without earlier faults, that shows that the
    /// promise does not allow for these two steps together.
    fn doubt_the_race(&mut self, index: usize, order: &TrialRecord) {
        self.distrusts_races = true;
        let is_decided = order.history.iter().all(|trial| trial.faults().is_empty());
        let (Some(failure), true) = (order.judged.failures().next(), is_decided) else {
            self.repeat(index, "a promise broke before its fault was injected");
            // Its copy is reset now anyway, so it goes first.
            return self.queue.sort_by_key(|it| *it != index);
        };
        let candidate = &self.items[index].candidate;
        let reason = format!("{} breaks even if the clients take turns", failure.property);
        let (operation, rival) = (candidate.operation(), candidate.qualifier());
        self.notes.insert(format!("{operation} is not raced{rival}, since {reason}"));
        for other in self.of_the_same_race(index) {
            let item = &mut self.items[other];
            if other == index || item.state == State::Queued {
                item.state = State::RuledOut(reason.clone());
            }
        }
        self.queue.retain(|index| self.items[*index].state == State::Queued);
    }

    fn of_the_same_race(&self, index: usize) -> Vec<usize> {
        let Form::Race(own) = &self.items[index].candidate.form else { return Vec::new() };
        let is_it = |it: &usize| matches!(&self.items[*it].candidate.form, Form::Race(other) if Arc::ptr_eq(own, other));
        (0..self.items.len()).filter(is_it).collect()
    }

    /// Its neighbours most likely show the same defect, and each takes a deadline to do so.
    fn put_off_neighbours(&mut self, failed: usize) {
        let (items, failed) = (&self.items, &self.items[failed].candidate);
        let touched = failed.fault().target.services();
        self.queue.sort_by_cached_key(|index| {
            let candidate = &items[*index].candidate;
            let is_near = candidate.fault().target.services().iter().all(|service| touched.contains(service));
            (items[*index].place(), is_near && candidate.operation() == failed.operation())
        });
    }
}

/// Whether the step of its first fault succeeded. In a race, the other client may well be refused.
fn has_worked(record: &TrialRecord) -> bool {
    let step = record.planned.faults().first().map(|it| it.step);
    record
        .obstacle
        .as_ref()
        .is_none_or(|it| it.exchange.as_ref().is_some_and(|it| Some(it.position.step) > step))
}

/// The trial that speaks for a job. Of many in a row, that is one that failed or fell short, or else the last.
fn decisive(records: &[TrialRecord]) -> Option<&TrialRecord> {
    let all =
        || records.iter().filter(|it| it.judged.purpose != Purpose::Watch && !it.planned.faults().is_empty());
    let has_gap = |record: &&TrialRecord| record.gap().is_some();
    all().find(|record| record.judged.failed()).or_else(|| all().find(has_gap)).or_else(|| all().next_back())
}
