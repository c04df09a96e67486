//! From TOML text to a [`Config`]. Each section is read by itself, so one run shows many mistakes.

mod invariant;
mod operation;
mod reader;
mod runner;
mod size;
mod table;

use std::time::Duration;

pub use reader::parse_duration;
use reader::{Node, Read, Section};
pub use size::has_table;
use toml::de::DeTable;

use super::{
    Acceptance, AppConfig, CommandFault, Config, ConfigError, Destination, ExploreConfig, FaultsConfig,
    Located, MutantExclusion, Operation, OutsideConfig, Problem, Scenario, Source, file, validate,
};
use crate::{FaultKind, Placement, Replay};

const PLACEMENTS: [(&str, Placement); 3] =
    [("before", Placement::Before), ("in_flight", Placement::InFlight), ("after", Placement::After)];

impl Config {
    /// Reads a configuration. `name` is what errors call the file.
    ///
    /// ```
    /// let config = ordeal_core::Config::parse("ordeal.toml", r#"
    ///     [[operation]]
    ///     name = "read_state"
    ///     request = "GET http://api:8000/state"
    /// "#)?;
    /// assert_eq!(*config.scenarios[0].steps[0], "read_state");
    /// # Ok::<(), ordeal_core::config::ConfigError>(())
    /// ```
    pub fn parse(name: &str, text: &str) -> Result<Self, ConfigError> {
        // A script or a body of several lines must not change with how Git checked the file out.
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let source = Source { name: name.to_owned(), text };
        let mut problems = Vec::new();
        let config = read(&source, &mut problems).map_err(|problem| source.error(vec![problem]))?;
        if problems.is_empty() {
            problems = validate::references(&config);
        }
        if problems.is_empty() { Ok(config) } else { Err(source.error(problems)) }
    }
}

fn read(source: &Source, problems: &mut Vec<Problem>) -> Read<Config> {
    let document = DeTable::parse(&source.text).map_err(|error| invalid_toml(&source.text, &error))?;
    size::check(document.get_ref())?;
    let root = Section::new::<file::File>("this file", 0..0, document.get_ref())?;
    let operations = each(&root, "operation", operation::operation, problems);
    let mut scenarios = each(&root, "scenario", scenario, problems);
    if scenarios.is_empty() {
        scenarios.push(default_scenario(&operations));
    }
    Ok(Config {
        source: source.clone(),
        app: single(&root, "app", app, problems),
        processes: each(&root, "process", runner::process, problems),
        kubernetes: single(&root, "kubernetes", |node| runner::kubernetes(node).map(Some), problems),
        outside: single(&root, "outside", outside, problems),
        values: single(&root, "values", |node| operation::values(node, Node::json_template), problems),
        operations,
        scenarios,
        tables: each(&root, "table", table::table, problems),
        invariants: each(&root, "invariant", invariant::invariant, problems),
        faults: single(&root, "faults", faults, problems),
        command_faults: each(&root, "fault", command_fault, problems),
        explore: single(&root, "explore", explore, problems),
        accepted: each(&root, "accept", acceptance, problems),
        excluded_mutants: each(&root, "exclude_mutant", exclusion, problems),
    })
}

/// Names the causes that are hard to see, which come with pasted text and Windows paths.
fn invalid_toml(text: &str, error: &toml::de::Error) -> Problem {
    let span = error.span().unwrap_or(0..0);
    let (before, after) = text.split_at(text.floor_char_boundary(span.start));
    let rest_of_line = after.lines().next().unwrap_or_default();
    let help = if rest_of_line.contains(['\u{201c}', '\u{201d}', '\u{2018}', '\u{2019}']) {
        Some("this line has typographic quotes; use straight quotes")
    } else if rest_of_line.contains('\u{a0}') {
        Some("this line has a no-break space; use a plain one")
    } else if before.ends_with('\\') || error.message().contains("unicode") {
        Some("a backslash starts an escape; write a path with `/`, or put the text in single quotes")
    } else if error.message().contains("recurs") {
        Some("the limit is 80 levels of brackets, and 80 parts in a dotted key")
    } else {
        None
    };
    Problem {
        help: help.map(str::to_owned),
        ..Problem::new(&span, format!("invalid TOML: {}", error.message()))
    }
}

