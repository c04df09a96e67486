//! Sends the drafted steps to a fresh app several times, and looks at its tables after each write.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ordeal_core::template::Bindings;
use ordeal_core::{Call, Table};
use ordeal_engine::{Inspection, Performed};
use ordeal_oracle::collect::Collectors;
use ordeal_trace::Answer;
use tokio::time::{Instant, sleep};

use super::catalogue::Catalogue;
use super::workload::Workload;

/// The first is not learnt from, since it may make what later ones only use.
const PASSES: usize = 6;
/// More than the usual size of a page.
const PASSES_FOR_LISTS: usize = 32;
const MOST_ROWS: usize = 50_000;
const LOOK_EVERY: Duration = Duration::from_millis(100);
const IDLE: Duration = Duration::from_secs(2);
const SHORTEST_QUIET: Duration = Duration::from_millis(500);
const LONGEST_QUIET: Duration = Duration::from_secs(3);
/// Work that comes later than this is not seen.
const LATEST: Duration = Duration::from_secs(10);
const RESTS_WITHIN: Duration = Duration::from_secs(15);

/// The tables that could be read, by name.
pub(super) type Snapshot = BTreeMap<String, Arc<Table>>;

/// One step of one pass.
pub(super) struct Run {
    pub(super) step: usize,
    pub(super) values: Bindings,
    pub(super) answer: Answer,
    pub(super) before: Snapshot,
    pub(super) after: Snapshot,
    pub(super) calls: Vec<Call>,
}

#[derive(Default)]
pub(super) struct Rehearsal {
    /// For each scenario, its passes.
    pub(super) passes: Vec<Vec<Vec<Run>>>,
    /// The tables at the very end.
    pub(super) last: Snapshot,
    /// How long work goes on after its request.
    pub(super) lag: Duration,
    pub(super) failures: Vec<Failure>,
}

pub(super) struct Failure {
    pub(super) step: usize,
    /// It had worked before.
    pub(super) is_later: bool,
    pub(super) problem: String,
}

struct Watcher<'a, 'b> {
    app: &'a mut Inspection<'b>,
    collectors: &'a Collectors,
    catalogue: &'a Catalogue,
    now: Snapshot,
    /// Those that change by themselves, or are too large.
    ignored: Vec<String>,
}

pub(super) async fn rehearse(
    app: &mut Inspection<'_>,
    workload: &Workload,
    collectors: &Collectors,
    catalogue: &Catalogue,
) -> Rehearsal {
    for &step in &workload.setup {
        if let Err(problem) = app.perform(&workload.steps[step].name).await {
            return Rehearsal {
                failures: vec![Failure { step, is_later: false, problem }],
                ..Rehearsal::default()
            };
        }
    }
    app.end_setup();
    let mut watcher = Watcher { app, collectors, catalogue, now: Snapshot::new(), ignored: Vec::new() };
    watcher.learn_noise().await;
    let mut rehearsal = watcher.scenarios(workload, Duration::ZERO).await;
    if !rehearsal.failures.is_empty() {
        return rehearsal;
    }
    let lag = watcher.lag(workload).await;
    if lag > IDLE {
        rehearsal = watcher.scenarios(workload, lag + IDLE).await;
    }
    // A list that shows only its latest page is no table.
    let more = if workload.lists.is_empty() || !rehearsal.failures.is_empty() { 0 } else { PASSES_FOR_LISTS };
    for scenario in workload.scenarios.iter().cycle().take(more) {
        watcher.send(workload, scenario).await;
    }
    watcher.rest(SHORTEST_QUIET).await;
    Rehearsal { last: watcher.now, lag, ..rehearsal }
}

impl Watcher<'_, '_> {
    /// Reads the tables, and gives the names of those that have changed.
    async fn look(&mut self) -> Vec<String> {
        let (mut now, mut changed) = (Snapshot::new(), Vec::new());
        for table in self.collectors.read(self.app.access()).await.into_iter().flatten() {
            if table.rows.len() <= MOST_ROWS && !self.ignored.contains(&table.name) {
                let table = if self.catalogue.form(&table.name).lacks_schema() {
                    super::nested::spread(table)
                } else {
                    table
                };
                let same = self.now.remove(&table.name).filter(|known| **known == table);
                changed.extend(same.is_none().then(|| table.name.clone()));
                now.insert(table.name.clone(), same.unwrap_or_else(|| table.into()));
            }
        }
        self.now = now;
        changed
    }

