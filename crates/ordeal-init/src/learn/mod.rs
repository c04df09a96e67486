//! Learns a configuration from the requests that a team's own tests make.
//!
//! The requests are recorded, and become templates. A rehearsal on a fresh app corrects those, and shows what each write
//! does to the tables. What was so in every pass becomes a check or a promise.

mod catalogue;
mod checks;
mod effects;
mod har;
mod json;
mod nested;
mod promises;
mod rehearsal;
mod request;
mod sources;
mod step;
mod stores;
mod templates;
mod text;
mod totals;
mod workload;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use ordeal_core::{Config, Value};
use ordeal_engine::Inspection;
use ordeal_engine::traffic::{Exchange, Recorder, header};
use ordeal_oracle::collect::Collectors;
use url::Url;

use self::effects::Sample;
use self::promises::{Promise, Tied};
use self::rehearsal::{Failure, Rehearsal, Run};
use self::step::{Kind, Let, Step};
use self::stores::Servers;
use self::templates::Context;
use self::workload::{Corrections, Workload};
use crate::Draft;
use crate::names::unused;

/// Why nothing could be learnt.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct LearnError(String);

/// What has been learnt so far. It displays as the text of its configuration.
pub struct Learner {
    draft: Draft,
    exchanges: Vec<Exchange>,
    context: Context,
    corrections: Corrections,
    workload: Workload,
    promises: Vec<Promise>,
    /// The tables that some step writes.
    written: Vec<String>,
    /// Those of each table at the end of the rehearsal.
    columns: HashMap<String, Vec<String>>,
    /// How long work goes on after its request.
    lag: Duration,
    servers: Servers,
    /// A rehearsal has shown new tables already.
    has_rehearsed_again: bool,
    notes: Vec<String>,
}

impl Learner {
    /// `secrets` are the variables that hold credentials already.
    pub fn new(draft: Draft, secrets: BTreeMap<String, String>) -> Self {
        let (exchanges, corrections, workload, promises, written, notes) = Default::default();
        let context = Context { secrets, ..Context::default() };
        let (columns, lag, servers, has_rehearsed_again) = Default::default();
        Self {
            draft,
            exchanges,
            context,
            corrections,
            workload,
            promises,
            written,
            columns,
            lag,
            servers,
            has_rehearsed_again,
            notes,
        }
    }

    /// A configuration that starts the app for [`Self::probe`].
    pub fn config_to_start(&self) -> String {
        self.draft.config_to_start() + &stores::variables(&self.draft.services)
    }

    /// Finds the ports and the tables of an app that was started with [`Self::config_to_start`].
    pub async fn probe(&mut self, app: &mut Inspection<'_>) -> Result<(), LearnError> {
        self.draft.probe(app).await;
        if !self.draft.webs.iter().any(|web| web.answers) {
            return Err(LearnError(self.draft.doubts.join("\n")));
        }
        self.find_tables(app).await;
        for table in self.collectors()?.read(app.access()).await.into_iter().flatten() {
            let cells = table.rows.into_iter().flatten();
            self.context
                .stored
                .extend(cells.filter_map(|it| if let Value::Text(text) = it { Some(text) } else { None }));
        }
        Ok(())
    }

    /// True if there are others than before.
    async fn find_tables(&mut self, app: &mut Inspection<'_>) -> bool {
        self.servers.see(&app.calls().await);
        self.servers.find_tables(&mut self.draft, app.access()).await
    }

    fn collectors(&self) -> Result<Collectors, LearnError> {
        let config = Config::parse("the draft", &self.with_all_tables());
        config.map(|config| Collectors::new(&config)).map_err(|error| LearnError(error.to_string()))
    }

    /// Records what `command` sends. It gets the variables that hold the app's addresses, and warnings for the user.
    pub async fn record<T>(
        &mut self,
        app: &mut Inspection<'_>,
        command: impl AsyncFnOnce(Vec<(String, String)>, &[String]) -> T,
    ) -> Result<T, LearnError> {
        let webs = self.draft.webs.iter().filter(|web| web.answers).map(|web| (web.name.clone(), web.port));
        let published = self.draft.services.iter().flat_map(|service| {
            service.published.iter().map(|(outer, own)| (*outer, (service.name.clone(), *own)))
        });
        let recorder = Recorder::listen(published.collect(), webs.collect()).await;
        let recorder =
            recorder.map_err(|error| LearnError(format!("could not listen on loopback: {error}")))?;
        let ended = recorder.during(app.access(), command(recorder.variables.clone(), &recorder.taken)).await;
        let traffic = recorder.take();
        self.notes
            .extend(traffic.is_cut().then(|| "Only the first 512 MiB of the traffic were read.".to_owned()));
        let answered = traffic.into_requests().into_iter().filter(|it| it.ended.is_some());
        self.exchanges = answered.map(|it| it.exchange).collect();
        self.find_tables(app).await;
        self.compare_hosts(app).await;
        Ok(ended)
    }

