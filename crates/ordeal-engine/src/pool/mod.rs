//! The copies of the app that a run has, and the one loop that gives them jobs.

mod batch;
mod blocked;
mod campaign;
mod confirm;
mod control;
mod early;
mod replays;

use std::collections::HashMap;
use std::time::Duration;

use batch::Batch;
pub(crate) use campaign::Campaign;
use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use ordeal_core::Trial;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::blocked::Counts;
use crate::error::{Fallible, Trouble};
use crate::execute::{self, AppCopy, CopyState, Job, RunContext, TrialRecord, Wait, snapshot};
use crate::search::{Next, Strategy};

/// How many trials are remembered as ones whose fault may cause a blocked call.
const MOST_SUSPECTS: usize = 2000;
/// A further copy has to save this many times what its start takes.
const WORTH_A_START: u32 = 4;
const SPARE_MEMORY: u64 = 1 << 30;
/// How often it looks whether its copies only wait.
const LOOK_EVERY: Duration = Duration::from_millis(250);

pub(crate) struct Pool<'a> {
    pub(crate) context: &'a RunContext<'a>,
    /// Between jobs, all that have started. The one that records comes first.
    copies: Vec<AppCopy<'a>>,
    /// They make progress only while a job runs. The lock only makes the pool `Sync`.
    starting: parking_lot::Mutex<FuturesUnordered<BoxFuture<'a, Fallible<AppCopy<'a>>>>>,
    next_id: usize,
    began: Instant,
    /// The trials in which a call was blocked, with how long each took.
    suspects: Vec<(Trial, Counts, Duration)>,
    /// How many copies should be at work. While some only wait, up to as many more are started.
    wanted_at_work: usize,
    free_before: Option<u64>,
}

impl<'a> Pool<'a> {
    /// Starts the first copy.
    pub(crate) async fn start(context: &'a RunContext<'a>) -> Fallible<Self> {
        context.stage("starting the app");
        context.unless_interrupted(async { Ok(context.runtime.prepare().await?) }).await?;
        let free_before = context.runtime.free_memory();
        let first = context.unless_interrupted(AppCopy::start(context, 0)).await;
        // Some are known only now, such as the variables of an image that was built.
        context.journal.lock().keep_secrets(&context.runtime.secrets());
        let (starting, suspects, wanted_at_work) = Default::default();
        let (copies, began) = (vec![first?], Instant::now());
        Ok(Self { context, copies, starting, next_id: 1, began, suspects, wanted_at_work, free_before })
    }

