//! Several copies of the app that share one run.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, MaybeDone, join_all, maybe_done};

use crate::Engine;
use crate::journal::Journal;
use crate::session::Session;

const MOST_UNASKED: usize = 4;
/// An app that takes longer to start would compete with its copies whenever a service restarts.
const LIGHT_START: Duration = Duration::from_secs(8);

/// For when the first copy has just become ready.
pub(crate) fn is_light(first: &Session<'_>) -> bool {
    first.journal().age() < LIGHT_START
}

/// How many copies to run. `jobs` is 0 if the user named no number.
pub(crate) fn size(engine: &Engine, jobs: usize, is_light: bool) -> usize {
    match jobs {
        _ if !engine.runtime.is_fresh() => 1,
        0 => (engine.runtime.room_for_copies() / if is_light { 1 } else { 2 }).clamp(1, MOST_UNASKED),
        jobs => jobs,
    }
}

/// A copy that is starting. One that does not start only costs time, and gives a note.
pub(crate) type Recruit<'a> = BoxFuture<'a, Result<Session<'a>, String>>;

/// Further copies. They make progress only while something waits on them.
#[derive(Default)]
pub(crate) struct Recruits<'a>(Vec<MaybeDone<Recruit<'a>>>);

impl<'a> Recruits<'a> {
    pub(crate) fn start(first: &Session<'a>, count: usize) -> Self {
        let recruit = |copy: usize| {
            let path = first.engine.traces.as_ref().map(|folder| folder.join(format!("copy-{copy}.part")));
            maybe_done(start(first.engine, first.journal().fork(path.as_deref())).boxed())
        };
        Self((2..count + 2).map(recruit).collect())
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) async fn until_started(&mut self) {
        join_all(&mut self.0).await;
    }

    /// Does other work, and does not wait for them.
    pub(crate) async fn alongside<T>(&mut self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            biased;
            done = work => done,
            never = self.until_started().then(|()| std::future::pending()) => never,
        }
    }

    pub(crate) fn into_each(self) -> impl Iterator<Item = Recruit<'a>> {
        self.0.into_iter().filter_map(|recruit| match recruit {
            MaybeDone::Future(starting) => Some(starting),
            MaybeDone::Done(started) => Some(std::future::ready(started).boxed()),
            MaybeDone::Gone => None,
        })
    }
}

async fn start(engine: &Engine, journal: Journal) -> Result<Session<'_>, String> {
    let started = async {
        let mut session = Session::start(engine, Arc::new(Mutex::new(journal))).await?;
        match session.get_ready().await {
            Ok(()) => Ok(session),
            Err(trouble) => session.stop(Vec::new(), Ok(())).await.and(Err(trouble)),
        }
    };
    started.await.map_err(|trouble| {
        let cause = trouble.to_string();
        format!(
            "a further copy did not start, so fewer jobs ran: {}",
            cause.lines().next().unwrap_or_default()
        )
    })
}