    async fn learn_noise(&mut self) {
        self.look().await;
        sleep(IDLE).await;
        // The work of the setup may have come late, and does not come twice.
        let changed = self.look().await;
        sleep(if changed.is_empty() { Duration::ZERO } else { IDLE }).await;
        self.ignored = self.look().await.into_iter().filter(|it| changed.contains(it)).collect();
        self.look().await;
        self.app.calls().await;
    }

    /// Waits until no table has changed for a time. Gives the longest wait for a change.
    async fn rest(&mut self, quiet: Duration) -> Duration {
        let (began, mut longest) = (Instant::now(), Duration::ZERO);
        let mut last_change = began;
        loop {
            let waited = last_change.elapsed();
            if !self.look().await.is_empty() {
                (longest, last_change) = (longest.max(waited), Instant::now());
            } else if waited >= quiet {
                return longest;
            }
            if began.elapsed() >= RESTS_WITHIN {
                return longest;
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// A pass that is not learnt from.
    async fn send(&mut self, workload: &Workload, scenario: &[usize]) {
        self.app.begin_pass();
        for step in scenario {
            let _ = self.app.perform(&workload.steps[*step].name).await;
        }
    }

    /// How long after the requests their work goes on. Only tables that get rows count, which a heartbeat's does not.
    async fn lag(&mut self, workload: &Workload) -> Duration {
        let (start, mut lag, mut is_repeated) = (self.now.clone(), Duration::ZERO, false);
        let mut sent = self.send_all(workload).await;
        while sent.elapsed() < LATEST {
            let (waited, changed) = (sent.elapsed(), self.look().await);
            let rows = |tables: &Snapshot, name: &str| tables.get(name).map_or(0, |it| it.rows.len());
            let has_grown = |name: &String| rows(&self.now, name) > rows(&start, name);
            if changed.iter().any(|name| !self.catalogue.is_incidental(name) && has_grown(name)) {
                lag = lag.max(waited);
                // A worker that polls has just done so, and now takes its whole interval.
                if !is_repeated && waited >= LOOK_EVERY {
                    (sent, is_repeated) = (self.send_all(workload).await, true);
                }
            }
            sleep(LOOK_EVERY).await;
        }
        self.app.calls().await;
        lag
    }

    async fn send_all(&mut self, workload: &Workload) -> Instant {
        for scenario in &workload.scenarios {
            self.send(workload, scenario).await;
        }
        Instant::now()
    }

    /// After each write the tables must stay as they are for `least_quiet` or longer.
    async fn scenarios(&mut self, workload: &Workload, least_quiet: Duration) -> Rehearsal {
        let mut rehearsal = Rehearsal::default();
        for scenario in &workload.scenarios {
            match self.passes(workload, scenario, least_quiet).await {
                Ok(passes) => rehearsal.passes.push(passes),
                Err(failure) => rehearsal.failures.push(failure),
            }
        }
        rehearsal
    }

    async fn passes(
        &mut self,
        workload: &Workload,
        scenario: &[usize],
        least_quiet: Duration,
    ) -> Result<Vec<Vec<Run>>, Failure> {
        let (mut passes, mut lags) = (Vec::new(), vec![Duration::ZERO; scenario.len()]);
        for number in 0..PASSES {
            self.app.begin_pass();
            let mut runs = Vec::new();
            for (&step, lag) in scenario.iter().zip(&mut lags) {
                let (before, performed) =
                    (self.now.clone(), self.app.perform(&workload.steps[step].name).await);
                let Performed { values, answer } =
                    performed.map_err(|problem| Failure { step, is_later: number > 0, problem })?;
                if workload.steps[step].is_write {
                    // A worker that polls may take a whole interval, however soon it came so far.
                    let is_deferred = !lag.is_zero() || answer.status == 202;
                    let quiet = if number == 0 {
                        LONGEST_QUIET
                    } else if is_deferred {
                        (3 * *lag).max(IDLE)
                    } else {
                        SHORTEST_QUIET
                    };
                    *lag = self.rest(quiet.max(least_quiet)).await.max(*lag);
                    *lag = if *lag < LOOK_EVERY / 2 { Duration::ZERO } else { *lag };
                }
                runs.push(Run {
                    step,
                    values,
                    answer,
                    before,
                    after: self.now.clone(),
                    calls: self.app.calls().await,
                });
            }
            passes.extend((number > 0).then_some(runs));
        }
        Ok(passes)
    }
}
