//! A configuration, checked against the application's services and the environment.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use ordeal_core::config::{Action, ConfigError, Located, Problem, TableSource};
use ordeal_core::{Bindings, Config, RECOVERS, Template};
use ordeal_faults::Service;
use ordeal_oracle::Oracle;
use ordeal_oracle::collect::{Collector, Collectors};
use ordeal_trace::Redactor;
use serde_json::json;
use sha2::{Digest, Sha256};
use url::Url;

use crate::client::{Destination, Hosts, Http};
use crate::judge::Rules;
use crate::secrets;
use crate::values::{Environment, Values};

/// All that is needed to exercise one application, checked as far as it can be without starting it.
pub struct Workload {
    pub(crate) rules: Arc<Rules>,
    pub(crate) http: Http,
    pub(crate) collectors: Collectors,
    pub(crate) redactor: Redactor,
}

impl Workload {
    /// Checks a configuration. `variable` looks up the environment variables that it names.
    ///
    /// # Errors
    ///
    /// Unset variables, unknown services, hosts outside the app and faulty invariants, each at its place.
    pub fn new(
        config: Config,
        services: Vec<Service>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, ConfigError> {
        let in_templates = templates(&config).flat_map(Template::environment);
        let names: BTreeSet<&str> = in_templates.chain(variables_of_faults(&config)).collect();
        let environment: Environment =
            names.iter().filter_map(|name| Some(((*name).to_owned(), variable(name)?))).collect();
        let redactor = secrets::redactor(&config, &services, &environment);
        let hosts = Hosts::new(&config, services);

        let unset = names.iter().filter(|name| !environment.contains_key(**name));
        let mut problems: Vec<Problem> = unset.map(|name| unset_variable(&config, name)).collect();
        problems.extend(unknown_services(&config, &hosts));
        problems.extend(foreign_hosts(&config, &hosts, &environment));
        let oracle = Oracle::new(&config);
        problems.extend(oracle.as_ref().err().into_iter().flat_map(|error| error.problems().to_vec()));
        if !problems.is_empty() {
            return Err(config.source.error(problems));
        }
        Ok(Self {
            http: Http::new(hosts, config.app.tls_verify),
            collectors: Collectors::new(&config),
            redactor,
            rules: Arc::new(Rules { oracle: oracle?, config, environment }),
        })
    }

    /// The configuration.
    pub fn config(&self) -> &Config {
        &self.rules.config
    }

    /// Trusts the certificates in the file that `tls_ca` names.
    ///
    /// # Errors
    ///
    /// `pem` holds no certificate.
    pub fn trust(&mut self, pem: &[u8]) -> Result<(), ConfigError> {
        self.http.trust(pem).map_err(|problem| {
            let span = self.config().app.tls_ca.as_ref().map_or(0..0, |file| file.span.clone());
            let problem = Problem::new(&span, format!("this file cannot be trusted: {problem}"));
            self.config().source.error(vec![problem])
        })
    }

    /// Keeps a value out of every trace and result, beside the secrets that the configuration reveals.
    pub fn keep_secret(&mut self, secret: &str) {
        self.redactor.add(secret);
    }

    /// The text without the secrets that are known so far.
    pub fn mask(&self, text: &str) -> String {
        self.redactor.mask(text)
    }

    /// Makes `collector` read the tables that say `collector = "name"`.
    pub fn register_collector(&mut self, name: impl Into<String>, collector: Arc<dyn Collector>) {
        self.collectors.register(name, collector);
    }

    /// A digest of what a property means, or `None` if there is no such property. It does not change
    /// with layout, comments, addresses or credentials.
    pub fn definition(&self, property: &str) -> Option<String> {
        let Rules { config, oracle, .. } = &*self.rules;
        let meaning = if property == RECOVERS {
            let checks = config.operations.iter().map(|it| (&it.name, &it.checks, it.within));
            json!([config.app.recover_within, checks.collect::<Vec<_>>()])
        } else if let Some(invariant) = config.invariant(property) {
            let read = oracle.tables(property);
            let is_read = |name: &str| read.contains(name) || read.contains(&format!("{name}_before"));
            let tables: Vec<_> = config.tables.iter().filter(|table| is_read(&table.name)).collect();
            json!([invariant.rule, invariant.within, tables])
        } else {
            config.operations.iter().find_map(|operation| {
                let index = operation.properties().iter().position(|name| name == property)?;
                Some(json!([operation.checks[index], operation.within]))
            })?
        };
        Some(hex::encode(&Sha256::digest(without_layout(meaning).to_string())[..8]))
    }

    /// The ports of the app that operations are known to use.
    pub(crate) fn ports(&self) -> BTreeSet<Destination> {
        let urls = self.config().operations.iter().filter_map(|operation| match &operation.action {
            Action::Http { url, .. } => known_url(url, &self.rules.environment),
            Action::Command { .. } => None,
        });
        urls.filter_map(|url| self.http.hosts.of_url(&url).ok()).filter(|to| to.service.is_some()).collect()
    }
}

/// Leaves out the environment, which holds secrets.
impl fmt::Debug for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workload").field("config", &self.config().source.name).finish_non_exhaustive()
    }
}

