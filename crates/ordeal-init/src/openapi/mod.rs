//! Operations from an OpenAPI document: each way to create something, and the read that shows it is there.

mod api;
mod chain;
mod login;
mod schema;
mod spelling;

use std::cell::Cell;

use ordeal_core::limit::{MIB, MOST_JSON_VALUES, has_too_many_values, size_text};
use serde_json::Value as Json;
use url::Url;

use self::chain::{Drafter, Route};
use self::schema::Document;
use crate::OpenApiError;
use crate::services::Web;
pub(crate) use api::{Api, Operation};

const METHODS: [&str; 5] = ["post", "put", "get", "patch", "delete"];
const LONGEST_PATH: usize = 2_000;
const MOST_PATHS: usize = 50_000;
const MOST_YAML_NODES: usize = 5_000_000;
const DEEPEST_YAML: usize = 64;
const MOST_COPIED: u64 = 1024 * MIB;

impl Api {
    pub(crate) fn read(text: &str, origin: Option<&str>, webs: &[Web]) -> Result<Self, OpenApiError> {
        let root = parse(text)?;
        if !ordeal_core::template::text_of(&root["openapi"]).starts_with("3.") {
            let what = if root["swagger"].is_null() { "has no `openapi` version" } else { "is Swagger 2" };
            return Err(OpenApiError(format!("it {what}; Ordeal reads OpenAPI 3.0 and 3.1")));
        }
        let paths = root["paths"].as_object().into_iter().flatten().filter(|(path, _)| path.starts_with('/'));
        if paths.clone().count() > MOST_PATHS || paths.clone().any(|(path, _)| path.len() > LONGEST_PATH) {
            return Err(over_limit(&format!("{MOST_PATHS} paths, or of {LONGEST_PATH} bytes in a path")));
        }
        let document = Document { root: &root, room: &Cell::new(MOST_COPIED) };
        let mut routes = Vec::new();
        for (path, item) in paths {
            let item = document.resolve(item);
            let described = METHODS
                .into_iter()
                .filter(|method| item[method].is_object() && item[method]["deprecated"] != true);
            routes.extend(described.map(|method| Route::new(document, path, method, item)));
        }
        let mut api = Drafter::new(document, &routes).draft();
        if document.room.get() == 0 {
            return Err(over_limit(&format!(
                "{} of schemas once its `$ref`s are followed",
                size_text(MOST_COPIED)
            )));
        }
        if api.scenarios.iter().all(Vec::is_empty) {
            return Err(OpenApiError(
                "it has no operation that can be sent without knowing an id; leave --openapi out".to_owned(),
            ));
        }
        api.locate(&root["servers"][0], origin, webs);
        Ok(api)
    }

    fn locate(&mut self, server: &Json, origin: Option<&str>, webs: &[Web]) {
        let mut pieces =
            server["url"].as_str().filter(|url| url.len() <= LONGEST_PATH).unwrap_or_default().split('{');
        let start = pieces.next().unwrap_or_default().to_owned();
        let written = pieces.fold(start, |url, piece| {
            let (name, rest) = piece.split_once('}').unwrap_or_default();
            match server["variables"][name].get("default") {
                Some(value) if url.len() <= LONGEST_PATH => {
                    url + &ordeal_core::template::text_of(value) + rest
                }
                _ => url + "{" + piece,
            }
        });
        let server = Url::parse(&written).ok();
        let path = server.as_ref().map_or(written.as_str(), Url::path).trim_matches(['/', '.']);
        self.prefix = if path.is_empty() { String::new() } else { format!("/{path}") };
        let place = |url: Url| {
            let (host, port) = (url.host_str()?, url.port_or_known_default()?);
            let named = webs.iter().find(|web| web.name == host).map(|web| (web.name.clone(), url.port()));
            let is_local = ["localhost", "127.0.0.1"].contains(&host);
            named.or_else(|| {
                webs.iter()
                    .filter(|_| is_local)
                    .find_map(|web| Some((web.name.clone(), Some(*web.published.get(&port)?))))
            })
        };
        let (service, port) = origin
            .and_then(|it| Url::parse(it).ok())
            .into_iter()
            .chain(server.clone())
            .find_map(place)
            .unzip();
        (self.service, self.port) = (service, port.flatten());
    }
}

fn parse(text: &str) -> Result<Json, OpenApiError> {
    if has_too_many_values(text) {
        return Err(over_limit(&format!("{MOST_JSON_VALUES} values")));
    }
    let as_json = match serde_json::from_str(text) {
        Ok(root) => return Ok(root),
        Err(error) if error.to_string().starts_with("recursion limit") => {
            return Err(over_limit("127 levels of nesting"));
        }
        Err(error) => error.to_string(),
    };
    // The library's own limits are below what the documents of large services have.
    let mut options = serde_saphyr::Options::default();
    (options.with_snippet, options.strict_booleans) = (false, true);
    if let Some(budget) = &mut options.budget {
        (budget.max_nodes, budget.max_events) = (MOST_YAML_NODES, 2 * MOST_YAML_NODES);
        (budget.max_depth, budget.enforce_alias_anchor_ratio) = (DEEPEST_YAML, false);
    }
    serde_saphyr::from_str_with_options(text, options).map_err(|as_yaml| {
        let as_yaml = as_yaml.to_string();
        let cause = as_yaml.lines().next().unwrap_or_default();
        if ["budget", "limit exceeded"].iter().any(|words| cause.contains(words)) {
            let cause = ordeal_core::text::excerpt(cause, 200);
            return OpenApiError(format!("its YAML is too large, too deep or has too many aliases: {cause}"));
        }
        let cause = if text.trim_start().starts_with('{') { &as_json } else { cause };
        OpenApiError(format!("it is neither JSON nor YAML: {cause}"))
    })
}

fn over_limit(limit: &str) -> OpenApiError {
    OpenApiError(format!("it is over the limit of {limit}; give a document with only the paths to be tested"))
}
