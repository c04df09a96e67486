//! Which hosts a request may go to.

use ordeal_core::Config;
use ordeal_core::config::closest;
use ordeal_faults::Service;
use url::Url;

/// The app's own host names, and those outside it that the configuration allows.
#[derive(Clone, Debug)]
pub(crate) struct Hosts {
    pub(crate) services: Vec<Service>,
    allowed: Vec<String>,
}

/// Where a URL leads.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Destination {
    pub(crate) host: String,
    pub(crate) port: u16,
    /// `None` for an allowed host outside the app.
    pub(crate) service: Option<String>,
}

/// A URL that may not be requested.
#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub(crate) problem: String,
    pub(crate) help: String,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}; {}", self.problem, self.help)
    }
}

impl Hosts {
    pub(crate) fn new(config: &Config, services: Vec<Service>) -> Self {
        Self { services, allowed: config.app().allow_hosts.clone() }
    }

    /// One host and no app.
    pub(crate) fn only(host: &str) -> Self {
        Self { services: Vec::new(), allowed: vec![host.to_ascii_lowercase()] }
    }

    pub(crate) fn service_names(&self) -> impl Iterator<Item = &str> {
        self.services.iter().map(|service| service.name.as_str())
    }

    pub(crate) fn of_url(&self, url: &Url) -> Result<Destination, Refusal> {
        self.destination(url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default())
    }

    pub(crate) fn destination(&self, host: &str, port: u16) -> Result<Destination, Refusal> {
        let answers = |service: &&Service| {
            service.aliases.iter().chain([&service.name]).any(|name| name.eq_ignore_ascii_case(host))
        };
        let service = self.services.iter().find(answers).map(|service| service.name.clone());
        let (lower, with_port) = (host.to_ascii_lowercase(), format!("{}:{port}", host.to_ascii_lowercase()));
        if service.is_some() || self.allowed.contains(&lower) || self.allowed.contains(&with_port) {
            return Ok(Destination { host: host.to_owned(), port, service });
        }
        let services = self.service_names().collect::<Vec<_>>().join(", ");
        let help = match closest(host, self.service_names()) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None if ["localhost", "127.0.0.1", "[::1]", "0.0.0.0"].contains(&host) => format!(
                "Ordeal runs a private copy that publishes no port, so use a service's name and its own port ({services})"
            ),
            None => format!("name a service ({services}), or add \"{host}\" to `allow_hosts` under [app]"),
        };
        Err(Refusal { problem: format!("`{host}` is not a service of the app"), help })
    }
}
