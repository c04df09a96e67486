//! The copies of the app that a run has, and the one loop that gives them jobs.

mod blocked;
mod campaign;
mod confirm;
mod control;

use std::collections::HashMap;
use std::time::Duration;

pub(crate) use campaign::Campaign;
use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use ordeal_core::Trial;
use tokio::time::Instant;

use crate::blocked::Counts;
use crate::error::Fallible;
use crate::execute::{self, AppCopy, CopyState, Job, RunContext, TrialRecord};
use crate::lock;
use crate::search::{Next, Strategy};

/// How many trials are remembered as ones whose fault may cause a blocked call.
const MOST_SUSPECTS: usize = 2000;

pub(crate) struct Pool<'a> {
    pub(crate) context: &'a RunContext<'a>,
    /// Between jobs, all that have started. The one that records comes first.
    copies: Vec<AppCopy<'a>>,
    /// They make progress only while a job runs. The lock only makes the pool `Sync`.
    starting: std::sync::Mutex<FuturesUnordered<BoxFuture<'a, Fallible<AppCopy<'a>>>>>,
    next_id: usize,
    began: Instant,
    /// The trials in which a call was blocked, with how long each took.
    suspects: Vec<(Trial, Counts, Duration)>,
}

impl<'a> Pool<'a> {
    /// Starts the first copy.
    pub(crate) async fn start(context: &'a RunContext<'a>) -> Fallible<Self> {
        context.stage("starting the app");
        let first = AppCopy::start(context, 0).await;
        // Some are known only now, such as the variables of an image that was built.
        lock(&context.journal).keep_secrets(&context.runtime.secrets());
        let (starting, suspects) = Default::default();
        Ok(Self { context, copies: vec![first?], starting, next_id: 1, began: Instant::now(), suspects })
    }

    pub(crate) fn first(&self) -> &AppCopy<'a> {
        &self.copies[0]
    }

    /// Waits for the first copy, and runs its setup.
    pub(crate) async fn get_ready(&mut self) -> Fallible {
        execute::get_ready(&mut self.copies[0]).await
    }

    pub(crate) fn size(&self) -> usize {
        self.copies.len()
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    /// Begins to start more copies.
    pub(crate) fn grow(&mut self, count: usize) {
        let context = self.context;
        let start = |id| async move {
            let mut copy = AppCopy::start(context, id).await?;
            match execute::get_ready(&mut copy).await {
                Ok(()) => Ok(copy),
                Err(trouble) => copy.stop().await.and(Err(trouble)),
            }
        };
        lock(&self.starting).extend((self.next_id..self.next_id + count).map(|id| start(id).boxed()));
        self.next_id += count;
    }

    pub(crate) async fn until_started(&mut self) {
        let starting = std::mem::take(&mut *lock(&self.starting));
        starting.collect::<Vec<_>>().await.into_iter().for_each(|started| self.take_in(started));
        self.copies.sort_by_key(|copy| copy.id);
    }

    /// A copy that does not start only costs time.
    fn take_in(&mut self, started: Fallible<AppCopy<'a>>) {
        match started {
            Ok(copy) => self.copies.push(copy),
            Err(trouble) => {
                let cause = trouble.to_string();
                let cause = cause.lines().next().unwrap_or_default();
                self.context.note(format!("a further copy did not start, so fewer jobs ran: {cause}"));
            }
        }
    }

    /// Gives each free copy what the strategy has for it, until none runs and none has anything to do.
    pub(crate) async fn run(&mut self, strategy: &mut dyn Strategy) -> Fallible {
        let mut starting = std::mem::take(&mut *lock(&self.starting));
        let (mut running, mut ended) = (FuturesUnordered::new(), Ok(()));
        self.context.interrupt_watches(false);
        loop {
            let elapsed = self.elapsed();
            // A copy with nothing left to watch loses least if its job resets it.
            self.copies.sort_by_key(|copy| (copy.state(elapsed).watch_left.is_some(), copy.id));
            for mut copy in std::mem::take(&mut self.copies) {
                match if ended.is_ok() { strategy.next(&copy.state(elapsed)) } else { Next::Done } {
                    Next::Run(job) => running.push(async move {
                        let records = execute::run(&mut copy, &job).await;
                        (copy, records)
                    }),
                    Next::Wait | Next::Done => self.copies.push(copy),
                }
            }
            tokio::select! {
                biased;
                done = running.next() => {
                    let Some((copy, records)) = done else { break };
                    match records {
                        Ok(records) => {
                            self.note_suspects(&records);
                            strategy.learn(copy.id, &records);
                        }
                        Err(trouble) => {
                            self.context.interrupt_watches(true);
                            ended = ended.and(Err(trouble));
                        }
                    }
                    self.copies.push(copy);
                }
                Some(started) = starting.next() => self.take_in(started),
            }
        }
        *lock(&self.starting) = starting;
        self.copies.sort_by_key(|copy| copy.id);
        ended
    }

    /// Runs jobs side by side, and gives their records in the same order.
    pub(crate) async fn run_all(&mut self, jobs: Vec<Job>) -> Fallible<Vec<Vec<TrialRecord>>> {
        let mut batch = Batch {
            records: vec![Vec::new(); jobs.len()],
            jobs: jobs.into_iter().enumerate(),
            running: HashMap::new(),
        };
        self.run(&mut batch).await?;
        Ok(batch.records)
    }

    /// Runs a job while every other copy is idle.
    pub(crate) async fn run_alone(&mut self, job: Job) -> Fallible<Vec<TrialRecord>> {
        Ok(self.run_all(vec![job]).await?.concat())
    }

    fn note_suspects(&mut self, records: &[TrialRecord]) {
        for record in records.iter().filter(|it| !it.blocked.is_empty() && !it.planned.faults.is_empty()) {
            let took = record
                .entries
                .first()
                .zip(record.entries.last())
                .map(|(first, last)| last.at.since(first.at));
            let suspect = (record.planned.clone(), record.blocked.clone(), took.unwrap_or_default());
            self.suspects.extend((self.suspects.len() < MOST_SUSPECTS).then_some(suspect));
        }
    }

    /// Removes every copy, and passes on how the work with them ended.
    pub(crate) async fn stop(mut self, mut ended: Fallible) -> Fallible {
        self.until_started().await;
        if ended.is_ok() || !lock(&self.context.blocked).app_works {
            join_all(self.copies.iter().map(AppCopy::take_last_blocked_calls)).await;
        }
        if ended.is_ok() {
            self.context.interrupt_watches(false);
            ended = blocked::attribute(self.context, &mut self.copies[0], &self.suspects).await;
        }
        let stopped = join_all(self.copies.into_iter().map(AppCopy::stop)).await;
        ended.and(stopped.into_iter().collect())
    }
}

struct Batch {
    jobs: std::iter::Enumerate<std::vec::IntoIter<Job>>,
    /// The position of the job that each copy has.
    running: HashMap<usize, usize>,
    records: Vec<Vec<TrialRecord>>,
}

impl Strategy for Batch {
    fn next(&mut self, copy: &CopyState) -> Next {
        let Some((position, job)) = self.jobs.next() else { return Next::Done };
        self.running.insert(copy.id, position);
        Next::Run(job.into())
    }

    fn learn(&mut self, copy: usize, records: &[TrialRecord]) {
        self.running.remove(&copy).inspect(|position| self.records[*position] = records.to_vec());
    }
}
