//! The mistakes that show only beside the app's services and the environment.

use std::collections::BTreeSet;

use ordeal_core::Config;
use ordeal_core::config::{Located, Problem, TableSource, TableSpec};
use ordeal_core::template::{Bindings, Template};
use ordeal_oracle::values::{Environment, Values};
use url::Url;

use crate::driver::Hosts;

/// The environment variables that it reads, without those that Ordeal sets for a `[[fault]]` or for tests.
pub(super) fn variables(config: &Config) -> BTreeSet<&str> {
    let (suites, others): (Vec<_>, Vec<_>) = config.operations().iter().partition(|it| it.action.is_tests());
    let operations = others.into_iter().flat_map(|operation| operation.templates());
    let tables = config.tables().iter().flat_map(|table| table.templates());
    let values = config.values().values().flat_map(|value| value.templates());
    let tables = tables.chain(config.stubs().iter().flat_map(|stub| stub.templates()));
    let templates =
        operations.chain(tables).chain(values).chain(config.app().ready.iter().map(|url| &url.value));
    let of_faults = config.command_faults().iter().flat_map(|fault| fault.templates());
    let of_faults = of_faults.chain(suites.into_iter().flat_map(|suite| suite.templates()));
    let of_faults = of_faults.flat_map(Template::environment).filter(|name| !name.starts_with("ORDEAL_"));
    templates.flat_map(Template::environment).chain(of_faults).collect()
}

pub(super) fn unset_variable(config: &Config, name: &str) -> Problem {
    let placeholder = format!("${{{name}}}");
    let span = config.source().text.find(&placeholder).map_or(0..0, |start| start..start + placeholder.len());
    match name.rsplit_once('.') {
        Some((service, name)) => {
            Problem::new(&span, format!("the app gives no service `{service}` a variable {name}"))
                .help("only what the app's own files set is known, and not what an image sets")
        }
        None => Problem::new(&span, format!("the environment variable {name} is not set"))
            .help("export it before running Ordeal, or write `$${` for a literal `${`"),
    }
}

pub(super) fn unknown_services(config: &Config, hosts: &Hosts) -> Vec<Problem> {
    // The service of a test suite is among the spared.
    let commands = config.operations().iter().filter(|operation| !operation.action.is_tests());
    let of_operations = commands.filter_map(|operation| operation.action.service());
    let of_tables = config.tables().iter().filter_map(|table| match &table.source {
        TableSource::Command { service, .. } | TableSource::Sqlite { service, .. } => Some(service),
        _ => None,
    });
    let named = of_operations.chain(of_tables).chain(&config.faults().spare);
    let named = named.chain(config.command_faults().iter().flat_map(|fault| &fault.service));
    let unknown = named.filter(|name| hosts.service_names().all(|service| service != name.value));
    let problem = |name: &Located<String>| {
        Problem::new(&name.span, format!("the app has no service `{}`", name.value))
            .suggest(name, hosts.service_names())
    };
    let is_own = |host: &str| {
        hosts
            .services
            .iter()
            .any(|it| it.name.eq_ignore_ascii_case(host) || it.aliases.iter().any(|it| it == host))
    };
    let shadowed = config.stubs().iter().filter(|stub| is_own(&stub.host.host)).map(|stub| {
        Problem::new(&stub.host.span, format!("`{}` is one of the app's own services", stub.host.host))
            .help("a stub stands in only for a host outside the app")
    });
    unknown.map(problem).chain(shadowed).collect()
}

pub(super) fn foreign_hosts(config: &Config, hosts: &Hosts, environment: &Environment) -> Vec<Problem> {
    let stores = config.tables().iter().filter_map(TableSpec::server);
    let problem = |template: &Located<Template>| {
        let url = known_url(template, environment).filter(Url::has_host)?;
        let usual_port = match url.scheme() {
            "postgres" | "postgresql" => 5432,
            "mysql" | "mariadb" => 3306,
            "mongodb" => 27017,
            "kafka" => 9092,
            _ => 6379,
        };
        let port = url.port_or_known_default().unwrap_or(usual_port);
        let refusal = hosts.destination(url.host_str()?, port).err()?;
        Some(Problem::new(&template.span, refusal.problem).help(refusal.help))
    };
    config.http_urls().chain(stores).filter_map(problem).collect()
}

/// The URL with stand-ins for its variables, if its host and port do not depend on them.
pub(super) fn known_url(template: &Template, environment: &Environment) -> Option<Url> {
    let with = |stand_in: u16| {
        let bindings: Bindings =
            template.variables().map(|name| (name.to_owned(), stand_in.into())).collect();
        let random = ordeal_core::generator::Random::new(stand_in.into(), "");
        Url::parse(&template.render_url(&mut Values::new(&bindings, environment, random)).ok()?).ok()
    };
    let (first, second) = (with(1)?, with(2)?);
    (first.host() == second.host() && first.port() == second.port()).then_some(first)
}