fn each<T>(
    root: &Section<'_>,
    key: &str,
    read: fn(Node<'_>) -> Read<T>,
    problems: &mut Vec<Problem>,
) -> Vec<T> {
    let items = root.node(key).map(Node::items).unwrap_or_default();
    items.into_iter().filter_map(|item| read(item).map_err(|problem| problems.push(problem)).ok()).collect()
}

fn single<T: Default>(
    root: &Section<'_>,
    key: &str,
    read: fn(Node<'_>) -> Read<T>,
    problems: &mut Vec<Problem>,
) -> T {
    root.or_default(key, read).map_err(|problem| problems.push(problem)).unwrap_or_default()
}

impl Default for AppConfig {
    fn default() -> Self {
        Self {
            runner: None,
            compose: Vec::new(),
            profiles: Vec::new(),
            ready: Vec::new(),
            ready_below: 300,
            ready_means_working: false,
            start_within: Duration::from_secs(60),
            recover_within: Duration::from_secs(30),
            settle: Duration::from_millis(150),
            allow_hosts: Vec::new(),
            tls_ca: None,
            tls_verify: true,
            opentelemetry: false,
        }
    }
}

fn app(node: Node<'_>) -> Read<AppConfig> {
    let section = node.section::<file::App>("[app]")?;
    let default = AppConfig::default();
    Ok(AppConfig {
        runner: section.optional("runner", |node| {
            node.text()?.parse().map_err(|it: crate::ParseError| node.problem(it.to_string()))
        })?,
        compose: section.or_default("compose", |node| node.list(Node::located_text))?,
        profiles: section.or_default("profiles", |node| node.list(Node::text))?,
        ready: section.or_default("ready", |node| node.list(Node::located_template))?,
        ready_below: section
            .optional("ready_below", |node| node.integer_in(201, 600))?
            .unwrap_or(default.ready_below),
        ready_means_working: section.or_default("ready_means_working", Node::flag)?,
        start_within: section.optional("start_within", Node::duration)?.unwrap_or(default.start_within),
        recover_within: section.optional("recover_within", Node::duration)?.unwrap_or(default.recover_within),
        settle: section.optional("settle", Node::duration)?.unwrap_or(default.settle),
        allow_hosts: section.or_default("allow_hosts", |node| node.list(allowed_host))?,
        tls_ca: section.optional("tls_ca", Node::located_text)?,
        tls_verify: section.optional("tls_verify", Node::flag)?.unwrap_or(default.tls_verify),
        opentelemetry: section.or_default("opentelemetry", Node::flag)?,
    })
}

fn allowed_host(node: Node<'_>) -> Read<String> {
    let host = node.text()?;
    if host.is_empty() || host.contains(['/', '*', ' ']) {
        return Err(node.problem("expected `host` or `host:port`, with no scheme, path or wildcard"));
    }
    Ok(host.to_ascii_lowercase())
}

fn outside(node: Node<'_>) -> Read<OutsideConfig> {
    let section = node.section::<file::Outside>("[outside]")?;
    let destination =
        |node: Node<'_>| node.text()?.parse::<Destination>().map_err(|wrong| node.problem(wrong.to_string()));
    let allowed = section.or_default("allow", |node| node.list(destination))?;
    let (paths, allow): (Vec<_>, _) = allowed.into_iter().partition(Destination::is_path);
    Ok(OutsideConfig {
        allow,
        mounts: paths.into_iter().map(|path| path.host).collect(),
        ignore: section.or_default("ignore", |node| node.list(destination))?,
        privileged: section.or_default("privileged", |node| node.list(Node::text))?,
    })
}

fn scenario(node: Node<'_>) -> Read<Scenario> {
    let section = node.section::<file::Scenario>("[[scenario]]")?;
    let steps = section.required("steps", |node| node.list(Node::located_text))?;
    if steps.is_empty() {
        return Err(section.problem("this [[scenario]] has no steps"));
    }
    Ok(Scenario { name: section.required("name", Node::name)?, steps })
}

fn default_scenario(operations: &[Operation]) -> Scenario {
    let steps =
        operations.iter().filter(|operation| !operation.setup).map(|operation| operation.name.clone());
    Scenario { name: "default".to_owned().into(), steps: steps.collect() }
}

impl Default for FaultsConfig {
    fn default() -> Self {
        Self {
            kinds: None,
            placements: PLACEMENTS.map(|(_, placement)| placement).into(),
            spare: Vec::new(),
            exclude: Vec::new(),
            hold: Duration::from_secs(3),
            max_hold: Duration::from_secs(35),
            watch: Duration::from_secs(35),
            latency: Duration::from_millis(300),
        }
    }
}

fn faults(node: Node<'_>) -> Read<FaultsConfig> {
    let section = node.section::<file::Faults>("[faults]")?;
    let default = FaultsConfig::default();
    let hold = section.optional("hold", Node::duration)?.unwrap_or(default.hold);
    Ok(FaultsConfig {
        kinds: section.optional("kinds", |node| node.list(fault_kind))?,
        placements: section
            .optional("placements", |node| node.list(placement))?
            .unwrap_or(default.placements),
        spare: section.or_default("spare", |node| node.list(Node::located_text))?,
        exclude: section.or_default("exclude", |node| node.list(excluded_point))?,
        hold,
        max_hold: section.optional("max_hold", Node::duration)?.unwrap_or(default.max_hold).max(hold),
        watch: section.optional("watch", Node::duration_or_zero)?.unwrap_or(default.watch),
        latency: section.optional("latency", Node::duration)?.unwrap_or(default.latency),
    })
}

fn excluded_point(node: Node<'_>) -> Read<Located<String>> {
    let pattern = node.located_text()?;
    if pattern.chars().all(|c| c == '*' || c.is_whitespace()) {
        return Err(node
            .problem("this pattern names no point")
            .help("write a point as the report prints it, such as \"orders -> payments POST /charges\""));
    }
    Ok(pattern)
}

fn placement(node: Node<'_>) -> Read<Placement> {
    let name = node.text()?;
    let found = PLACEMENTS.into_iter().find(|(known, _)| *known == name).map(|(_, placement)| placement);
    found.ok_or_else(|| {
        node.problem(format!("unknown placement `{name}`")).suggest(&name, PLACEMENTS.map(|it| it.0))
    })
}

/// Which kinds an adapter adds is known only later, so other names pass for now.
fn fault_kind(node: Node<'_>) -> Read<Located<FaultKind>> {
    Ok(node.locate(FaultKind::from(node.text()?)))
}

fn command_fault(node: Node<'_>) -> Read<CommandFault> {
    let section = node.section::<file::Fault>("[[fault]]")?;
    Ok(CommandFault {
        name: section.required("name", Node::name)?,
        service: section.optional("service", Node::located_text)?,
        inject: section.required("inject", Node::command)?,
        heal: section.required("heal", Node::command)?,
        proof: section.optional("proof", Node::command)?,
    })
}

impl Default for ExploreConfig {
    fn default() -> Self {
        Self {
            seed: 0,
            max_time: None,
            fail_fast: false,
            sample: false,
            replay_attempts: Replay::USUAL_ATTEMPTS,
            steps: None,
            fault_probability: 0.3,
        }
    }
}

fn explore(node: Node<'_>) -> Read<ExploreConfig> {
    let section = node.section::<file::Explore>("[explore]")?;
    let default = ExploreConfig::default();
    let count = |most| move |node: Node<'_>| node.integer_in(1, most).map(|count| count as u32);
    Ok(ExploreConfig {
        seed: section.or_default("seed", |node| node.integer_in(0, i64::MAX))?.unsigned_abs(),
        max_time: section.optional("max_time", Node::duration)?,
        fail_fast: section.or_default("fail_fast", Node::flag)?,
        sample: section.or_default("sample", Node::flag)?,
        replay_attempts: section.optional("replay_attempts", count(1000))?.unwrap_or(default.replay_attempts),
        steps: section.optional("steps", count(100_000_000))?,
        fault_probability: section
            .optional("fault_probability", Node::fraction)?
            .unwrap_or(default.fault_probability),
    })
}

fn reason(node: Node<'_>) -> Read<String> {
    Some(node.text()?).filter(|reason| !reason.trim().is_empty()).ok_or_else(|| node.problem("give a reason"))
}

fn acceptance(node: Node<'_>) -> Read<Acceptance> {
    let section = node.section::<file::Accept>("[[accept]]")?;
    if section.exactly_one(&["finding", "property"])?.key() == "finding" {
        section.refuse(&["operation", "fault"], "finding")?;
    }
    Ok(Acceptance {
        finding: section.optional("finding", Node::text)?,
        property: section.optional("property", Node::located_text)?,
        operation: section.optional("operation", Node::located_text)?,
        fault: section.optional("fault", fault_kind)?,
        reason: section.required("reason", reason)?,
    })
}

fn exclusion(node: Node<'_>) -> Read<MutantExclusion> {
    let section = node.section::<file::ExcludeMutant>("[[exclude_mutant]]")?;
    Ok(MutantExclusion {
        id: section.required("id", Node::located_text)?,
        reason: section.required("reason", reason)?,
    })
}
