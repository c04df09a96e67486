//! A change to the app may move the call that a regression's fault was aimed at, or remove it.

use ordeal_core::generator::Random;
use ordeal_core::{Config, Placement, Plan, Target, Trial};
use ordeal_oracle::judge::Rules;

use crate::search::{self, Candidate, Seen, Survey, Tier, races, seed_for};

/// What is run in place of a saved plan.
pub(super) struct Widened {
    pub(super) plan: Plan,
    /// The operation no longer makes the saved call, so the plan strikes all that it does make.
    pub(super) is_gone: bool,
}

/// The scenario of a plan's only fault, if that is between services.
pub(super) fn scenario_of(config: &Config, plan: &Plan) -> Option<Trial> {
    let [(trial, planned)] = plan.faults().collect::<Vec<_>>()[..] else { return None };
    let is_in_scenario = trial.recovery().iter().any(|name| name == trial.anchor(planned));
    let base = if is_in_scenario { trial.plain_pass(config) } else { trial.without_faults() };
    matches!(planned.fault.target, Target::Call(_) | Target::Link(_)).then_some(base.with_seed(0))
}

/// The plan, with its fault at every other call of that name too. `has_fired` says whether the saved fault still does.
pub(super) fn widen(
    rules: &Rules,
    plan: &Plan,
    survey: &Survey,
    instances: &[String],
    has_fired: bool,
) -> Option<Widened> {
    let (trial, planned) = plan.faults().next()?;
    let (kind, target) = (&planned.fault.kind, &planned.fault.target);
    if trial.overlap().is_some() {
        return widen_race(plan, survey, has_fired);
    }
    let mut all = search::candidates(&rules.config, survey, instances, &[]);
    all.retain(|it| {
        // The step of a late call is a guess.
        (it.operation() == trial.anchor(planned) || it.planned.placement == Placement::After)
            && it.fault().kind == *kind
            && matches!(it.fault().target, Target::Call(_) | Target::Link(_))
            && it.obstacle.is_none()
            && it.call.as_ref().is_none_or(Seen::is_owed)
    });
    let has_its_name = |candidate: &Candidate| match (&candidate.fault().target, target) {
        (Target::Call(own), Target::Call(saved)) => {
            own.call == saved.call && own.ends().any(|it| saved.ends().any(|ends| ends == it))
        }
        (own, saved) => own == saved,
    };
    let is_gone = !has_fired && !all.iter().any(has_its_name);
    let has_first_tier = all.iter().any(|it| it.tier == Tier::First);
    let is_wanted = |it: &Candidate| match is_gone {
        true => it.tier == Tier::First || !has_first_tier,
        false => {
            has_its_name(it)
                && it.call.is_some()
                && (!has_fired || it.fault().target != *target || it.planned.placement != planned.placement)
        }
    };
    let mut seeds = Random::new(0, "widen");
    let more =
        all.into_iter().filter(is_wanted).map(|it| it.trial().with_seed(seed_for(rules, &it, &mut seeds)));
    let kept = plan.trials().iter().filter(|it| has_fired || it.faults().is_empty()).cloned();
    let plan = plan.with_trials(kept.chain(more));
    let has_fault = plan.faults().next().is_some();
    has_fault.then_some(Widened { plan, is_gone })
}

/// A fix may close the gap before one call and leave it open before the next, so the race is run at each.
fn widen_race(plan: &Plan, survey: &Survey, has_fired: bool) -> Option<Widened> {
    let (trial, planned) = plan.faults().next()?;
    let step = survey.base.steps().iter().find(|step| step.operation == trial.anchor(planned))?;
    let at = |seen: &Seen| trial.clone().with_faults([races::hold_at(seen, planned.step)]);
    let others = races::points(survey, step.id)
        .map(at)
        .filter(|it| !has_fired || it.faults()[0].fault != planned.fault);
    let kept = plan.trials().iter().filter(|it| has_fired || it.faults().is_empty()).cloned();
    let plan = plan.with_trials(kept.chain(others));
    let has_fault = plan.faults().next().is_some();
    has_fault.then_some(Widened { plan, is_gone: !has_fired })
}

/// Why striking the calls that are left proves nothing, if the saved one may have moved to where no fault can.
pub(super) fn out_of_reach(config: &Config, survey: &Survey) -> Option<String> {
    let (name, (_, reason)) =
        survey.unreachable.iter().find(|(name, _)| config.faults().excludes(name).is_none())?;
    Some(format!(
        "its fault no longer fires, and {name} was never struck: {reason}; if that may go untested, add it to `exclude` \
         under [faults]"
    ))
}
