//! Operations from an OpenAPI document: each way to create something, and the read that shows it is there.

mod chain;
mod schema;
mod spelling;

use serde_json::Value as Json;
use toml::Table;
use url::Url;

use self::chain::{Drafter, Route};
use self::schema::Document;
use crate::OpenApiError;
use crate::services::Web;

const METHODS: [&str; 5] = ["post", "put", "get", "patch", "delete"];

#[derive(Clone, Debug, Default)]
pub(crate) struct Api {
    /// The service that it describes, and the port, where the document or its URL says so.
    pub(crate) service: Option<String>,
    pub(crate) port: Option<u16>,
    /// What comes before each path.
    pub(crate) prefix: String,
    pub(crate) operations: Vec<Operation>,
    pub(crate) scenarios: Vec<Vec<String>>,
    pub(crate) left_out: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Operation {
    pub(crate) name: String,
    pub(crate) method: String,
    /// With its placeholders and query.
    pub(crate) path: String,
    pub(crate) keys: Table,
    /// Lines that the user may want, for a comment.
    pub(crate) advice: Vec<String>,
    /// The fields of its body that are new in each pass, each with the name of its value.
    pub(crate) unique_fields: Vec<(String, String)>,
}

impl Api {
    pub(crate) fn read(text: &str, origin: Option<&str>, webs: &[Web]) -> Result<Self, OpenApiError> {
        let root: Json = serde_json::from_str(text).or_else(|as_json| {
            serde_saphyr::from_str(text).map_err(|as_yaml| {
                let cause = if text.trim_start().starts_with('{') {
                    as_json.to_string()
                } else {
                    as_yaml.to_string()
                };
                OpenApiError(format!(
                    "it is neither JSON nor YAML: {}",
                    cause.lines().next().unwrap_or_default()
                ))
            })
        })?;
        if !ordeal_core::text_of(&root["openapi"]).starts_with("3.") {
            let what = if root["swagger"].is_null() { "has no `openapi` version" } else { "is Swagger 2" };
            return Err(OpenApiError(format!("it {what}; Ordeal reads OpenAPI 3.0 and 3.1")));
        }
        let document = Document(&root);
        let mut routes = Vec::new();
        for (path, item) in
            root["paths"].as_object().into_iter().flatten().filter(|(path, _)| path.starts_with('/'))
        {
            let item = document.resolve(item);
            let described = METHODS
                .into_iter()
                .filter(|method| item[method].is_object() && item[method]["deprecated"] != true);
            routes.extend(described.map(|method| Route::new(document, path, method, item)));
        }
        let mut api = Drafter::new(document, &routes).draft();
        if api.operations.is_empty() {
            return Err(OpenApiError(
                "it has no operation that can be sent without knowing an id; leave --openapi out".to_owned(),
            ));
        }
        api.locate(&root["servers"][0], origin, webs);
        Ok(api)
    }

    fn locate(&mut self, server: &Json, origin: Option<&str>, webs: &[Web]) {
        let variables = server["variables"].as_object().into_iter().flatten();
        let written =
            variables.fold(server["url"].as_str().unwrap_or_default().to_owned(), |url, (name, variable)| {
                url.replace(&format!("{{{name}}}"), &ordeal_core::text_of(&variable["default"]))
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