    pub(crate) fn first(&self) -> &AppCopy<'a> {
        &self.copies[0]
    }

    /// Waits for the first copy, and runs its setup.
    pub(crate) async fn get_ready(&mut self) -> Fallible {
        self.context.unless_interrupted(execute::get_ready(&mut self.copies[0])).await
    }

    /// The same, for a run with many resets. No other copy may have been started.
    pub(crate) async fn get_ready_with_a_snapshot(&mut self) -> Fallible {
        let context = self.context;
        if let Err(cause) = context.unless_interrupted(snapshot::take(&mut self.copies[0])).await? {
            context.note(format!(
                "each reset ran the app's whole start, since a second start on its data went wrong: {cause}; \
                 `snapshot = false` under [app] skips the attempt"
            ));
            context.stage("starting the app again, without the snapshot");
            context.runtime.forget_snapshot();
            self.copies.remove(0).stop().await?;
            self.copies.push(context.unless_interrupted(AppCopy::start(context, 0)).await?);
        }
        self.get_ready().await
    }

    /// Lets it start further copies while fewer than so many are at work.
    pub(crate) fn keep_at_work(&mut self, count: usize) {
        self.wanted_at_work = count;
    }

    /// How many copies it has or is starting.
    pub(crate) fn planned_size(&self) -> usize {
        self.copies.len() + self.starting.lock().len()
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
        let count = if crate::execute::needs_published_ports(context.workload) { 0 } else { count };
        self.starting.lock().extend((self.next_id..self.next_id + count).map(|id| start(context, id)));
        self.next_id += count;
    }

    pub(crate) async fn until_started(&mut self) {
        let starting = std::mem::take(&mut *self.starting.lock());
        starting.collect::<Vec<_>>().await.into_iter().for_each(|started| self.take_in(started));
        self.copies.sort_by_key(|copy| copy.id);
    }

    /// A copy that does not start only costs time.
    fn take_in(&mut self, started: Fallible<AppCopy<'a>>) {
        match started {
            Ok(copy) => self.copies.push(copy),
            Err(Trouble::Interrupted) => {}
            Err(trouble) => {
                let cause = trouble.to_string();
                let cause = cause.lines().next().unwrap_or_default();
                self.context.note(format!("a further copy did not start, so fewer jobs ran: {cause}"));
            }
        }
    }

    /// Gives each free copy what the strategy has for it, until none runs and none has anything to do.
    pub(crate) async fn run(&mut self, strategy: &mut dyn Strategy) -> Fallible {
        let (context, mut starting) = (self.context, std::mem::take(&mut *self.starting.lock()));
        let (mut running, mut ended) = (FuturesUnordered::new(), Ok(()));
        let mut ways_to_call_off: HashMap<usize, CancellationToken> = HashMap::new();
        let start_time = self.copies.iter().map(AppCopy::start_time).max().unwrap_or_default();
        context.cut_watches(false);
        loop {
            for (_, token) in ways_to_call_off.iter().filter(|(copy, _)| strategy.calls_off(**copy)) {
                token.cancel();
            }
            let elapsed = self.elapsed();
            // A copy with nothing left to watch loses least if its job resets it.
            self.copies.sort_by_cached_key(|copy| {
                let state = copy.state(elapsed);
                (state.watch_left.is_some(), !state.is_fresh, copy.id)
            });
            for copy in std::mem::take(&mut self.copies) {
                let others_work = running.len() > context.copies_waiting(Wait::Deadline);
                let state = CopyState { others_work, ..copy.state(elapsed) };
                match if ended.is_ok() { strategy.next(&state) } else { Next::Done } {
                    Next::Run(job) => {
                        let called_off = ways_to_call_off.entry(copy.id).or_default().clone();
                        running.push(run(context, copy, job, called_off));
                    }
                    Next::Wait | Next::Done => self.copies.push(copy),
                }
            }
            let at_work = running.len().saturating_sub(context.copies_waiting(Wait::Long));
            let may_grow = ended.is_ok() && self.copies.is_empty() && self.next_id < 2 * self.wanted_at_work;
            if may_grow
                && !crate::execute::needs_published_ports(context.workload)
                && starting.is_empty()
                && at_work < self.wanted_at_work.min(running.len())
                && strategy.backlog() > WORTH_A_START * start_time * (at_work as u32 + 1)
                && self.has_memory_beside(running.len())
            {
                starting.push(start(context, self.next_id));
                self.next_id += 1;
            }
            tokio::select! {
                biased;
                done = running.next() => {
                    let Some((copy, records)) = done else { break };
                    ways_to_call_off.remove(&copy.id);
                    match records {
                        Ok(records) => {
                            self.note_suspects(&records);
                            strategy.learn(copy.id, &records);
                        }
                        Err(trouble) => {
                            context.cut_watches(true);
                            ended = ended.and(Err(trouble));
                        }
                    }
                    self.copies.push(copy);
                }
                Some(started) = starting.next() => self.take_in(started),
                () = sleep(LOOK_EVERY) => {}
            }
        }
        *self.starting.lock() = starting;
        self.copies.sort_by_key(|copy| copy.id);
        ended
    }

    /// Whether two more copies would fit, if each takes what these have taken.
    fn has_memory_beside(&self, copies: usize) -> bool {
        let both = self.free_before.zip(self.context.runtime.free_memory());
        both.is_some_and(|(before, now)| {
            now > SPARE_MEMORY + 2 * before.saturating_sub(now) / copies.max(1) as u64
        })
    }

    /// Runs jobs side by side, and gives their records in the same order. With `spares_the_last`, that one begins only
    /// once the others are over or only wait. Also says whether that was so.
    pub(crate) async fn run_all(
        &mut self,
        jobs: Vec<Job>,
        spares_the_last: bool,
    ) -> Fallible<(Vec<Vec<TrialRecord>>, bool)> {
        let mut batch = Batch::new(self.context.config(), jobs, spares_the_last);
        self.run(&mut batch).await?;
        Ok((batch.records, batch.last_ran_alone))
    }

    /// Runs a job while every other copy is idle.
    pub(crate) async fn run_alone(&mut self, job: Job) -> Fallible<Vec<TrialRecord>> {
        Ok(self.run_all(vec![job], false).await?.0.concat())
    }

    fn note_suspects(&mut self, records: &[TrialRecord]) {
        for record in records.iter().filter(|it| !it.blocked.is_empty() && !it.planned.faults().is_empty()) {
            let suspect = (record.planned.clone(), record.blocked.clone(), record.took());
            self.suspects.extend((self.suspects.len() < MOST_SUSPECTS).then_some(suspect));
        }
    }

    /// Removes every copy, and passes on how the work with them ended.
    pub(crate) async fn stop(mut self, mut ended: Fallible) -> Fallible {
        self.until_started().await;
        if !self.context.is_interrupted() && (ended.is_ok() || !self.context.blocked.lock().app_works) {
            join_all(self.copies.iter().map(AppCopy::take_last_blocked_calls)).await;
        }
        if ended.is_ok() {
            self.context.cut_watches(false);
            let attribute = blocked::attribute(self.context, &mut self.copies[0], &self.suspects);
            ended = self.context.unless_interrupted(attribute).await;
        }
        let stopped = join_all(self.copies.into_iter().map(AppCopy::stop)).await;
        ended.and(stopped.into_iter().collect())
    }
}

async fn run<'a>(
    context: &RunContext<'_>,
    mut copy: AppCopy<'a>,
    job: Box<Job>,
    called_off: CancellationToken,
) -> (AppCopy<'a>, Fallible<Vec<TrialRecord>>) {
    let records =
        called_off.run_until_cancelled(context.unless_interrupted(execute::run(&mut copy, &job))).await;
    if records.is_none() {
        copy.abandon();
    }
    context.set_waiting(copy.id, None);
    (copy, records.unwrap_or(Ok(Vec::new())))
}

fn start<'a>(context: &'a RunContext<'a>, id: usize) -> BoxFuture<'a, Fallible<AppCopy<'a>>> {
    let started = async move {
        let mut copy = context.unless_interrupted(AppCopy::start(context, id)).await?;
        // Data may hold the names and addresses of the copy that it comes from.
        let has_snapshot = context.profile().has_snapshot;
        let ready = match has_snapshot {
            true => context.unless_interrupted(snapshot::probe(&mut copy)).await,
            false => context.unless_interrupted(execute::get_ready(&mut copy)).await,
        };
        match ready {
            Ok(()) => Ok(copy),
            Err(trouble) => copy.stop().await.and(Err(trouble)),
        }
    };
    started.boxed()
}
