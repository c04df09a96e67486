//! From TOML text to a [`Config`]. Each section is read by itself, so one run shows many mistakes.
//!
//! A key is one field of a struct that derives `Deserialize` and `JsonSchema`. Its doc comment is what editors
//! show, `#[schemars(range)]` and `#[schemars(length)]` are enforced, and `#[serde(with)]` names one of
//! [`format`](mod@format). Only rules that span several keys need code.

mod conform;
mod convert;
pub(super) mod format;
pub(super) mod invariant;
pub(super) mod operation;
mod schema;
mod section;
mod size;
pub(super) mod table;

use serde_json::Value as Json;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use self::conform::{conform, known_keys};
use self::schema::SCHEMA;
use self::section::{Read, Section, keys};
use super::{
    Acceptance, Config, ConfigError, Destination, FaultsConfig, KubernetesConfig, Operation, OutsideConfig,
    Problem, Scenario, Source, stub, validate,
};
use crate::FaultKind;
pub use format::parse_duration;
pub use schema::json_schema;
pub use size::has_table;

type Reader<T> = fn(&Section<'_>) -> Read<T>;

impl Config {
    /// Reads a configuration. `name` is what errors call the file.
    ///
    /// ```
    /// let config = ordeal_core::Config::parse("ordeal.toml", r#"
    ///     [[operation]]
    ///     name = "read_state"
    ///     request = "GET http://api:8000/state"
    /// "#)?;
    /// assert_eq!(*config.scenarios()[0].steps[0], "read_state");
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
    known_keys("this file", document.get_ref(), SCHEMA.as_value())?;
    let mut file = File { sections: document.into_inner(), problems };
    let mut config = Config {
        source: source.clone(),
        app: file.single("app", keys)?,
        processes: file.each("process", keys),
        kubernetes: file.optional("kubernetes", kubernetes),
        outside: file.single("outside", outside)?,
        stubs: file
            .each("stub", |section| section.at_most_one(&["json", "text"]).and_then(|_| keys(section))),
        values: file.single("values", keys::<format::Values>)?.0,
        operations: file.each("operation", operation::operation),
        scenarios: file.each("scenario", keys),
        tables: file.each("table", table::table),
        invariants: file.each("invariant", invariant::invariant),
        faults: file.single("faults", faults)?,
        command_faults: file.each("fault", keys),
        explore: file.single("explore", keys)?,
        accepted: file.each("accept", acceptance),
        excluded_mutants: file.each("exclude_mutant", keys),
    };
    if config.scenarios.is_empty() {
        config.scenarios.push(default_scenario(&config.operations));
    }
    config.tables.extend(stub::tables(&config));
    let testers =
        config.operations.iter().filter(|it| it.action.is_tests()).filter_map(|it| it.action.service());
    config.faults.spare.extend(testers.cloned());
    resolve_kinds(&mut config);
    Ok(config)
}

/// The sections that are still to be read, and the mistakes in those that were.
struct File<'a> {
    sections: DeTable<'a>,
    problems: &'a mut Vec<Problem>,
}

impl File<'_> {
    fn each<T>(&mut self, key: &str, read: Reader<T>) -> Vec<T> {
        let items = match self.sections.remove(key) {
            Some(value) => value.get_ref().as_array().map_or_else(|| vec![value.clone()], |all| all.to_vec()),
            None => Vec::new(),
        };
        let schema = &SCHEMA.as_value()["properties"][key]["items"];
        items
            .into_iter()
            .filter_map(|item| self.read(key, format!("[[{key}]]"), item, schema, read))
            .collect()
    }

    fn optional<T>(&mut self, key: &str, read: Reader<T>) -> Option<T> {
        let value = self.sections.remove(key)?;
        self.read(key, format!("[{key}]"), value, &SCHEMA.as_value()["properties"][key], read)
    }

    /// A section that is left out has the defaults of all its keys.
    fn single<T>(&mut self, key: &str, read: Reader<T>) -> Read<T> {
        let empty = Spanned::new(0..0, DeValue::Table(DeTable::new()));
        self.optional(key, read).map_or_else(|| read(&Section { title: key.to_owned(), value: &empty }), Ok)
    }

    fn read<T>(
        &mut self,
        key: &str,
        title: String,
        mut value: Spanned<DeValue<'_>>,
        schema: &Json,
        read: Reader<T>,
    ) -> Option<T> {
        let read =
            conform(key, &title, &mut value, schema).and_then(|()| read(&Section { title, value: &value }));
        read.map_err(|problem| self.problems.push(problem)).ok()
    }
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