    /// Takes the requests of a HAR file that went to the app.
    pub async fn read_har(&mut self, app: &mut Inspection<'_>, text: &str) -> Result<(), LearnError> {
        let all = har::read(text).map_err(|error| LearnError(format!("it is no HAR file: {error}")))?;
        let webs = || self.draft.webs.iter().filter(|web| web.answers);
        let own = |origin: &str| {
            let url = Url::parse(origin).ok()?;
            let is_local = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
            let is_published = |web: &crate::services::Web| {
                url.port_or_known_default().is_some_and(|it| web.published.contains_key(&it))
            };
            webs().find(|web| url.host_str() == Some(&web.name) || is_local && is_published(web))
        };
        // A recording of another installation, such as staging, starts with its page.
        let front = all
            .first()
            .map(|it| it.origin.clone())
            .filter(|_| all.iter().all(|it| own(&it.origin).is_none()));
        let mut services: HashMap<String, Option<String>> = HashMap::new();
        for exchange in all {
            let web = || {
                own(&exchange.origin).or(webs().next().filter(|_| front.as_ref() == Some(&exchange.origin)))
            };
            let origin = services
                .entry(exchange.origin.clone())
                .or_insert_with(|| web().map(|it| it.origin()))
                .clone();
            self.exchanges.extend(origin.map(|origin| Exchange { origin, ..exchange }));
        }
        self.compare_hosts(app).await;
        Ok(())
    }

    /// Some apps answer only under the name that the tests call them by.
    async fn compare_hosts(&mut self, app: &mut Inspection<'_>) {
        app.calls().await;
        self.notes.extend(
            app.blocked()
                .iter()
                .map(|to| format!("Calls to {to} were blocked. If the tests need them, add a [[stub]].")),
        );
        let hosts: BTreeMap<&String, &str> =
            self.exchanges.iter().map(|it| (&it.origin, header(&it.headers, "host"))).collect();
        for (origin, host) in hosts.into_iter().filter(|(_, host)| !host.is_empty()) {
            let status = async |headers: &[(String, String)]| {
                app.access().get(&format!("{origin}/"), headers).await.ok().map(|it| it.status)
            };
            if status(&[]).await != status(&[("host".to_owned(), host.to_owned())]).await {
                self.context.want_their_host.insert(origin.clone());
            }
        }
    }

    /// How many requests were recorded.
    pub fn requests(&self) -> usize {
        self.exchanges.len()
    }

    /// Drafts the operations anew, and gives the configuration to rehearse them with.
    pub fn draft_operations(&mut self) -> Result<String, LearnError> {
        self.workload = Workload::of(&self.exchanges, &mut self.context, &self.corrections);
        if self.workload.scenarios.is_empty() {
            return Err(LearnError(format!(
                "no request is left that could be repeated; run the command itself as an operation with `tests`\n{}",
                self.notes().join("\n")
            )));
        }
        Ok(self.for_rehearsal())
    }

    /// The credentials that the operations refer to.
    pub fn secrets(&self) -> impl Iterator<Item = (&String, &String)> {
        let text = self.for_rehearsal();
        self.context.secrets.iter().filter(move |(name, _)| text.contains(&format!("${{{name}}}")))
    }

    /// Learns from an app that was started with the drafted operations. False if that has to be done again.
    pub async fn rehearse(
        &mut self,
        app: &mut Inspection<'_>,
        is_last_try: bool,
    ) -> Result<bool, LearnError> {
        let rehearsal =
            rehearsal::rehearse(app, &self.workload, &self.collectors()?, &self.catalogue()).await;
        rehearsal.failures.iter().for_each(|failure| self.correct(failure, is_last_try));
        if !rehearsal.failures.is_empty() {
            return Ok(false);
        }
        if !is_last_try && !self.has_rehearsed_again {
            self.servers.see(rehearsal.passes.iter().flatten().flatten().flat_map(|run| &run.calls));
            self.has_rehearsed_again = self.find_tables(app).await;
            if self.has_rehearsed_again {
                return Ok(false);
            }
        }
        self.conclude(&rehearsal);
        Ok(true)
    }

