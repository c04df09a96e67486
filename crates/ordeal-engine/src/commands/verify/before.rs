//! The proof of a fix: a regression fails on an older version of the app, and passes on this one.

use ordeal_core::{Replay, RunResult, Verdict};
use ordeal_trace::{FixProof, Regression, RegressionStore, StoreError};

use crate::Workload;

/// How regressions fared on an older version of the app.
#[derive(Clone, Debug)]
pub struct Before {
    /// That version's commit.
    pub commit: String,
    /// Each regression as it is saved, with its count there.
    pub replays: Vec<(Regression, Replay)>,
}

impl Before {
    /// The regressions to verify. A property that catches the defect in the old version is fit to guard it,
    /// edited or not.
    pub fn regressions(&self, workload: &Workload) -> Vec<Regression> {
        let pinned = |(saved, before): &(Regression, Replay)| match (
            before.reproduced,
            workload.definition(&saved.signature.property),
        ) {
            (0, _) => saved.clone(),
            (_, present) => {
                let definition = present.unwrap_or_else(|| saved.definition().to_owned());
                saved.clone().with_definition(definition).with_requests(workload.requests(&saved.plan))
            }
        };
        self.replays.iter().map(pinned).collect()
    }

    /// Completes the result of verifying those regressions on the present version.
    pub fn compare(&self, result: &mut RunResult) {
        for (verification, (_, before)) in result.regressions.iter_mut().zip(&self.replays) {
            verification.before = Some(*before);
            if before.reproduced == 0 && verification.verdict == Verdict::Pass {
                verification.verdict = Verdict::Inconclusive;
                verification.detail = format!(
                    "it does not fail at {:.12} either, so nothing shows that it was fixed since",
                    self.commit
                );
            }
        }
        result.conclude();
    }

    /// Notes each comparison in the manifest. Only a pass accepts an edited property.
    pub fn record(
        &self,
        workload: &Workload,
        result: &RunResult,
        store: &mut RegressionStore,
    ) -> Result<(), StoreError> {
        let both = self.replays.iter().zip(self.regressions(workload));
        for (verification, ((saved, before), pinned)) in result.regressions.iter().zip(both) {
            let Some(config) = store.entry(&saved.id).map(|entry| entry.config.clone()) else { continue };
            let (verdict, after) = (verification.verdict, verification.replay);
            let proof = FixProof { verdict, before_commit: self.commit.clone(), before: *before, after };
            store.save(if verdict == Verdict::Pass { &pinned } else { saved }, &config, Some(proof))?;
        }
        Ok(())
    }
}
