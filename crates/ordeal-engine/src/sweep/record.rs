//! Runs a scenario without faults, to learn which calls it makes.

use ordeal_core::{Bindings, Config, Phase, Random, Trial};
use ordeal_trace::{Position, Purpose};

use super::Survey;
use crate::error::{Fallible, Trouble};
use crate::judge::Judged;
use crate::session::{Enough, Manner, Session};
use crate::values::{Environment, bind_lets};

const RECORDINGS: usize = 3;
const SEEDS_TRIED: usize = 32;

/// What came of recording.
pub(crate) struct Recorded {
    /// The passes, up to the first that broke a promise.
    pub(crate) judged: Vec<Judged>,
    /// `None` if one did.
    pub(crate) survey: Option<Survey>,
}

/// Records the steps of `base`. With `learns_background`, an idle window follows the first pass.
pub(crate) async fn record(
    session: &mut Session<'_>,
    base: &Trial,
    seeds: &mut Random,
    learns_background: bool,
    enough: Enough<'_>,
) -> Fallible<Recorded> {
    let environment = &session.engine.workload.rules.environment;
    let (mut judged, mut recordings, mut earlier) = (Vec::new(), Vec::new(), Vec::new());
    let purposes =
        learns_background.then_some(Purpose::Test).into_iter().chain([Purpose::Record; RECORDINGS]);
    for purpose in purposes {
        let trial = varied(session.config(), environment, base, seeds, &mut earlier);
        let latest = session.run(&trial, Manner::new(purpose, enough)).await?;
        let (failed, unreadable) = (latest.failed(), latest.unreadable());
        judged.push(latest);
        match (failed, unreadable, purpose) {
            (true, ..) => return Ok(Recorded { judged, survey: None }),
            (_, Some(reason), _) => return Err(Trouble::Workload(reason)),
            (.., Purpose::Record) => recordings.push(session.journal().latest_trial().to_vec()),
            _ => session.learn_background().await?,
        }
    }
    let survey = Survey::new(session.config(), base.clone(), &recordings, &session.background);
    Ok(Recorded { judged, survey: Some(survey) })
}

/// The trial with a seed whose values differ from the earlier ones, so that chance hides no stale answer.
fn varied(
    config: &Config,
    environment: &Environment,
    base: &Trial,
    seeds: &mut Random,
    earlier: &mut Vec<Bindings>,
) -> Trial {
    let values = |seed: u64| {
        let mut bindings = Bindings::new();
        for step in &base.steps {
            let operation = step.operation.clone();
            let position =
                Position { phase: Phase::Main, pass: 0, client: step.client, step: step.id, operation };
            // A value that needs a capture cannot be known in advance.
            let _ = config
                .operation(&step.operation)
                .map(|it| bind_lets(it, &mut bindings, environment, seed, &position));
        }
        bindings
    };
    let repeats = |(_, bindings): &(u64, Bindings)| {
        let same = |other: &Bindings| {
            bindings.iter().filter(|(name, value)| other.get(*name) == Some(value)).count()
        };
        (earlier.last().map_or(0, same), earlier.iter().map(same).sum::<usize>())
    };
    let tried = (0..SEEDS_TRIED).map(|_| seeds.seed()).map(|seed| (seed, values(seed)));
    let (seed, bindings) = tried.min_by_key(repeats).unwrap_or_default();
    earlier.push(bindings);
    Trial { seed, ..base.clone() }
}
