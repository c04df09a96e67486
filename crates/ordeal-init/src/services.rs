//! What each service of a Compose project is.

use std::collections::BTreeMap;

use ordeal_faults::compose::ServiceDetails;
use url::Url;

const POSTGRES: [&str; 4] = ["postgres", "postgis", "timescaledb", "pgvector"];
const MYSQL: [&str; 3] = ["mysql", "mariadb", "percona"];
const REDIS: [&str; 4] = ["redis", "valkey", "keydb", "dragonfly"];
const OTHER_SERVERS: [&str; 13] = [
    "rabbitmq",
    "kafka",
    "redpanda",
    "zookeeper",
    "nats",
    "mongo",
    "memcached",
    "elasticsearch",
    "opensearch",
    "minio",
    "etcd",
    "clickhouse",
    "cassandra",
];
const TOOLS: [&str; 13] = [
    "mailhog",
    "mailpit",
    "adminer",
    "pgadmin",
    "phpmyadmin",
    "commander",
    "redisinsight",
    "exporter",
    "prometheus",
    "grafana",
    "jaeger",
    "zipkin",
    "opentelemetry",
];
const USUAL_PORT: u16 = 8000;
/// Those of mail, SSH, TLS, databases, their poolers, and brokers.
const OTHER_PORTS: [u16; 24] = [
    22, 25, 53, 143, 443, 465, 587, 993, 1025, 1433, 1521, 2181, 3306, 4222, 5432, 5433, 5672, 6379, 6432,
    8443, 9042, 9092, 11211, 27017,
];

pub(crate) fn may_be_http(port: u16) -> bool {
    !OTHER_PORTS.contains(&port)
}

/// A service that may answer HTTP.
#[derive(Clone, Debug)]
pub(crate) struct Web {
    pub(crate) name: String,
    pub(crate) port: u16,
    pub(crate) port_is_guessed: bool,
    /// A probe got an answer from it.
    pub(crate) answers: bool,
    /// A path that answers 2xx once it works.
    pub(crate) health: Option<String>,
    pub(crate) published: BTreeMap<u16, u16>,
    /// Where it may keep files.
    pub(crate) folders: Vec<String>,
}

impl Web {
    pub(crate) fn origin(&self) -> String {
        format!("http://{}:{}", self.name, self.port)
    }
}

/// A database.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Store {
    pub(crate) service: String,
    /// The key of a `[[table]]`: `postgres`, `redis`, `sqlite` and so on.
    pub(crate) kind: &'static str,
    /// Its value, in which a credential is only referred to.
    pub(crate) address: String,
}

/// Whether a word of the image's name is one of these, with or without a version or the like after it.
fn is_among(service: &ServiceDetails, names: &[&str]) -> bool {
    let image = service.image.as_deref().unwrap_or_default().rsplit('/').next().unwrap_or_default();
    let mut words = image.split([':', '@']).next().unwrap_or_default().split(['-', '_']);
    words.any(|word| {
        names
            .iter()
            .any(|name| word.strip_prefix(name).is_some_and(|rest| ["", "ql", "db", "4"].contains(&rest)))
    })
}

/// Whether it is a database that Ordeal cannot read.
pub(crate) fn is_foreign_store(service: &ServiceDetails) -> bool {
    is_among(
        service,
        &["cassandra", "scylla", "clickhouse", "cockroach", "couchdb", "dynamodb", "mssql", "neo4j"],
    )
}

pub(crate) fn is_tool(service: &ServiceDetails) -> bool {
    is_among(service, &TOOLS)
        || service.image.as_deref().is_some_and(|image| image.contains("jaegertracing/"))
}

pub(crate) fn store(service: &ServiceDetails, all: &[ServiceDetails]) -> Option<Store> {
    let name = &service.name;
    let is_set = |variable: &&&str| {
        [(**variable).to_owned(), format!("{variable}_FILE")]
            .iter()
            .any(|it| service.environment.contains_key(it))
    };
    let first =
        |variables: &[&str]| variables.iter().find(is_set).map(|variable| format!("${{{name}.{variable}}}"));
    let login = |user: &str, password: Option<String>| {
        password.map_or(format!("{user}@"), |it| format!("{user}:{it}@"))
    };
    let keeps = |folder: &str| service.writable.iter().any(|it| it.starts_with(folder));
    // A database's image also has its clients.
    let mut words = service.command.iter().flat_map(|word| word.split_whitespace());
    let is_client =
        words.any(|word| ["psql", "pg_dump", "pg_restore", "mysql", "mariadb", "redis-cli"].contains(&word));
    let (kind, address) = if is_tool(service) || is_client && service.writable.is_empty() {
        return None;
    } else if is_among(service, &POSTGRES) || keeps("/var/lib/postgresql") {
        let user = first(&["POSTGRES_USER", "POSTGRESQL_USERNAME"]).unwrap_or_else(|| "postgres".to_owned());
        let database = first(&["POSTGRES_DB", "POSTGRESQL_DATABASE"]).unwrap_or_else(|| user.clone());
        (
            "postgres",
            format!(
                "postgres://{}{name}{}/{database}",
                login(&user, first(&["POSTGRES_PASSWORD", "POSTGRESQL_PASSWORD"])),
                service
                    .environment
                    .get("PGPORT")
                    .and_then(|it| it.parse::<u16>().ok())
                    .map(|it| format!(":{it}"))
                    .unwrap_or_default()
            ),
        )
    } else if is_among(service, &MYSQL) || keeps("/var/lib/mysql") {
        let login = match first(&["MARIADB_USER", "MYSQL_USER"]) {
            Some(user) => login(&user, first(&["MARIADB_PASSWORD", "MYSQL_PASSWORD"])),
            None => login("root", first(&["MARIADB_ROOT_PASSWORD", "MYSQL_ROOT_PASSWORD"])),
        };
        (
            "mysql",
            format!(
                "mysql://{login}{name}/{}",
                first(&["MARIADB_DATABASE", "MYSQL_DATABASE"]).unwrap_or_default()
            ),
        )
    } else if is_among(service, &REDIS) || service.ports == [6379] {
        // The official image reads no variable, though a command may.
        let reads_variable = service.image.as_deref().is_some_and(|it| it.contains("bitnami"))
            || service.command.iter().any(|word| word.contains('$'));
        let variable = first(&["REDIS_PASSWORD", "VALKEY_PASSWORD"]).filter(|_| reads_variable);
        let password = variable.or_else(|| required_password(service, all));
        ("redis", format!("redis://{}{name}", password.map(|it| login("", Some(it))).unwrap_or_default()))
    } else {
        return None;
    };
    Some(Store { service: name.clone(), kind, address })
}

