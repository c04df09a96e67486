//! A fix may remove the call that a regression's fault was aimed at.

use ordeal_core::{FaultKind, Plan, Random, Signature, Target, Trial, Verdict, steps_of};

use super::{Aim, Tally, Verifier, red};
use crate::error::Fallible;
use crate::judge::Judged;
use crate::sweep::{self, Candidate, Survey, Tier};

impl Verifier<'_> {
    /// If the target of the plan's fault is gone, tries that kind of fault at all that the operation
    /// does now. `missed` says why the fault did not fire.
    pub(super) async fn sweep_instead(
        &mut self,
        plan: &Plan,
        signature: &Signature,
        missed: String,
    ) -> Fallible<(Verdict, String)> {
        let config = self.session.config();
        let [(trial, planned)] = plan.faults().collect::<Vec<_>>()[..] else {
            let advice =
                "single faults cannot stand in for several; if `explore --max-time` finds nothing, delete it";
            return Ok((Verdict::Inconclusive, format!("{missed}, and {advice}")));
        };
        let (operation, kind, target) = (trial.anchor(planned), &planned.fault.kind, &planned.fault.target);
        if !is_between_services(target) || self.session.cannot_inject(&planned.fault).is_some() {
            return Ok((Verdict::Inconclusive, missed));
        }
        let is_in_scenario = trial.recovery.iter().any(|name| name == operation);
        let steps = if is_in_scenario { steps_of(config, &trial.recovery) } else { trial.steps.clone() };
        let (base, mut seeds) =
            (Trial { steps, faults: Vec::new(), ..trial.clone() }, Random::new(0, "verify"));
        self.session.refresh().await?;
        let recorded = sweep::record(&mut self.session, &base, &mut seeds, true, &|_| true).await?;
        let Some(survey) = recorded.survey else {
            let failure =
                recorded.judged.iter().flat_map(Judged::failures).next().map_or("", |it| &it.property);
            return Ok((Verdict::Fail, format!("{failure} now breaks without any fault")));
        };
        if self.is_still_there(&survey, operation, target) {
            return Ok((Verdict::Inconclusive, missed));
        }

        let mut candidates = sweep::candidates(config, &survey, (&self.session.instances(), &[]), &[]);
        candidates.retain(|it| {
            it.operation() == operation
                && it.kind() == kind
                && it.fault().is_some_and(|it| is_between_services(&it.fault.target))
        });
        if candidates.iter().any(|it| it.tier == Tier::First) {
            candidates.retain(|it| it.tier == Tier::First);
        }
        sweep::order(&mut candidates, &mut seeds);
        self.session.engine.stage(format!("{target} is gone; trying {kind} at each call of {operation}"));
        let mut fired = 0;
        for Candidate { trial, should_fire, .. } in candidates {
            let plan = Plan { trials: vec![trial], ..*plan };
            let aim = Aim { sought: Some(signature), partly_is_enough: *kind == FaultKind::Delay };
            let mut tally = Tally::default();
            self.attempt(&plan, aim, &mut tally).await?;
            if let Some(finding) =
                self.report(&plan, aim.sought, &mut tally)?.filter(|it| it.accepted.is_none())
            {
                return Ok(red(signature, finding));
            }
            if let Some(reason) = tally.void.filter(|_| should_fire || tally.missed == 0) {
                return Ok((
                    Verdict::Inconclusive,
                    format!("its call is gone, and at another call {reason}"),
                ));
            }
            fired += tally.clean;
        }
        Ok(match fired {
            0 => (
                Verdict::Inconclusive,
                format!("{missed}, and {operation} makes no other call that {kind} can strike"),
            ),
            _ => (
                Verdict::Pass,
                format!(
                    "{target} is gone, so {kind} was tried at {fired} of {operation}'s calls, and all held"
                ),
            ),
        })
    }

    fn is_still_there(&self, survey: &Survey, operation: &str, target: &Target) -> bool {
        match target {
            Target::Call(call) => survey.calls.iter().any(|seen| {
                seen.target == *call
                    && survey.base.step(seen.step).is_some_and(|step| step.operation == operation)
            }),
            link => {
                let journal = self.session.journal();
                journal
                    .judge
                    .evidence()
                    .calls
                    .iter()
                    .any(|call| link.services() == [&call.caller, &call.callee])
            }
        }
    }
}

fn is_between_services(target: &Target) -> bool {
    matches!(target, Target::Call(_) | Target::Link(_))
}