fn outside(section: &Section<'_>) -> Read<OutsideConfig> {
    let outside: OutsideConfig = keys(section)?;
    let (paths, allow): (Vec<_>, _) = outside.allow.into_iter().partition(Destination::is_path);
    Ok(OutsideConfig { allow, mounts: paths.into_iter().map(|path| path.host).collect(), ..outside })
}

fn kubernetes(section: &Section<'_>) -> Read<KubernetesConfig> {
    section.one_form(&[("manifests", &["agent_image"]), ("namespace", &[])])?;
    let kubernetes: KubernetesConfig = keys(section)?;
    if kubernetes.namespace.is_some() && kubernetes.context.is_none() {
        return Err(section.problem_at("namespace", "attaching to a namespace needs `context` too").help(
            "name the cluster's context; the current one is never assumed, since faults do real damage",
        ));
    }
    Ok(kubernetes)
}

fn faults(section: &Section<'_>) -> Read<FaultsConfig> {
    let faults: FaultsConfig = keys(section)?;
    if let Some(pattern) = faults.exclude.iter().find(|it| it.chars().all(|c| c == '*' || c.is_whitespace()))
    {
        return Err(Problem::new(&pattern.span, "this pattern names no point")
            .help("write a point as the report prints it, such as \"orders -> payments POST /charges\""));
    }
    Ok(FaultsConfig { max_hold: faults.max_hold.max(faults.hold), ..faults })
}

fn acceptance(section: &Section<'_>) -> Read<Acceptance> {
    section.one_form(&[("finding", &[]), ("property", &["operation", "fault"])])?;
    keys(section)
}

fn default_scenario(operations: &[Operation]) -> Scenario {
    let steps =
        operations.iter().filter(|operation| operation.is_step()).map(|operation| operation.name.clone());
    Scenario { name: "default".to_owned().into(), steps: steps.collect() }
}

/// A name means the file's own `[[fault]]` if there is one, so a new built-in kind changes no file.
fn resolve_kinds(config: &mut Config) {
    let FaultsConfig { kinds, own, .. } = &mut config.faults;
    *own = config.command_faults.iter().map(|fault| fault.name.value.clone()).collect();
    for kind in kinds.iter_mut().flatten().chain(config.accepted.iter_mut().flat_map(|it| &mut it.fault)) {
        if own.contains(kind.name()) {
            kind.value = FaultKind::Custom(kind.name().to_owned());
        } else if let Some(built_in) = FaultKind::BUILT_IN.iter().find(|it| it.name() == kind.name()) {
            kind.value = built_in.clone();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `kill` stands for a kind of a later release: only `validate` knows that its name is reserved.
    #[test]
    fn a_fault_of_the_file_takes_the_place_of_a_built_in_kind() {
        let own = FaultKind::Custom("kill".to_owned());
        let config = |more: &str| {
            let text = format!("fault = [{{ name = 'kill', inject = 'a', heal = 'b' }}]\n{more}");
            read(&Source { name: "t".to_owned(), text }, &mut Vec::new()).expect("valid TOML")
        };
        let named = config(
            "faults.kinds = ['kill', 'pause']\naccept = [{ property = 'p', fault = 'kill', reason = 'r' }]",
        );
        assert_eq!(named.accepted[0].fault.as_deref(), Some(&own));
        for config in [named, config("")] {
            let wanted = [&own, &FaultKind::Kill, &FaultKind::Pause].map(|kind| config.faults.wants(kind));
            assert_eq!(wanted, [true, false, true]);
        }
    }
}
