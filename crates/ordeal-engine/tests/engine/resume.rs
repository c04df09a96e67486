//! A run that is cut short keeps what it has found, and another can go on from there.

use std::sync::{Arc, OnceLock, Weak};

use ordeal_core::{OwedState, RunResult, Verdict};
use ordeal_engine::{Engine, Progress};

use crate::shop::{self, Variant, shop};
use crate::support::*;

/// Interrupts a sweep as it tells of a line that starts so.
async fn interrupted(variant: Variant, start: &'static str, traces: &std::path::Path) -> RunResult {
    let own = Arc::new(OnceLock::<Weak<Engine>>::new());
    let known = own.clone();
    let listener = move |progress: &Progress| {
        let engine = known.get().and_then(Weak::upgrade).filter(|_| progress.to_string().starts_with(start));
        engine.inspect(|engine| engine.interrupt());
    };
    let engine = Arc::new(engine(&shop::config(), shop(variant)).with_traces(traces).with_progress(listener));
    own.get_or_init(|| Arc::downgrade(&engine));
    engine.explore(&options(0, None)).await.unwrap()
}

async fn resumed(config: &str, variant: Variant, earlier: &RunResult) -> RunResult {
    let stored = serde_json::from_str(&serde_json::to_string(earlier).unwrap()).unwrap();
    engine(config, shop(variant)).resume(&options(0, None), stored).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_was_only_seen_is_kept_with_its_trace_and_confirmed_later() {
    let folder = tempfile::tempdir().unwrap();
    let first = interrupted(Variant::DoubleCharge, "seen", folder.path()).await;
    assert_inconclusive(&first, "interrupted");
    assert!(std::path::Path::new(first.unconfirmed[0].trace.as_ref().unwrap()).is_file());

    let second = resumed(&shop::config(), Variant::DoubleCharge, &first).await;
    assert!(only_finding(&second).id == first.unconfirmed[0].id && second.unconfirmed.is_empty());
    // What does not come back still costs the pass.
    assert_inconclusive(&resumed(&shop::config(), Variant::Correct, &first).await, "was never confirmed");
}

#[tokio::test(start_paused = true)]
async fn a_finding_outlives_its_shrinking_and_its_run() {
    let folder = tempfile::tempdir().unwrap();
    let first = interrupted(Variant::DoubleCharge, "found", folder.path()).await;
    assert_eq!((only_finding(&first).replay.reproduced, first.complete), (3, false));
    let second = resumed(&shop::config(), Variant::DoubleCharge, &first).await;
    assert_eq!((&only_finding(&second).id, second.complete), (&first.findings[0].id, true));
}

#[tokio::test(start_paused = true)]
async fn two_parts_owe_what_one_sweep_owes_unless_the_configuration_has_changed() {
    let (config, folder) = (shop::config(), tempfile::tempdir().unwrap());
    let whole = explore(&config, shop(Variant::Correct)).await;
    let last = format!("[{}/", whole.effort.planned).leak();
    let first = interrupted(Variant::Correct, last, folder.path()).await;
    let done = first.trials_that_are(OwedState::Done).count();
    assert!(done > 0 && first.verdict == Verdict::Inconclusive);

    let second = resumed(&config, Variant::Correct, &first).await;
    assert_verdict(&second, Verdict::Pass);
    assert_eq!(second.effort.swept, whole.effort.swept - done);
    // What a finished trial suggested is not planned again.
    assert!(whole.owed.iter().all(|owed| second.owed.contains(owed) || first.owed.contains(owed)));

    let changed =
        resumed(&format!("{config}\n[explore]\nreplay_attempts = 2"), Variant::Correct, &first).await;
    assert!(
        changed.effort.swept == whole.effort.swept && changed.notes[0].contains("starts from its beginning")
    );
}
