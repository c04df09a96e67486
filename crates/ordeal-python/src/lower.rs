//! Writes the `ordeal.toml` that means the same as a `[compose]` table.

use std::collections::BTreeMap;

use indexmap::{IndexMap, IndexSet};
use ordeal_core::config::DraftSection;
use ordeal_core::template::Template;
use toml::{Table, Value as Toml};
use url::{Position, Url};

use crate::settings::{Request, Settings};
use crate::template::{
    Translator, Variables, json_path, part_of, python_text, selector, to_toml, value_name,
};
use crate::{ImportError, Result, refuse};

/// A service of the Compose project, and its own port behind each port of the host.
pub type Published = (String, BTreeMap<u16, u16>);

/// A request, translated.
struct Lowered<'a> {
    request: &'a Request,
    keys: Table,
    /// The captured values that must exist first.
    needs: IndexSet<String>,
}

impl Settings {
    pub(crate) fn is_captured(&self, name: &str) -> bool {
        self.requests.iter().any(|request| request.capture.iter().any(|(captured, _)| captured == name))
    }

    /// The name of the operation that a request becomes.
    pub(crate) fn operation(&self, request: &str) -> Option<&str> {
        self.requests.iter().find(|it| it.name == request).map(|it| it.operation.as_str())
    }

    /// The text of a native configuration, for a Compose project with these services.
    pub fn lower(&self, services: &[Published]) -> Result<String> {
        if let Some(unknown) =
            self.services.iter().find(|name| services.iter().all(|(known, _)| known != *name))
        {
            let known: Vec<&str> = services.iter().map(|(name, _)| name.as_str()).collect();
            return refuse(format!(
                "compose.services names `{unknown}`, but {} has {}",
                self.file,
                known.join(", ")
            ));
        }
        let spared = services
            .iter()
            .map(|(name, _)| name.as_str())
            .filter(|name| !self.services.iter().any(|it| it == name));
        self.write(spared.collect(), &|port| {
            let behind =
                services.iter().find_map(|(name, published)| Some((name.clone(), *published.get(&port)?)));
            // A lone service may use the host's network, and then publishes nothing.
            behind.or_else(|| {
                services
                    .first()
                    .filter(|it| services.len() == 1 && it.1.is_empty())
                    .map(|it| (it.0.clone(), port))
            })
        })
    }

    pub(crate) fn write(
        &self,
        spared: Vec<&str>,
        behind: &dyn Fn(u16) -> Option<(String, u16)>,
    ) -> Result<String> {
        let mut parts = IndexMap::new();
        let (mut waiting, mut filled_in) = (Vec::new(), 0);
        for request in &self.requests {
            let mut translator = Translator::new(self, &mut filled_in);
            let keys = self.request(request, &mut translator, behind);
            let keys =
                keys.map_err(|error| ImportError(format!("in the request `{}`, {error}", request.name)))?;
            let needs = translator.used.into_iter().chain(request.requires.iter().cloned());
            waiting.push(Lowered {
                request,
                keys,
                needs: needs.filter(|it| !self.initial_state.contains_key(it)).collect(),
            });
            parts.extend(translator.parts);
        }
        let (kinds, health): (IndexSet<&str>, _) =
            (self.faults.iter().map(|kind| kind.name()).collect(), Template::escape(&self.health_path));
        let app = DraftSection::single("app")
            .with("compose", &self.file)
            .with("ready", self.url(&health, behind)?.0)
            .with("ready_below", 500)
            .with("ready_means_working", true)
            .with("start_within", seconds(self.startup_timeout + self.startup_timeout.max(30.0)))
            .with("recover_within", seconds(self.startup_timeout));
        let faults = DraftSection::single("faults")
            .with("kinds", Vec::from_iter(kinds))
            .with("placements", ["before"])
            .with("spare", spared);
        let explore = DraftSection::single("explore")
            .with("seed", self.seed.saturating_abs())
            .with("max_time", seconds(self.max_time))
            // The Python tool tries what its time allows.
            .with("sample", true)
            .with("fail_fast", true)
            .with("replay_attempts", self.replay_attempts)
            .with("steps", self.steps)
            .with("fault_probability", self.fault_probability);
        let mut sections = [app, faults, explore].map(|section| section.to_string()).to_vec();
        let outside =
            self.outside.clone().map(|keys| Table::from_iter([("outside".to_owned(), keys.into())]));
        sections.extend(outside.map(|table| table.to_string()));
        sections.extend(self.values(&parts)?);

        // Each comes after those that capture what it needs.
        let mut captured: IndexSet<&str> = IndexSet::new();
        while let Some(next) =
            waiting.iter().position(|it| it.needs.iter().all(|name| captured.contains(name.as_str())))
        {
            let Lowered { request, mut keys, needs } = waiting.remove(next);
            captured.extend(request.capture.iter().map(|(name, _)| name.as_str()));
            let required =
                request.requires.iter().filter(|name| needs.contains(*name)).map(|name| value_name(name));
            put(
                &mut keys,
                "let",
                required.map(|name| (format!("needs_{name}"), format!("{{{name}}}").into())).collect(),
            );
            let paths = request.capture.iter().flat_map(|(name, path)| {
                let own = parts.iter().filter(move |(_, (whole, _))| whole == name);
                let own = own.map(|(part, (_, keys))| {
                    (part.clone(), keys.iter().fold(json_path(path), |path, key| path + &selector(key)))
                });
                [(value_name(name), json_path(path))].into_iter().chain(own)
            });
            put(&mut keys, "capture", paths.map(|(name, path)| (name, path.into())).collect());
            sections.push(DraftSection::repeated("operation").with_all(keys).to_string());
        }
        if waiting.len() == self.requests.len() {
            return refuse("no request can be the first, since each needs a value that initial_state lacks");
        }
        let unsent = waiting.iter().map(|it| {
            format!("# {:?} is left out, since nothing captures all that it needs.\n", it.request.name)
        });
        Ok(sections.into_iter().chain(unsent).collect::<Vec<_>>().join("\n"))
    }

