//! The invariants of a configuration, compiled.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ordeal_core::Config;
use ordeal_core::config::{ConfigError, Problem, TableSource};
use ordeal_core::evidence::Evidence;

use super::judgement::Checked;
use super::loaded::Loaded;
use super::offenders::Excused;
use super::{place, template};
use crate::sql::{Catalog, Cause, Plan, Statement, TIME_LIMIT};

/// Judges a configuration's invariants on evidence. It is cheap to clone.
///
/// ```
/// use ordeal_core::evidence::Evidence;
/// use ordeal_core::{Config, Table, Value};
/// use ordeal_oracle::Oracle;
///
/// let config = Config::parse("ordeal.toml", r#"
///     [[operation]]
///     name = "place_order"
///     request = "POST http://orders:8000/orders"
///
///     [[table]]
///     name = "charges"
///     postgres = "postgres://app@db/payments"
///
///     [[invariant]]
///     name = "charged_once"
///     unique = "charges.order_id"
/// "#)?;
/// let charges = Table::new("charges", vec!["order_id".into()], vec![vec![Value::Text("abc".into())]; 2]);
/// let checked = Oracle::new(&config)?.check(&Evidence { tables: vec![Ok(charges.into())], ..Evidence::default() });
/// assert_eq!(checked[0].judgement.breach().unwrap().summary, "2 charges for order_id 'abc'");
/// # Ok::<(), ordeal_core::config::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Oracle {
    pub(super) config: Arc<Config>,
    /// One for each of the configuration's invariants, with its plan before any table was read.
    pub(super) compiled: Arc<[(Statement, Plan)]>,
    pub(super) time_limit: Duration,
    /// One for each invariant, or none at all.
    pub(super) excused: Arc<[Excused]>,
}

impl Oracle {
    /// Compiles the invariants, and checks all that can be checked without the application.
    ///
    /// # Errors
    ///
    /// The first mistake in each invariant, at its place in the configuration.
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        let nothing = Evidence::default();
        let catalog = Catalog::new(config, &nothing);
        let (mut compiled, mut problems) = (Vec::new(), Vec::new());
        for invariant in config.invariants() {
            let result = template::compile(&invariant.rule, config).and_then(|(each, must)| {
                Statement::invariant(&each, &must)
                    .and_then(|statement| Plan::new(&statement, &catalog).map(|plan| (statement, plan)))
                    .and_then(|(statement, plan)| plan.check_not_constant().map(|()| (statement, plan)))
                    .map_err(|error| place::problem(config.source(), &invariant.rule, &error))
            });
            match result {
                Ok(invariant) => compiled.push(invariant),
                Err(problem) => problems.push(problem),
            }
        }
        if !problems.is_empty() {
            return Err(config.source().error(problems));
        }
        Ok(Self {
            config: Arc::new(config.clone()),
            compiled: compiled.into(),
            time_limit: TIME_LIMIT,
            excused: Arc::default(),
        })
    }

    /// Checks the services that invariants name, as in `logs.service = 'orders'`, against the app's.
    ///
    /// # Errors
    ///
    /// The first unknown service in each invariant, at its place in the configuration.
    pub fn check_services(&self, services: &[impl AsRef<str>]) -> Result<(), ConfigError> {
        let known: Vec<&str> = services.iter().map(AsRef::as_ref).collect();
        let problems =
            self.config.invariants().iter().zip(&*self.compiled).filter_map(|(invariant, (_, plan))| {
                Some(place::problem(
                    self.config.source(),
                    &invariant.rule,
                    &plan.check_services(&known).err()?,
                ))
            });
        let problems: Vec<Problem> = problems.collect();
        if problems.is_empty() { Ok(()) } else { Err(self.config.source().error(problems)) }
    }

    /// Sets how long one invariant may run before it is left unjudged; 10 seconds by default.
    #[must_use]
    pub fn with_time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    /// Finds the mistakes that show once the tables have been read. The more rows there are, the
    /// more it can find, so it is best called after a pass without faults.
    ///
    /// # Errors
    ///
    /// Tables that their stores rejected, misspelt columns, and comparisons of text with numbers.
    /// A broken invariant is no error, nor is a store that could not be reached.
    pub fn validate(&self, evidence: &Evidence) -> Result<(), ConfigError> {
        self.validate_loaded(&self.load(evidence))
    }

    pub(crate) fn validate_loaded(&self, loaded: &Loaded<'_>) -> Result<(), ConfigError> {
        let mut problems = Vec::new();
        let mut rejected = Vec::new();
        for table in self.config.tables() {
            let unreadable = loaded.catalog.get(&table.name).and_then(|schema| schema.unreadable.as_ref());
            if let Some(unreadable) = unreadable.filter(|unreadable| unreadable.misconfigured) {
                let span = match &table.source {
                    TableSource::Postgres { query, .. }
                    | TableSource::Mysql { query, .. }
                    | TableSource::Sqlite { query, .. } => &query.span,
                    _ => &table.name.span,
                };
                problems.push(Problem::new(span, unreadable.to_string()));
                rejected.extend([table.name.value.clone(), format!("{}_before", *table.name)]);
            }
        }
        for (index, invariant) in self.config.invariants().iter().enumerate() {
            if !rejected.iter().any(|table| self.compiled[index].1.tables.contains(table))
                && let Err(error) = loaded.judge(index)
                && error.cause == Cause::Query
            {
                problems.push(place::problem(self.config.source(), &invariant.rule, &error));
            }
        }
        if problems.is_empty() { Ok(()) } else { Err(self.config.source().error(problems)) }
    }

    /// Judges every invariant, in the configuration's order.
    pub fn check(&self, evidence: &Evidence) -> Vec<Checked> {
        self.load(evidence).check()
    }

    /// An oracle that does not count the subjects that are untrue in this evidence, for as long as they
    /// stay as they are. It is for an app that cannot be made fresh.
    #[must_use]
    pub(crate) fn excusing(&self, evidence: &Evidence) -> Self {
        let loaded = self.load(evidence);
        Self {
            excused: (0..self.compiled.len()).map(|index| loaded.offending(index)).collect(),
            ..self.clone()
        }
    }

    /// Loads the evidence once, to judge it many times.
    pub fn load<'a>(&'a self, evidence: &'a Evidence) -> Loaded<'a> {
        Loaded::new(self, evidence)
    }

    /// The tables that an invariant reads, by their names in SQL: `charges`, `charges_before`,
    /// `place_order`, `spans`. Empty if there is no such invariant.
    pub fn tables(&self, invariant: &str) -> BTreeSet<String> {
        self.position(invariant).map(|index| self.compiled[index].1.tables.clone()).unwrap_or_default()
    }

    /// The tables and columns that an invariant reads, as far as its text shows. What `*` stands
    /// for in a configured table, and which of two such tables a bare name belongs to, depends on
    /// the evidence: [`Loaded::reads`] is exact.
    pub fn reads(&self, invariant: &str) -> BTreeSet<(String, String)> {
        self.position(invariant).map(|index| self.compiled[index].1.reads.clone()).unwrap_or_default()
    }

    pub(super) fn position(&self, invariant: &str) -> Option<usize> {
        self.config.invariants().iter().position(|known| *known.name == invariant)
    }
}
