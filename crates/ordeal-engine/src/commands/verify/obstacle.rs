//! A plan may come from anyone, so it gets no more than the configuration allows.

use std::time::Duration;

use ordeal_core::{Config, FaultKind, Plan};

use crate::execute::RunContext;

/// How much longer than the configuration's own times a plan may wait, over all its attempts.
const MOST_EXTRA_WAITING: Duration = Duration::from_secs(600);

/// Why a plan will not be run this many times, with the fix.
pub(super) fn obstacle(context: &RunContext<'_>, plan: &Plan, attempts: u32) -> Option<String> {
    let config = context.config();
    if let Some(flaw) = plan.flaw() {
        return Some(format!("{flaw}; restore the file that it came from"));
    }
    // On a private copy a built-in fault harms nothing, and narrowing `kinds` must not pass for a fix.
    let is_harmless = |kind: &FaultKind| context.runtime.is_fresh() && !matches!(kind, FaultKind::Custom(_));
    let mut kinds = plan.faults().map(|(_, planned)| &planned.fault.kind);
    if let Some(kind) = kinds.find(|kind| !is_harmless(kind) && !config.faults().wants(kind)) {
        return Some(format!(
            "it injects {kind}, which `kinds` under [faults] leaves out; name it there to allow that"
        ));
    }
    (extra_waiting(config, plan).saturating_mul(attempts) > MOST_EXTRA_WAITING).then(|| {
        format!(
            "its attempts would wait over {} minutes more than {} has them wait; raise `hold`, `latency` and \
             `watch` under [faults] to what it was found with",
            MOST_EXTRA_WAITING.as_secs() / 60,
            config.source().name
        )
    })
}

fn extra_waiting(config: &Config, plan: &Plan) -> Duration {
    let beyond = Duration::saturating_sub;
    let each_fault =
        beyond(plan.hold(), config.faults().hold) + beyond(plan.latency(), config.faults().latency);
    let own_wait = config.faults().hold.max(2 * config.faults().watch);
    let faults: Duration = plan
        .faults()
        .map(|(_, it)| {
            each_fault + beyond(Duration::from_millis(it.wait_ms.unwrap_or_default().into()), own_wait)
        })
        .sum();
    faults + beyond(plan.watch(), config.faults().hold.max(config.faults().watch))
}
