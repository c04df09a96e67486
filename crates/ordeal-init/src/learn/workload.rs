//! From a recording to operations and scenarios.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use ordeal_core::config::BUILT_IN_TABLES;
use ordeal_core::template::{Template, text_of};
use ordeal_engine::traffic::{Exchange, header};
use ordeal_oracle::judge::answer::Document;
use serde_json::Value as Json;
use toml::{Table, Value as Toml};

use super::json::leaves;
use super::request::{Request, is_id, is_password};
use super::step::{Kind, Step};
use super::templates::{Context, Templates};
use crate::names::{ends_with_word, is_among, json_path, singular, unused};

/// Each operation adds minutes to a sweep.
const MOST_WRITES: usize = 20;
const MOST_EXCHANGES: usize = 5_000;

/// What trying the steps has shown, by the places of their exchanges.
#[derive(Default)]
pub(super) struct Corrections {
    pub(super) wrong_guesses: HashMap<usize, Kind>,
    /// They work only once.
    pub(super) setup: HashSet<usize>,
    /// With how each failed.
    pub(super) dropped: BTreeMap<usize, String>,
}

#[derive(Default)]
pub(super) struct Workload {
    /// Not all are used.
    pub(super) steps: Vec<Step>,
    pub(super) setup: Vec<usize>,
    pub(super) scenarios: Vec<Vec<usize>>,
    pub(super) lists: Vec<List>,
    /// What was left out, and why.
    pub(super) notes: Vec<String>,
}

/// A read that lists what was written, and so can be a table.
pub(super) struct List {
    pub(super) step: usize,
    pub(super) rows: String,
}

impl Workload {
    pub(super) fn of(exchanges: &[Exchange], context: &mut Context, corrections: &Corrections) -> Self {
        let mut this = Self::default();
        let mut templates =
            Templates { context, steps: Vec::new(), sources: Default::default(), named: HashMap::new() };
        let (mut logins, mut runs) = (HashMap::<String, usize>::new(), vec![Vec::new()]);
        for (request, index, is_polled) in this.usable(exchanges) {
            // A test that logs in as the same user again starts from the same setup.
            if let Some(first) = request.is_login().then(|| logins.get(&identity(&request))).flatten() {
                templates.sources.add(*first, "", &request.exchange.answer);
                runs.push(Vec::new());
                continue;
            }
            let at = templates.steps.len();
            templates.steps.push(Step { exchange: index, is_write: request.is_write(), ..Step::default() });
            templates.fill(&request, corrections.wrong_guesses.get(&index).copied());
            let step = &mut templates.steps[at];
            describe(step, &request, is_polled);
            // A second user's session would replace the first's.
            step.is_setup = request.is_login()
                && (logins.is_empty() || Document::new(&request.exchange.answer).cookies().next().is_none())
                || corrections.setup.contains(&index);
            logins.extend((step.is_setup && request.is_login()).then(|| (identity(&request), at)));
            templates.sources.add(at, &step.noun, &request.exchange.answer);
            this.lists.extend(list(&templates, at, request.exchange));
            runs.last_mut().into_iter().for_each(|run| run.push(at));
        }
        this.steps = templates.steps;
        this.arrange(exchanges, runs, corrections);
        this
    }

