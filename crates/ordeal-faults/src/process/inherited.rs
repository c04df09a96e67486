//! Which of Ordeal's environment variables a process does not inherit.

use std::net::{IpAddr, SocketAddr};

use ordeal_secrets::Secrets;

/// Endings of names whose value says where something is, in whatever form: `PGHOST`, `KAFKA_BROKERS`.
const PLACES: [&str; 19] = [
    "ADDR",
    "ADDRESS",
    "ADDRESSE",
    "BROKER",
    "CONNECTIONSTRING",
    "CONNSTR",
    "DSN",
    "ENDPOINT",
    "HOST",
    "HOSTNAME",
    "KUBECONFIG",
    "NODE",
    "PGSERVICE",
    "PROXY",
    "SERVER",
    "SOCK",
    "SOCKET",
    "URI",
    "URL",
];
/// They lead to a credential that is kept elsewhere.
const CREDENTIAL_FILES: [&str; 3] = ["AWS_PROFILE", "PGPASSFILE", "PGSERVICEFILE"];

/// The names of the variables that hold an address or a credential.
pub(super) fn withheld() -> Vec<String> {
    let all = std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
    let mut names: Vec<String> = all
        .filter(|(name, value)| is_withheld(name, &value.to_string_lossy()))
        .map(|(name, _)| name)
        .collect();
    names.sort();
    names
}

fn is_withheld(name: &str, value: &str) -> bool {
    let is_switch = ["", "0", "1", "true", "false", "yes", "no"].contains(&&*value.to_ascii_lowercase());
    !is_switch && (holds_credential(name, value) || names_a_place(name, value) || holds_address(value))
}

fn holds_credential(name: &str, value: &str) -> bool {
    let mut secrets = Secrets::default();
    secrets.add_variable(name, value);
    // The value of `API_TOKEN_FILE` is no secret, and still hands one over.
    secrets.add_variable(name.trim_end_matches("_FILE").trim_end_matches("_PATH"), "some value");
    !secrets.longest_first().is_empty() || CREDENTIAL_FILES.contains(&name)
}

fn names_a_place(name: &str, value: &str) -> bool {
    let plain = name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphabetic(), "");
    let is_place = PLACES
        .iter()
        .any(|place| plain.strip_suffix('S').unwrap_or(&plain).ends_with(place) || plain.ends_with(place));
    // `HOSTNAME` is this machine's, `NODES=3` a number, and `npm_node` a program.
    is_place
        && name != "HOSTNAME"
        && value.parse::<u32>().is_err()
        && !(plain.ends_with("NODE") && value.starts_with('/'))
}

fn holds_address(value: &str) -> bool {
    // `redis:7` is an image, and `12:30` a time.
    let is_host_and_port = |word: &str| {
        word.split_once(':').is_some_and(|(host, port)| {
            host.contains(|c: char| c.is_ascii_alphabetic())
                && host.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
                && port
                    .split('/')
                    .next()
                    .and_then(|port| port.parse::<u16>().ok())
                    .is_some_and(|port| port >= 80)
        })
    };
    let is_address = |word: &str| {
        word.parse::<IpAddr>().is_ok()
            || word.parse::<SocketAddr>().is_ok()
            || word.ends_with(".sock")
            || is_host_and_port(word)
    };
    let lower = value.to_ascii_lowercase();
    ["://", "host=", "server=", "data source="].iter().any(|mark| lower.contains(mark))
        || value.split([',', ';', '=', '@', '(', ')', ' ', '"', '\'']).any(is_address)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_kept(variable: &str) -> bool {
        let (name, value) = variable.split_once('=').unwrap();
        !is_withheld(name, value)
    }

    #[test]
    fn addresses_and_credentials_are_withheld() {
        for variable in [
            "DATABASE_URL=sqlite:real.db",
            "ANY=postgres://db/app",
            "ANY=cache.example:6379",
            "ANY=a:9092,b:9092",
            "ANY=192.0.2.1",
            "ANY=[::1]:80",
            "ANY=host=db dbname=app",
            "ANY=/run/db.sock",
            "JAVA_TOOL_OPTIONS=-Ddb=db.example:5432",
            "PGHOST=db",
            "KAFKA_BROKERS=kafka",
            "MAIL_ADDRESS=relay",
            "https_proxy=proxy",
            "STRIPE_API_KEY=abc",
            "PGPASSWORD=postgres",
            "API_TOKEN_FILE=/home/me/token",
            "AWS_PROFILE=production",
        ] {
            assert!(!is_kept(variable), "{variable}");
        }
    }

    #[test]
    fn the_others_are_inherited() {
        for variable in [
            "PATH=/usr/bin:/bin",
            "PWD=/home/me",
            "HOSTNAME=laptop",
            "LANG=en_GB.UTF-8",
            "DISPLAY=:0",
            "NODE=/usr/bin/node",
            "NODE_ENV=test",
            "NODES=3",
            "IMAGE=redis:7",
            "RUST_LOG=app::db=debug",
            "DJANGO_SETTINGS_MODULE=shop.settings.test",
            "TOKENIZERS_PARALLELISM=false",
            "USE_PROXY=false",
        ] {
            assert!(is_kept(variable), "{variable}");
        }
    }
}
