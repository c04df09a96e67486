//! A configuration, checked against the application's services and the environment.

mod checks;
mod definition;

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use checks::{foreign_hosts, known_url, unknown_services, unset_variable};
use ordeal_core::Config;
use ordeal_core::config::{ConfigError, Operation, Problem};
use ordeal_faults::Service;
use ordeal_oracle::Oracle;
use ordeal_oracle::collect::{Collector, Collectors};
use ordeal_oracle::judge::Rules;
use ordeal_oracle::values::Environment;
use ordeal_trace::Redactor;

use crate::driver::{Destination, Hosts, Http};
use crate::secrets;

/// How many unset variables are reported, since each is searched for in the file.
const MOST_UNSET: usize = 100;

/// All that is needed to exercise one application, checked as far as it can be without starting it.
pub struct Workload {
    pub(crate) rules: Arc<Rules>,
    pub(crate) http: Http,
    pub(crate) collectors: Collectors,
    pub(crate) redactor: Redactor,
    /// Where tests run.
    pub(crate) directory: PathBuf,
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
        let names = checks::variables(&config);
        let environment: Environment =
            names.iter().filter_map(|name| Some(((*name).to_owned(), variable(name)?))).collect();
        let redactor = secrets::redactor(&config, &services, &environment);
        let hosts = Hosts::new(&config, services);

        let unset = names.iter().filter(|name| !environment.contains_key(**name));
        let mut problems: Vec<Problem> =
            unset.take(MOST_UNSET).map(|name| unset_variable(&config, name)).collect();
        problems.extend(unknown_services(&config, &hosts));
        problems.extend(foreign_hosts(&config, &hosts, &environment));
        let oracle = Oracle::new(&config);
        problems.extend(oracle.as_ref().err().into_iter().flat_map(|error| error.problems().to_vec()));
        let services: Vec<&str> = hosts.service_names().collect();
        let unknown = oracle.as_ref().ok().and_then(|oracle| oracle.check_services(&services).err());
        problems.extend(unknown.into_iter().flat_map(|error| error.problems().to_vec()));
        if !problems.is_empty() {
            return Err(config.source().error(problems));
        }
        Ok(Self {
            http: Http::new(hosts, config.app().tls_verify),
            collectors: Collectors::new(&config),
            redactor,
            directory: ".".into(),
            rules: Arc::new(Rules { oracle: oracle?, config, environment }),
        })
    }

    /// The configuration.
    pub fn config(&self) -> &Config {
        &self.rules.config
    }

    /// What is valid in the configuration, and likely a slip.
    pub fn warnings(&self) -> Vec<String> {
        let unused =
            self.config().unused_operations().into_iter().filter(|_| self.config().explore().steps.is_none());
        unused
            .map(|it| format!("the operation {} is in no [[scenario]], so it is never sent", *it.name))
            .collect()
    }

    /// Trusts the certificates in the file that `tls_ca` names.
    ///
    /// # Errors
    ///
    /// `pem` holds no certificate.
    pub fn trust(&mut self, pem: &[u8]) -> Result<(), ConfigError> {
        self.http.trust(pem).map_err(|problem| {
            let span = self.config().app().tls_ca.as_ref().map_or(0..0, |file| file.span.clone());
            let problem = Problem::new(&span, format!("this file cannot be trusted: {problem}"));
            self.config().source().error(vec![problem])
        })
    }

    /// Keeps a value out of every trace and result, beside the secrets that the configuration reveals.
    pub(crate) fn keep_secret(&mut self, secret: &str) {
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

    /// The ports of the app that operations are known to use.
    pub(crate) fn ports(&self) -> BTreeSet<Destination> {
        self.destinations().collect()
    }

    /// The same in the order of the operations.
    pub(crate) fn destinations(&self) -> impl Iterator<Item = Destination> {
        self.config().operations().iter().filter_map(|operation| self.destination_of(operation))
    }

    pub(crate) fn destination_of(&self, operation: &Operation) -> Option<Destination> {
        let url = known_url(operation.action.url()?, &self.rules.environment)?;
        self.http.hosts.of_url(&url).ok().filter(|to| to.service.is_some())
    }
}

/// Leaves out the environment, which holds secrets.
impl fmt::Debug for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workload").field("config", &self.config().source().name).finish_non_exhaustive()
    }
}