    /// Each request that worked, with its place, and whether it was the last of several like reads.
    fn usable<'a>(&mut self, exchanges: &'a [Exchange]) -> Vec<(Request<'a>, usize, bool)> {
        let (mut usable, mut refused) = (Vec::<(Request<'_>, usize, bool)>::new(), BTreeSet::new());
        let wanted = exchanges.iter().enumerate().filter(|(_, it)| !it.is_incidental());
        if wanted.clone().count() > MOST_EXCHANGES {
            self.notes.push(format!("Only the first {MOST_EXCHANGES} requests were read."));
        }
        for (index, exchange) in wanted.take(MOST_EXCHANGES) {
            let line = format!("{} {}", exchange.method, route(exchange.path()));
            let Some(request) = Request::of(exchange) else {
                self.notes.push(format!("{line} is left out, since its body is not text."));
                continue;
            };
            let is_same = |(last, ..): &mut (Request<'_>, usize, bool)| {
                let [one, other] =
                    [exchange, last.exchange].map(|it| (&it.origin, &it.method, &it.target, &it.body));
                !request.is_write() && one == other
            };
            if exchange.answer.status < 400 {
                let is_polled = usable.pop_if(is_same).is_some();
                usable.push((request, index, is_polled));
            } else if request.is_write() {
                refused.insert(line);
            }
        }
        let refused = ordeal_core::text::excerpt(&Vec::from_iter(refused).join(", "), 300);
        self.notes.extend(
            (!refused.is_empty()).then(|| format!("Requests that the app refused are left out: {refused}.")),
        );
        usable
    }

    /// These steps and all whose values they need, in their order.
    fn with_needs(&self, steps: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let (mut all, mut waiting) = (BTreeSet::new(), Vec::from_iter(steps));
        while let Some(step) = waiting.pop() {
            if all.insert(step) {
                waiting.extend(&self.steps[step].needs);
            }
        }
        all.into_iter().collect()
    }

    /// `runs` has the steps from each log-in to the next.
    fn arrange(&mut self, exchanges: &[Exchange], runs: Vec<Vec<usize>>, corrections: &Corrections) {
        let mut is_dropped = Vec::new();
        for step in &self.steps {
            is_dropped.push(
                corrections.dropped.contains_key(&step.exchange)
                    || step.needs.iter().any(|it| is_dropped[*it]),
            );
        }
        self.setup =
            self.with_needs((0..self.steps.len()).filter(|at| self.steps[*at].is_setup && !is_dropped[*at]));
        self.setup.iter().for_each(|at| self.steps[*at].is_setup = true);
        let has_writes = self
            .steps
            .iter()
            .zip(&is_dropped)
            .any(|(it, is_dropped)| it.is_write && !it.is_setup && !is_dropped);
        let is_wanted = |at: &usize| {
            let (step, exchange) = (&self.steps[*at], &exchanges[self.steps[*at].exchange]);
            let is_about_a_step = step.needs.iter().any(|it| !self.steps[*it].is_setup);
            // A redirect may be a choice that the session keeps.
            let matters = step.is_write || is_about_a_step || exchange.is_redirected() || !has_writes;
            matters
                && !step.is_setup
                && !is_dropped[*at]
                && !step.name.contains("logout")
                && !step.name.contains("sign_out")
        };
        let mut parts: Vec<Vec<usize>> = Vec::new();
        for run in runs {
            parts.push(Vec::new());
            for at in run.into_iter().filter(is_wanted) {
                // The next test begins as this one did.
                let (step, part) = (&self.steps[at], &parts[parts.len() - 1]);
                let first = part.iter().find(|it| self.steps[**it].is_write);
                let begins_again = first.is_some_and(|it| step.is_write && self.steps[*it].name == step.name);
                parts.extend((begins_again && step.needs.iter().all(|it| !part.contains(it))).then(Vec::new));
                parts.last_mut().into_iter().for_each(|part| part.push(at));
            }
        }
        let (mut shapes, mut writes) = (Vec::<Vec<String>>::new(), BTreeSet::new());
        let mut parts: Vec<Vec<usize>> = parts.into_iter().map(|part| self.with_needs(part)).collect();
        parts.iter_mut().for_each(|part| part.retain(|at| !self.steps[*at].is_setup));
        parts.retain(|part| part.iter().any(|at| self.steps[*at].is_write || !has_writes));
        for mut part in parts {
            let mut seen = HashSet::new();
            part.retain(|at| has_writes || seen.insert(self.steps[*at].request.clone()));
            let shape: Vec<String> = part.iter().map(|at| shape(&self.steps[*at])).collect();
            if shapes.iter().any(|known| known.starts_with(&shape)) {
                continue;
            } else if writes.len() >= MOST_WRITES {
                self.notes.push(format!(
                    "Only the tests with the first {MOST_WRITES} different writes were learnt."
                ));
                break;
            }
            // One that this goes on from would only repeat its trials.
            if let Some(shorter) = shapes.iter().position(|known| shape.starts_with(known)) {
                drop((shapes.remove(shorter), self.scenarios.remove(shorter)));
            }
            writes.extend(part.iter().filter(|at| self.steps[**at].is_write).copied());
            shapes.push(shape);
            self.scenarios.push(part);
        }
        self.lists.retain(|list| self.steps[list.step].needs.iter().all(|it| self.setup.contains(it)));
        self.finish();
    }

    pub(super) fn used(&self) -> Vec<usize> {
        let of_scenarios: BTreeSet<usize> = self.scenarios.concat().into_iter().collect();
        self.setup.iter().copied().chain(of_scenarios).collect()
    }

    /// Gives each step a name of its own, and only the captures that are used.
    fn finish(&mut self) {
        let used = self.used();
        let users = used.iter().chain(self.lists.iter().map(|list| &list.step));
        let inputs: HashSet<String> = users.flat_map(|at| self.steps[*at].inputs.clone()).collect();
        let mut names: Vec<String> =
            BUILT_IN_TABLES.iter().chain(&["mail"]).map(|it| (*it).to_owned()).collect();
        for at in used {
            let step = &mut self.steps[at];
            step.captures.retain(|name, _| inputs.contains(name));
            step.name = unused(&step.name, |name| {
                names.iter().any(|it| it == name) || ordeal_oracle::sql_name(name) != name
            });
            names.push(step.name.clone());
        }
    }
}

/// A path without its ids.
pub(super) fn route(path: &str) -> String {
    let is_version = |it: &str| it.strip_prefix('v').is_some_and(|number| number.len() < 3);
    path.split('/')
        .map(|it| if is_id(it) && !is_version(it) { "*" } else { it })
        .collect::<Vec<_>>()
        .join("/")
}

/// What a step sends, without numbers and the names of its values.
fn shape(step: &Step) -> String {
    let text = format!("{} {}", step.request, Toml::from(step.keys.clone()));
    let pieces = text.split(|c: char| c.is_ascii_digit());
    pieces.map(|piece| piece.trim_end_matches('_')).collect()
}

/// Who logs in.
fn identity(request: &Request<'_>) -> String {
    let fields = request
        .fields()
        .into_iter()
        .filter(|(name, _)| is_password(name) || !ordeal_secrets::is_credential(name));
    let fields: Vec<_> = fields.collect();
    format!("{} {fields:?} {}", request.exchange.path(), header(&request.exchange.headers, "authorization"))
}

/// Gives a step its name, and says which answers it takes.
fn describe(step: &mut Step, request: &Request<'_>, is_polled: bool) {
    let exchange = request.exchange;
    // A value may be a word, as a slug is.
    let url = step.request.split('?').next().unwrap_or_default();
    let is_fixed: Vec<bool> = url.split('/').skip(3).map(|it| !it.contains('{')).collect();
    let fixed = Request {
        segments: request.segments.iter().zip(&is_fixed).filter(|it| *it.1).map(|it| it.0.clone()).collect(),
        exchange,
        body: super::request::Body::None,
    };
    let mut words = fixed.words().rev();
    let (last, before) = (words.next().unwrap_or("root".to_owned()), words.next());
    let is_noun = singular(&last) != last || before.is_none();
    let follows_an_id =
        url.trim_end_matches('/').rsplit('/').nth(1).is_some_and(|it| it.contains('{') || is_id(it));
    step.noun = singular(if is_noun { &last } else { before.as_ref().unwrap_or(&last) });
    step.name = match (exchange.method.as_str(), request.action()) {
        _ if request.is_login() => "log_in".to_owned(),
        (_, Some(action)) => {
            step.noun = action.rsplit('_').next().map(singular).unwrap_or_default();
            action
        }
        ("GET", _) => format!("read_{}", if url.contains('{') { singular(&last) } else { last }),
        ("DELETE", _) => format!("delete_{}", singular(&last)),
        ("PUT" | "PATCH", _) => format!("update_{}", singular(&last)),
        _ if singular(&last) != last => format!("create_{}", step.noun),
        _ if is_noun => last,
        _ if follows_an_id || is_among("add remove create delete edit new", &last) => {
            format!("{last}_{}", step.noun)
        }
        _ => format!("{}_{last}", step.noun),
    };

    let document = Document::new(&exchange.answer);
    let mut success = Table::from_iter([("status".to_owned(), exchange.answer.status.into())]);
    if exchange.is_redirected() {
        let location = header(&exchange.answer.headers, "location");
        let path = url::Url::parse(location)
            .map_or(location.to_owned(), |it| it[url::Position::BeforePath..].to_owned());
        let (path, query) = path.split_once('?').map_or((&path[..], ""), |(path, _)| (path, "?*"));
        success.insert("location".to_owned(), Template::escape(&(route(path) + query)).into());
    }
    let json = document.json().unwrap_or(&Json::Null);
    success.extend(
        ["success", "ok"]
            .iter()
            .find(|it| json[it] == true)
            .map(|flag| ("json".to_owned(), Table::from_iter([(format!("$.{flag}"), true.into())]).into())),
    );
    let has_envelope =
        json["data"].is_object() && json.get("errors").is_none() || json.get("jsonrpc").is_some();
    success.extend(has_envelope.then(|| ("lacks".to_owned(), vec!["$.errors", "$.error"].into())));
    if step.is_write || exchange.is_redirected() {
        step.keys.insert("success".to_owned(), success.into());
    }
    if !step.is_write && exchange.method != "GET" {
        step.keys.insert("read_only".to_owned(), true.into());
    }
    // What the test waited for.
    let states = leaves(json).into_iter().filter(|(keys, _)| is_polled && !step.is_write && is_state(keys));
    let states: Table = states.filter_map(|(keys, it)| Some((json_path(&keys), constant(it)?))).collect();
    step.expect.extend((!states.is_empty()).then(|| ("json".to_owned(), states.into())));
}

/// Whether these keys lead to the state of what was read.
pub(super) fn is_state(keys: &[String]) -> bool {
    matches!(keys, [.., last] if keys.len() <= 2 && keys[0].parse::<u32>().is_err() && ends_with_word("status state", last))
}

pub(super) fn constant(value: &Json) -> Option<Toml> {
    match value {
        Json::String(text) => Some(Template::escape(text).into()),
        other => Toml::try_from(other).ok(),
    }
}

fn list(templates: &Templates<'_>, step: usize, exchange: &Exchange) -> Option<List> {
    let document = Document::new(&exchange.answer);
    let found = leaves(document.json().filter(|_| exchange.method == "GET")?);
    let is_made_up = |value: &Json| templates.named.contains_key(&text_of(value));
    found.into_iter().find_map(|(keys, value)| match &keys[..] {
        [path @ .., index, _] if index.parse::<u32>().is_ok() && is_made_up(value) => {
            Some(List { step, rows: json_path(path) + "[*]" })
        }
        _ => None,
    })
}
