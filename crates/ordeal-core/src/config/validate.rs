//! Mistakes that show only when the sections are read together.

use std::collections::{BTreeSet, HashMap};

use super::{BUILT_IN_TABLES, Config, Located, Operation, Problem, Scenario};
use crate::fault_name::RESERVED;
use crate::template::Template;
use crate::{RECOVERS, SERIAL_ORDER};

/// Each suggestion searches all the names, so no more mistakes of a kind than this are looked into.
const MOST_PROBLEMS: usize = 100;

pub(super) fn references(config: &Config) -> Vec<Problem> {
    let mut problems = names(config);
    if config.operations.iter().all(|operation| !operation.is_step()) {
        problems.push(
            Problem::new(&(0..0), "there is no operation to try").help(
                "add one:\n[[operation]]\nname = \"read_state\"\nrequest = \"GET http://api:8000/state\"",
            ),
        );
    }
    problems.extend(processes(config));
    problems.extend(valueless(config));
    problems.extend(config.operations.iter().filter_map(|it| recognised(config, it)).take(MOST_PROBLEMS));
    problems.extend(super::stub::problems(config));
    let mut from_setup: BTreeSet<&str> = config.values.keys().map(String::as_str).collect();
    for operation in config.operations.iter().filter(|operation| operation.setup) {
        let (room, none) = (MOST_PROBLEMS.saturating_sub(problems.len()), BTreeSet::new());
        problems.extend(unbound(config, operation, [&from_setup, &none], &operation.name).take(room));
        from_setup.extend(operation.outputs());
    }
    let operations = config.operations.iter().rev().map(|it| (it.name.as_str(), it)).collect();
    for scenario in &config.scenarios {
        steps(config, &operations, scenario, &from_setup, &mut problems);
    }
    for table in &config.tables {
        let used = table.templates().into_iter().flat_map(Template::variables);
        problems.extend(used.filter(|name| !from_setup.contains(name)).map(|name| {
            Problem::new(
                &table.name.span,
                format!("this table uses `{{{name}}}`, which no setup operation binds"),
            )
            .help(
                "a table can use `${ENV}` and the values of setup operations; write `{{` for a literal brace",
            )
        }));
    }
    for url in &config.app.ready {
        problems.extend(url.variables().map(|name| {
            Problem::new(&url.span, format!("`{{{name}}}` has no value before the app is ready"))
        }));
    }
    problems.extend(config.http_urls().filter_map(url_shape));
    problems.extend(acceptances(config));
    problems
}

fn recognised(config: &Config, operation: &Operation) -> Option<Problem> {
    let name = operation.sent_by.as_ref()?;
    let suites = || config.operations.iter().filter(|it| it.action.is_tests()).map(|it| it.name.as_str());
    if suites().all(|suite| suite != name.value) {
        let problem =
            Problem::new(&name.span, format!("there is no operation `{}` with `tests`", name.value));
        return Some(problem.suggest(name, suites()));
    }
    operation.sent_templates().into_iter().any(Template::generates).then(|| {
        Problem::new(&operation.name.span, "the tests choose this request's values, so it cannot make any up")
            .help("write a name such as `{ref}`, which takes the value that was sent")
    })
}

fn names(config: &Config) -> Vec<Problem> {
    let operations = config.operations.iter().map(|operation| &operation.name);
    let relations: Vec<_> = operations.chain(config.tables.iter().map(|table| &table.name)).collect();
    let invariants: Vec<_> = config.invariants.iter().map(|invariant| &invariant.name).collect();
    let scenarios: Vec<_> = config.scenarios.iter().map(|scenario| &scenario.name).collect();
    let processes: Vec<_> = config.processes.iter().map(|process| &process.name).collect();
    let faults: Vec<_> = config.command_faults.iter().map(|fault| &fault.name).collect();
    let mut built_in: Vec<String> = BUILT_IN_TABLES.map(str::to_owned).into();
    built_in.extend(config.tables.iter().map(|table| format!("{}_before", *table.name)));
    [
        clashes(&relations, "an operation or a table", &built_in),
        clashes(&invariants, "an invariant", &[RECOVERS.to_owned()]),
        clashes(&scenarios, "a scenario", &[]),
        clashes(&processes, "a process", &["port".to_owned(), "data".to_owned()]),
        clashes(&faults, "a fault", &RESERVED.map(str::to_owned)),
    ]
    .concat()
}