/// A reference to what follows `--requirepass`: a variable that holds it, or else one for the user to set.
fn required_password(service: &ServiceDetails, all: &[ServiceDetails]) -> Option<String> {
    let arguments = service.command.iter().chain(service.environment.get("REDIS_ARGS"));
    let mut words = arguments.flat_map(|word| word.split_whitespace());
    let password = words.find(|word| *word == "--requirepass").and_then(|_| words.next())?;
    let mut variables =
        all.iter().flat_map(|other| other.environment.iter().map(move |variable| (other, variable)));
    let holder = variables
        .find(|(_, (_, value))| *value == password)
        .map(|(other, (name, _))| format!("{}.{name}", other.name));
    Some(format!("${{{}}}", holder.unwrap_or_else(|| "REDIS_PASSWORD".to_owned())))
}

fn urls<'a>(texts: impl Iterator<Item = &'a String>) -> Vec<Url> {
    let words = texts.flat_map(|text| text.split(|c: char| c.is_whitespace() || "'\"()=,;|".contains(c)));
    let parse = |word: &str| match word.starts_with("localhost") || word.starts_with("127.0.0.1") {
        true => Url::parse(&format!("http://{word}")).ok(),
        false => Url::parse(word).ok(),
    };
    words.filter_map(parse).filter(|url| url.scheme() == "http").collect()
}

/// Those that publish a port come first, and then those that no other service calls.
pub(crate) fn webs(all: &[ServiceDetails]) -> Vec<Web> {
    let mentioned = urls(all.iter().flat_map(|service| service.environment.values().chain(&service.command)));
    let called_at = |name: &str| {
        mentioned.iter().find(|url| url.host_str() == Some(name)).and_then(Url::port_or_known_default)
    };
    let health = |service: &ServiceDetails| {
        let is_local = |url: &Url| {
            ["localhost", "127.0.0.1", "0.0.0.0", &service.name].contains(&url.host_str().unwrap_or_default())
        };
        let uses_http = service
            .health_check
            .iter()
            .any(|word| ["curl", "wget", "http"].iter().any(|it| word.contains(it)));
        // A bare `localhost` may be the value of an option.
        let local = urls(service.health_check.iter()).into_iter().filter(is_local);
        local.min_by_key(|url| url.port().is_none() && url.path() == "/").filter(|_| uses_http)
    };
    let port = |service: &ServiceDetails| {
        let given = service.environment.get("PORT").and_then(|port| port.parse().ok());
        let listed = service.published.values().chain(&service.ports).copied().find(|it| may_be_http(*it));
        called_at(&service.name)
            .or(health(service).and_then(|url| url.port_or_known_default()))
            .or(listed)
            .or(given)
    };
    let is_own = |service: &&ServiceDetails| {
        let is_other =
            !service.ports.is_empty() && !service.ports.iter().any(|it| may_be_http(*it) || *it == 443);
        let is_server =
            [&OTHER_SERVERS[..], &POSTGRES, &MYSQL, &REDIS].iter().any(|it| is_among(service, it));
        !is_tool(service) && !is_server && !is_other && store(service, all).is_none()
    };
    let web = |service: &ServiceDetails| {
        let sibling = || {
            all.iter().filter(|other| other.image.is_some() && other.image == service.image).find_map(port)
        };
        let own = port(service);
        Web {
            name: service.name.clone(),
            port: own.or_else(sibling).unwrap_or(USUAL_PORT),
            port_is_guessed: own.is_none(),
            answers: false,
            health: health(service)
                .filter(|url| url.port_or_known_default() == own)
                .map(|url| url.path().to_owned()),
            published: service.published.clone(),
            folders: service.writable.clone(),
        }
    };
    let mut webs: Vec<Web> = all.iter().filter(is_own).map(web).collect();
    if webs.is_empty() {
        webs.extend(all.first().map(web));
    }
    let is_backstage = |name: &str| {
        ["worker", "migrat", "consumer", "cron", "test", "e2e", "playwright", "cypress", "selenium"]
            .iter()
            .any(|word| name.contains(word))
    };
    webs.sort_by_key(|web| {
        (
            is_backstage(&web.name),
            web.published.is_empty(),
            called_at(&web.name).is_some(),
            web.port_is_guessed,
        )
    });
    webs
}
