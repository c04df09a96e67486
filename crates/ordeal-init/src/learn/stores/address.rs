//! The addresses at which a server may be read, by what the Compose file says.

use ordeal_core::template::Template;
use ordeal_faults::compose::ServiceDetails;
use toml::Value as Toml;
use url::Url;

use crate::services;

/// The key of a `[[table]]`, which is also the name of the protocol, and the usual port.
pub(super) const KINDS: [(&str, u16); 3] = [("mongodb", 27017), ("kafka", 9092), ("redis", 6379)];
const AS_PATH: (&str, &str) = ("/", "");

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Address {
    pub(super) kind: &'static str,
    /// A credential in it is only referred to.
    start: String,
    /// What comes before and after the database. `None` if no database can be put in.
    around: Option<(&'static str, &'static str)>,
}

impl Address {
    pub(super) fn of_database(&self, database: &str) -> String {
        let database = self.around.map(|(before, after)| format!("{before}{database}{after}"));
        self.start.clone() + &database.unwrap_or_default()
    }

    /// Whether it reaches all that its server holds.
    pub(super) fn is_whole(&self) -> bool {
        self.around.is_some() || self.kind == "kafka"
    }

    pub(super) fn section(&self, name: &str) -> String {
        format!("[[table]]\nname = '{name}'\n{} = {}\n", self.kind, Toml::from(self.of_database("")))
    }
}

/// The URLs of a server that variables hold, each with a reference to its variable.
pub(super) fn urls(kind: &str, host: &str, all: &[ServiceDetails]) -> Vec<(Url, String)> {
    let variables = all.iter().flat_map(|it| it.environment.iter().map(move |variable| (&it.name, variable)));
    let urls = variables.filter_map(|(service, (name, value))| {
        Some((Url::parse(value).ok()?, format!("${{{service}.{name}}}")))
    });
    urls.filter(|(url, _)| url.scheme().starts_with(kind) && url.host_str() == Some(host)).collect()
}

/// The likeliest comes first.
pub(super) fn candidates(
    (kind, usual_port): (&'static str, u16),
    server: &ServiceDetails,
    all: &[ServiceDetails],
) -> Vec<Address> {
    let name = &server.name;
    let login = |user: &str, password: &str| {
        let is_set =
            |it: &str| [it, &format!("{it}_FILE")].iter().any(|it| server.environment.contains_key(*it));
        let user = if is_set(user) { format!("${{{name}.{user}}}") } else { "root".to_owned() };
        is_set(password).then(|| format!("{user}:${{{name}.{password}}}@"))
    };
    let root = login("MONGO_INITDB_ROOT_USERNAME", "MONGO_INITDB_ROOT_PASSWORD")
        .or_else(|| login("MONGODB_ROOT_USER", "MONGODB_ROOT_PASSWORD"));
    let at_port = |port: u16| {
        let host = if port == usual_port { name.clone() } else { format!("{name}:{port}") };
        match (kind, &root) {
            ("kafka", _) => (format!("{name}:{port}"), None),
            ("mongodb", Some(root)) => (format!("mongodb://{root}{host}"), Some(("/", "?authSource=admin"))),
            _ => (format!("{kind}://{host}"), Some(AS_PATH)),
        }
    };
    let mut found: Vec<_> = ports(server, all).into_iter().chain([usual_port]).map(at_port).collect();
    // A password that no service's variable holds would have to be set by the user.
    let own = services::store(server, all).filter(|it| it.kind == kind && !it.address.contains("${REDIS_"));
    found.extend(own.map(|store| (store.address, Some(AS_PATH))));
    for (url, reference) in urls(kind, name, all) {
        let around = match (kind, url.query()) {
            (_, None) if url.path().is_empty() => Some(AS_PATH),
            // This parameter overrides the path.
            ("redis", None) => Some(("?db=", "")),
            ("redis", Some(_)) => Some(("&db=", "")),
            _ => None,
        };
        found.push((reference, around));
    }
    // Not every name of a variable can be referred to.
    found.retain(|(start, _)| Template::parse(start).is_ok());
    let mut addresses = Vec::new();
    for address in found.into_iter().map(|(start, around)| Address { kind, start, around }) {
        addresses.extend((!addresses.contains(&address)).then_some(address));
    }
    addresses
}

/// Those that stand after its name somewhere, first in the other services.
fn ports(server: &ServiceDetails, all: &[ServiceDetails]) -> Vec<u16> {
    let services = all.iter().filter(|it| it.name != server.name).chain([server]);
    let texts = services.flat_map(|it| it.environment.values().chain(&it.command));
    let words = texts.flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && !"-_.:".contains(c)));
    words.filter_map(|word| word.strip_prefix(&server.name)?.strip_prefix(':')?.parse().ok()).collect()
}