/// Case is ignored, as it is in SQL.
fn clashes(names: &[&Located<String>], what: &str, reserved: &[String]) -> Vec<Problem> {
    let reserved: BTreeSet<String> = reserved.iter().map(|word| word.to_ascii_lowercase()).collect();
    let mut seen = BTreeSet::new();
    let clash = |name: &&Located<String>| {
        let message = if reserved.contains(&name.to_ascii_lowercase()) {
            format!("`{}` is a built-in name", name.value)
        } else if !seen.insert(name.to_lowercase()) {
            format!("`{}` is already the name of {what}", name.value)
        } else {
            return None;
        };
        Some(Problem::new(&name.span, message).help("choose another name"))
    };
    names.iter().filter_map(clash).collect()
}

fn steps(
    config: &Config,
    operations: &HashMap<&str, &Operation>,
    scenario: &Scenario,
    from_setup: &BTreeSet<&str>,
    problems: &mut Vec<Problem>,
) {
    let mut bound = BTreeSet::new();
    for step in &scenario.steps {
        match operations.get(step.as_str()) {
            _ if problems.len() >= MOST_PROBLEMS => return,
            None => problems.push(
                Problem::new(&step.span, format!("there is no operation `{}`", step.value))
                    .suggest(step, config.operations.iter().map(|operation| operation.name.as_str())),
            ),
            Some(operation) if operation.setup => problems.push(
                Problem::new(&step.span, format!("`{}` is a setup operation", step.value))
                    .help("it runs by itself on each fresh app; remove it from the scenario"),
            ),
            Some(Operation { sent_by: Some(tests), .. }) => problems.push(
                Problem::new(&step.span, format!("`{}` is sent by `{}`", step.value, tests.value))
                    .help("name that one in the scenario"),
            ),
            Some(operation) => {
                problems.extend(unbound(config, operation, [from_setup, &bound], step).take(MOST_PROBLEMS));
                bound.extend(operation.outputs());
            }
        }
    }
}

fn unbound<'a>(
    config: &'a Config,
    operation: &'a Operation,
    bound: [&'a BTreeSet<&str>; 2],
    step: &'a Located<String>,
) -> impl Iterator<Item = Problem> {
    let problem = move |name: &str| {
        let placeholder = format!("{{{name}}}");
        let message = format!("`{}` uses `{placeholder}`, which no earlier step binds", *operation.name);
        if let Some(source) =
            config.operations.iter().find(|other| other.outputs().any(|output| output == name))
        {
            return Problem::new(&step.span, message)
                .help(format!("`{}` binds it, so it must come first", *source.name));
        }
        let after_name = config.source.text.get(operation.name.span.end..).unwrap_or_default();
        let place = after_name.find(&placeholder).map(|offset| operation.name.span.end + offset);
        let known = bound
            .into_iter()
            .flatten()
            .copied()
            .chain(operation.lets.keys().map(String::as_str))
            .chain(["uuid"]);
        let problem =
            Problem::new(&place.map_or(step.span.clone(), |start| start..start + placeholder.len()), message);
        match super::closest(name, known) {
            Some(meant) => problem.help(format!("did you mean `{{{meant}}}`?")),
            None => {
                problem.help("bind it with `let` or `capture`, or write `{{` and `}}` for literal braces")
            }
        }
    };
    operation.inputs().into_iter().filter(move |name| bound.iter().all(|it| !it.contains(name))).map(problem)
}

