//! `[outside]`: what a private copy may reach beyond its own services.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::ParseError;

/// `[outside]`: what the copy may reach beyond its own services. By default, nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct OutsideConfig {
    /// The hosts in `allow`.
    #[schemars(
        description = "What really gets the copy's calls: \"host\", \"host:port\", \"*.domain\", or the path \
                              of a socket or device. \"*\" opens every host."
    )]
    pub allow: Vec<Destination>,
    /// The paths in `allow`: sockets and devices of this machine.
    #[serde(skip)]
    pub mounts: Vec<String>,
    /// What stays blocked, and costs no verdict.
    pub ignore: Vec<Destination>,
    /// Services that keep privileges with which they could get round the seal.
    pub privileged: Vec<String>,
}

impl OutsideConfig {
    /// Whether `allow = ["*"]` does without the seal.
    pub fn is_open(&self) -> bool {
        self.allow.iter().any(|allowed| allowed.host == "*")
    }

    /// The `allow` line with these hosts or paths added.
    pub fn allowing(&self, more: impl IntoIterator<Item = String>) -> String {
        line("allow", self.allow.iter().map(ToString::to_string).chain(self.mounts.clone()).chain(more))
    }

    /// The `ignore` line with these hosts added.
    pub fn ignoring(&self, more: impl IntoIterator<Item = String>) -> String {
        line("ignore", self.ignore.iter().map(ToString::to_string).chain(more))
    }

    /// The `privileged` line with these services added.
    pub fn privileging(&self, more: impl IntoIterator<Item = String>) -> String {
        line("privileged", self.privileged.iter().cloned().chain(more))
    }
}

fn line(key: &str, items: impl Iterator<Item = String>) -> String {
    let items: indexmap::IndexSet<String> = items.map(|it| toml::Value::String(it).to_string()).collect();
    format!("{key} = [{}]", Vec::from_iter(items).join(", "))
}

/// A host, at one port or at all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Destination {
    /// A name in lower case, an address, or the path of a socket. A `*` in front stands for any labels.
    pub host: String,
    /// `None` for every port. Of a call, that it had none, as a look-up or a ping.
    pub port: Option<u16>,
}

impl Destination {
    /// Whether it names where a call went. A look-up has no port, and belongs to any.
    pub fn covers(&self, call: &Self) -> bool {
        let is_loopback = || call.host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
        let has_host = call.spellings().any(|host| match self.host.strip_prefix('*') {
            Some(ending) => host.ends_with(ending),
            None => self.host == host || self.host == "localhost" && is_loopback(),
        });
        has_host && self.port.zip(call.port).is_none_or(|(own, other)| own == other)
    }

    /// A pod's resolver makes `db.team.svc.cluster.local` of `db.team` and of `db.team.svc`.
    fn spellings(&self) -> impl Iterator<Item = &str> {
        let host = self.host.as_str();
        let short = host.split_once(".svc.").map(|(short, _)| short).filter(|short| short.contains('.'));
        let shorter =
            short.filter(|_| !self.is_path()).map(|short| [short, &host[..short.len() + ".svc".len()]]);
        shorter.into_iter().flatten().chain([host])
    }

    /// Whether it is a socket or a device.
    pub(crate) fn is_path(&self) -> bool {
        // A device of the Container Device Interface is named like `vendor.example/gpu=all`.
        ["/", "./", "../"].iter().any(|start| self.host.starts_with(start))
            || self.host.contains('/') && self.host.contains('=')
    }
}

impl FromStr for Destination {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let wrong = |fix: &str| Err(ParseError(format!("`{text}` is no `host` or `host:port`; {fix}")));
        let whole = Self { host: text.to_owned(), port: None };
        if text.contains("://") {
            return wrong("leave out the scheme and the path");
        } else if whole.is_path() || text == "*" {
            return Ok(whole);
        } else if let Ok(address) = text.trim_matches(['[', ']']).parse::<IpAddr>() {
            return Ok(Self { host: address.to_canonical().to_string(), port: None });
        } else if let Ok(at) = text.parse::<SocketAddr>() {
            return Ok(Self { host: at.ip().to_canonical().to_string(), port: Some(at.port()) });
        } else if text.contains('/') {
            return wrong("name one host, without a path or a range, or a socket as /path or ./path");
        }
        let (host, port) = text.split_once(':').map_or((text, None), |(host, port)| (host, Some(port)));
        let Ok(port) = port.map(str::parse).transpose() else {
            return wrong("a port is a number up to 65535");
        };
        let (wildcard, name) = host.strip_prefix("*.").map_or(("", host), |name| ("*.", name));
        let is_label = |label: &str| {
            !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        match url::Host::parse(name.trim_end_matches('.')) {
            Ok(url::Host::Domain(name)) if name.split('.').all(is_label) => {
                Ok(Self { host: format!("{wildcard}{name}"), port })
            }
            _ => wrong("write a name such as api.example.com or *.example.com, or an address"),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) if self.host.contains(':') => write!(f, "[{}]:{port}", self.host),
            Some(port) => write!(f, "{}:{port}", self.host),
            None => f.write_str(&self.host),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Destination {
        text.parse().unwrap()
    }

    #[test]
    fn a_destination_has_one_spelling() {
        for (written, meant) in [
            ("API.Example.com.:443", "api.example.com:443"),
            ("bücher.example", "xn--bcher-kva.example"),
            ("*.example.com", "*.example.com"),
            ("[0:0::1]:80", "[::1]:80"),
            ("[::1]", "::1"),
            ("/run/Some.sock", "/run/Some.sock"),
        ] {
            assert_eq!(at(written).to_string(), meant);
        }
    }

    #[test]
    fn what_names_no_single_host_is_refused() {
        for written in
            ["", "https://a.example", "a.example/v1", "10.0.0.0/8", "a:http", "a*", "*:443", "a b", "10.1"]
        {
            assert!(written.parse::<Destination>().is_err(), "{written}");
        }
    }

    #[test]
    fn a_destination_covers_its_own_host_and_port_only() {
        for (named, call, is_covered) in [
            ("a.example", "a.example:443", true),
            ("a.example:443", "a.example", true),
            ("a.example:443", "a.example:80", false),
            ("a.example", "b.a.example", false),
            ("*.a.example", "c.b.a.example:1", true),
            ("*.a.example", "ba.example", false),
            ("db.team", "db.team.svc.cluster.local:5432", true),
            ("db.team.svc:5432", "db.team.svc.cluster.local:5432", true),
            ("*.team", "db-0.db.team.svc.cluster.local", true),
            ("db.team", "db.other.svc.cluster.local", false),
            ("api", "api.svc.example", false),
            ("localhost:5432", "127.0.0.1:5432", true),
        ] {
            assert_eq!(at(named).covers(&at(call)), is_covered, "{named} and {call}");
        }
    }
}