    /// Takes back the weakest guess that could explain a failure, or else gives up the step.
    fn correct(&mut self, Failure { step, is_later, problem }: &Failure, is_last_try: bool) {
        let Workload { steps, scenarios, .. } = &self.workload;
        let (failed, corrections) = (&steps[*step], &mut self.corrections);
        let before = scenarios.iter().filter(|it| it.contains(step)).flatten().filter(|it| *it <= step);
        let has_amounts = |step: &&Step| step.lets.values().any(|it| matches!(it.kind, Kind::Amount(_)));
        let with_amounts: Vec<&Step> = before.map(|it| &steps[*it]).filter(has_amounts).collect();
        let weakest = failed.lets.values().map(|it| it.kind).min().filter(|_| !is_later);
        if !is_last_try && !with_amounts.is_empty() {
            for step in with_amounts {
                corrections.wrong_guesses.entry(step.exchange).or_insert(Kind::Amount(i64::MAX));
            }
        } else if let Some(kind) = weakest.filter(|_| !is_last_try) {
            corrections.wrong_guesses.insert(failed.exchange, kind);
        } else if *is_later && failed.is_write && !is_last_try {
            corrections.setup.insert(failed.exchange);
        } else {
            corrections.dropped.insert(failed.exchange, problem.clone());
        }
    }

    fn conclude(&mut self, rehearsal: &Rehearsal) {
        let runs: Vec<&Run> = rehearsal.passes.iter().flatten().flatten().collect();
        let is_written =
            |name: &&String| runs.iter().any(|run| run.before.get(*name) != run.after.get(*name));
        self.lag = rehearsal.lag;
        self.written = rehearsal.last.keys().filter(is_written).cloned().collect();
        let idle: Vec<&str> =
            rehearsal.last.keys().filter(|it| !is_written(it)).map(String::as_str).collect();
        let (mut promises, catalogue) = (Vec::new(), self.catalogue());
        for at in self.workload.used().split_off(self.workload.setup.len()) {
            let steps = &self.workload.steps;
            let passes = rehearsal.passes.iter().flatten();
            let found: Vec<_> =
                passes.filter_map(|pass| Some((pass, pass.iter().position(|run| run.step == at)?))).collect();
            let Some(&(pass, place)) = found.first() else { continue };
            let (mut step, earlier): (Step, Vec<&Step>) =
                (steps[at].clone(), pass[..place].iter().map(|run| &steps[run.step]).collect());
            let samples: Vec<Sample<'_>> = found
                .iter()
                .map(|(pass, place)| Sample {
                    catalogue: &catalogue,
                    run: &pass[*place],
                    later: pass[*place..].iter().map(|run| &run.after).chain([&rehearsal.last]).collect(),
                })
                .collect();
            if !step.is_write && !step.keys.contains_key("success") {
                let own: Vec<&Run> = samples.iter().map(|it| it.run).collect();
                step.expect = checks::expect(&step, &earlier, &own, &self.exchanges);
            } else if let Some(tied) = Tied::find(&step, &earlier, &samples) {
                let key = if tied.is_own { tied.key.clone() } else { format!("{}_{}", step.name, tied.key) };
                let repeated = Let { value: format!("{{{}}}", tied.key).into(), kind: Kind::Repeated };
                step.lets.extend((!tied.is_own).then(|| (key.clone(), repeated)));
                promises.extend(tied.promises(&step, &key, &samples, &idle));
            }
            self.workload.steps[at] = step;
        }
        promises.extend(totals::sums(&runs, &rehearsal.last, &catalogue));
        promises.extend(totals::queues(&runs, &rehearsal.last, &catalogue, |name| self.spelling(name)));
        self.columns = rehearsal.last.iter().map(|(name, it)| (name.clone(), it.columns.clone())).collect();
        for promise in promises {
            let name = unused(&promise.name, |name| self.promises.iter().any(|it| it.name == name));
            self.promises.push(Promise { name, ..promise });
        }
    }

    /// Leaves out a promise or a check that did not hold on a fresh app. False if nothing of that name can go.
    pub fn give_up(&mut self, property: &str, cause: &str) -> bool {
        let count = self.promises.len();
        self.promises.retain(|promise| promise.name != property);
        let operation = property.split('.').next().unwrap_or_default();
        let step = self.workload.steps.iter_mut().find(|it| it.name == operation && !it.expect.is_empty());
        let is_gone = step.map(|step| step.expect.clear()).is_some() || self.promises.len() < count;
        self.notes.extend(
            is_gone.then(|| format!("{property} is left out, since it did not hold on a fresh app: {cause}")),
        );
        is_gone
    }

    /// What was left out, and why.
    pub fn notes(&self) -> Vec<String> {
        let dropped = self.corrections.dropped.iter().map(|(at, problem)| {
            let (method, route) = (&self.exchanges[*at].method, workload::route(self.exchanges[*at].path()));
            format!("{method} {route} is left out, with the steps that need it, since it failed when it was sent again: {problem}")
        });
        let others = self
            .notes
            .iter()
            .chain(&self.workload.notes)
            .chain(&self.servers.notes)
            .chain(&self.draft.doubts)
            .cloned();
        dropped.chain(others).collect()
    }
}

/// Leaves out the traffic, which holds secrets.
impl std::fmt::Debug for Learner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Learner").finish_non_exhaustive()
    }
}