fn processes(config: &Config) -> Vec<Problem> {
    let names = || config.processes.iter().map(|process| process.name.as_str());
    let mut problems = Vec::new();
    for process in &config.processes {
        let values = process.values(&config.processes);
        for template in process.templates() {
            let unknown = template.variables().filter(|name| !values.contains_key(*name));
            problems.extend(unknown.take(MOST_PROBLEMS.saturating_sub(problems.len())).map(|name| {
                Problem::new(&template.span, format!("a process has no value `{{{name}}}`"))
                    .suggest(name, values.keys().map(String::as_str))
            }));
        }
        problems.extend(process.needs.iter().filter(|need| names().all(|name| name != need.value)).map(
            |need| {
                Problem::new(&need.span, format!("there is no process `{}`", need.value))
                    .suggest(need, names())
            },
        ));
    }
    let mut waiting: Vec<_> = config.processes.iter().collect();
    while let Some(free) = waiting.iter().position(|process| {
        process.needs.iter().all(|need| waiting.iter().all(|other| other.name.value != need.value))
    }) {
        waiting.remove(free);
    }
    problems.extend(waiting.first().map(|process| {
        Problem::new(&process.name.span, "what this process needs forms a cycle")
            .help("remove one of the `needs`")
    }));
    problems
}

/// Placeholders in places that are filled in before any operation has run.
fn valueless(config: &Config) -> Vec<Problem> {
    let cluster =
        config.kubernetes.iter().flat_map(|it| [&it.namespace, &it.context, &it.agent_image]).flatten();
    let commands = config.command_faults.iter().flat_map(|fault| fault.templates());
    let values = config.values.values().flat_map(|value| value.templates());
    let problem = |name: &str| {
        let placeholder = format!("{{{name}}}");
        let place =
            config.source.text.find(&placeholder).map_or(0..0, |start| start..start + placeholder.len());
        Problem::new(&place, format!("`{placeholder}` has no value here"))
            .help("use `${ENV}`, or write `{{` and `}}` for literal braces")
    };
    cluster
        .chain(commands)
        .chain(values)
        .flat_map(Template::variables)
        .take(MOST_PROBLEMS)
        .map(problem)
        .collect()
}

fn url_shape(url: &Located<Template>) -> Option<Problem> {
    let text = url.source().to_ascii_lowercase();
    let is_url = ["http://", "https://", "{", "${"].iter().any(|start| text.starts_with(start));
    (!is_url).then(|| {
        Problem::new(&url.span, format!("`{}` is not an HTTP URL", url.source()))
            .help("name the service and its own port, as in http://orders:8000/health")
    })
}

fn acceptances(config: &Config) -> Vec<Problem> {
    let mut properties = config.properties(config.operations.iter().map(|operation| operation.name.as_str()));
    properties.push(SERIAL_ORDER.to_owned());
    let operations: Vec<String> =
        config.operations.iter().map(|operation| operation.name.value.clone()).collect();
    let unknown = |name: &Option<Located<String>>, what: &str, known: &[String]| {
        let name = name.as_ref().filter(|name| !known.contains(name))?;
        let problem = Problem::new(&name.span, format!("there is no {what} `{}`", name.value));
        Some(problem.suggest(name, known.iter().map(String::as_str)))
    };
    let each = config.accepted.iter().flat_map(|accepted| {
        [
            unknown(&accepted.property, "property", &properties),
            unknown(&accepted.operation, "operation", &operations),
        ]
    });
    each.flatten().take(MOST_PROBLEMS).collect()
}

impl Config {
    /// The URLs that Ordeal itself requests: readiness, operations and HTTP tables.
    pub fn http_urls(&self) -> impl Iterator<Item = &Located<Template>> {
        let requests = self.operations.iter().filter_map(|operation| operation.action.url());
        let tables = self.tables.iter().filter_map(|table| match &table.source {
            super::TableSource::Http { url, .. } => Some(url),
            _ => None,
        });
        self.app.ready.iter().chain(requests).chain(tables)
    }
}