fn without_layout(meaning: serde_json::Value) -> serde_json::Value {
    use serde_json::Value as Json;
    match meaning {
        Json::String(text) => text.split_whitespace().collect::<Vec<_>>().join(" ").into(),
        Json::Array(items) => items.into_iter().map(without_layout).collect(),
        Json::Object(fields) => fields.into_iter().map(|(name, it)| (name, without_layout(it))).collect(),
        other => other,
    }
}

fn templates(config: &Config) -> impl Iterator<Item = &Template> {
    let operations = config.operations.iter().flat_map(|operation| operation.templates());
    let tables = config.tables.iter().flat_map(|table| table.templates());
    let values = config.values.values().flat_map(|value| value.templates());
    operations.chain(tables).chain(values).chain(config.app.ready.iter().map(|url| &url.value))
}

/// Without those that Ordeal sets itself.
fn variables_of_faults(config: &Config) -> impl Iterator<Item = &str> {
    let faults = config.command_faults.iter();
    let words = faults.flat_map(|it| it.inject.iter().chain(&it.heal).chain(it.proof.iter().flatten()));
    words.flat_map(Template::environment).filter(|name| !name.starts_with("ORDEAL_"))
}

fn unset_variable(config: &Config, name: &str) -> Problem {
    let placeholder = format!("${{{name}}}");
    let span = config.source.text.find(&placeholder).map_or(0..0, |start| start..start + placeholder.len());
    match name.rsplit_once('.') {
        Some((service, name)) => {
            Problem::new(&span, format!("the app gives no service `{service}` a variable {name}"))
                .help("only what the app's own files set is known, and not what an image sets")
        }
        None => Problem::new(&span, format!("the environment variable {name} is not set"))
            .help("export it before running Ordeal, or write `$${` for a literal `${`"),
    }
}

fn unknown_services(config: &Config, hosts: &Hosts) -> Vec<Problem> {
    let of_operations = config.operations.iter().filter_map(|operation| match &operation.action {
        Action::Command { service, .. } => Some(service),
        Action::Http { .. } => None,
    });
    let of_tables = config.tables.iter().filter_map(|table| match &table.source {
        TableSource::Command { service, .. } | TableSource::Sqlite { service, .. } => Some(service),
        _ => None,
    });
    let named = of_operations.chain(of_tables).chain(&config.faults.spare);
    let named = named.chain(config.command_faults.iter().flat_map(|fault| &fault.service));
    let unknown = named.filter(|name| hosts.service_names().all(|service| service != name.value));
    let problem = |name: &Located<String>| {
        Problem::new(&name.span, format!("the app has no service `{}`", name.value))
            .suggest(name, hosts.service_names())
    };
    unknown.map(problem).collect()
}

fn foreign_hosts(config: &Config, hosts: &Hosts, environment: &Environment) -> Vec<Problem> {
    let stores = config.tables.iter().filter_map(|table| match &table.source {
        TableSource::Postgres { url, .. }
        | TableSource::Mysql { url, .. }
        | TableSource::Redis { url, .. } => Some(url),
        _ => None,
    });
    let problem = |template: &Located<Template>| {
        let url = known_url(template, environment).filter(Url::has_host)?;
        let usual_port = match url.scheme() {
            "postgres" | "postgresql" => 5432,
            "mysql" | "mariadb" => 3306,
            _ => 6379,
        };
        let port = url.port_or_known_default().unwrap_or(usual_port);
        let refusal = hosts.destination(url.host_str()?, port).err()?;
        Some(Problem::new(&template.span, refusal.problem).help(refusal.help))
    };
    config.http_urls().chain(stores).filter_map(problem).collect()
}

/// The URL with stand-ins for its variables, if its host and port do not depend on them.
fn known_url(template: &Template, environment: &Environment) -> Option<Url> {
    let with = |stand_in: u16| {
        let bindings: Bindings =
            template.variables().map(|name| (name.to_owned(), stand_in.into())).collect();
        let random = ordeal_core::Random::new(stand_in.into(), "");
        Url::parse(&template.render_url(&mut Values::new(&bindings, environment, random)).ok()?).ok()
    };
    let (first, second) = (with(1)?, with(2)?);
    (first.host() == second.host() && first.port() == second.port()).then_some(first)
}