    /// The first values of what is captured later. All other initial state is written where it is used.
    fn values(&self, parts: &IndexMap<String, (String, Vec<String>)>) -> Result<Option<String>> {
        let wholes = self
            .initial_state
            .iter()
            .filter(|(name, _)| self.is_captured(name))
            .map(|(name, it)| (value_name(name), it));
        let parts = parts.iter().filter_map(|(part, (whole, keys))| {
            Some((part.clone(), part_of(self.initial_state.get(whole)?, keys)?))
        });
        let literal = |(name, value)| Ok((name, to_toml(value, &mut |text| Ok(Template::escape(text)))?));
        let values = wholes.chain(parts).map(literal).collect::<Result<Vec<(String, Toml)>>>()?;
        Ok((!values.is_empty()).then(|| DraftSection::single("values").with_all(values).to_string()))
    }

    fn request(
        &self,
        request: &Request,
        translator: &mut Translator<'_>,
        behind: &dyn Fn(u16) -> Option<(String, u16)>,
    ) -> Result<Table> {
        let (url, host) = self.url(&translator.text(&request.path, Variables::Literal)?, behind)?;
        let mut keys = Table::new();
        keys.insert("name".into(), request.operation.as_str().into());
        keys.insert("request".into(), format!("{} {url}", request.method).into());
        // The app may accept only the name that it has always been called by.
        let mut headers = Table::new();
        if !request.headers.keys().any(|name| name.eq_ignore_ascii_case("host")) {
            headers.insert("Host".into(), host.into());
        }
        for (name, value) in &request.headers {
            headers.insert(name.clone(), translator.text(&python_text(value), Variables::Read)?.into());
        }
        put(&mut keys, "headers", headers);
        if let Some(body) = &request.json {
            keys.insert("json".into(), translator.json(body, Variables::Read)?);
        }
        let mut expect = Table::new();
        if !request.expect_status.is_empty() {
            expect.insert("status".into(), request.expect_status.clone().into());
        }
        let expected = request
            .expect_json
            .iter()
            .map(|(path, value)| Ok((json_path(path), translator.json(value, Variables::Literal)?)));
        put(&mut expect, "json", expected.collect::<Result<_>>()?);
        put(&mut keys, "expect", expect);
        keys.insert("timeout".into(), seconds(self.request_timeout));
        keys.insert("follow_redirects".into(), true.into());
        match (request.faultable, request.is_safe()) {
            (false, _) => keys.insert("faultable".into(), false.into()),
            (true, false) => keys.insert("retry".into(), 1.into()),
            (true, true) => None,
        };
        Ok(keys)
    }

    /// The URL inside the app, and the host and port that it has outside.
    fn url(&self, path: &str, behind: &dyn Fn(u16) -> Option<(String, u16)>) -> Result<(String, String)> {
        let is_whole = ["http://", "https://"].iter().any(|scheme| path.starts_with(scheme));
        let whole = if is_whole {
            path.to_owned()
        } else {
            format!("{}/{}", Template::escape(&self.base_url), path.trim_start_matches('/'))
        };
        let after_scheme = whole.find("://").map_or(0, |at| at + 3);
        let (origin, mut rest) = whole
            .split_at(whole[after_scheme..].find(['/', '?']).map_or(whole.len(), |at| after_scheme + at));
        let url =
            Url::parse(origin).ok().filter(|url| url.has_host() && ["http", "https"].contains(&url.scheme()));
        let url =
            url.ok_or_else(|| ImportError(format!("`{origin}` is not an http or https URL with a host")))?;
        let port = url.port_or_known_default().unwrap_or_default();
        let Some((service, own)) = behind(port) else {
            return refuse(format!(
                "no service of {} publishes the port {port} of {origin}; Ordeal runs a private copy, and sends requests only to that",
                self.file
            ));
        };
        // A captured link brings its own slash.
        let opener = rest
            .strip_prefix("/{text ")
            .filter(|_| !path.starts_with('/'))
            .and_then(|it| it.split('}').next());
        if opener.is_some_and(|name| {
            ["location", "path", "link", "href", "url"].iter().any(|it| name.to_lowercase().ends_with(it))
        }) {
            rest = &rest[1..];
        }
        Ok((
            format!("{}://{service}:{own}{rest}", url.scheme()),
            url[Position::BeforeHost..Position::AfterPort].to_owned(),
        ))
    }
}

fn put(keys: &mut Table, key: &str, table: Table) {
    if !table.is_empty() {
        keys.insert(key.to_owned(), table.into());
    }
}

fn seconds(seconds: f64) -> Toml {
    format!("{seconds}s").into()
}
