//! Links each write to the read of what it made, and to the writes whose ids it needs.

use std::collections::{BTreeMap, HashMap, HashSet};

use indexmap::IndexMap;
use serde_json::Value as Json;
use toml::{Table, Value as Toml};

use super::api::{Api, Operation};
use super::login;
use super::schema::{Document, unwrapped};
use super::spelling::{literal, parameter_text, query_text};
use crate::names::{BUSINESS, has_word, identifier, json_path, singular};

/// A draft is for reading, and each operation adds minutes to a sweep.
const MOST_WRITES: usize = 10;
const MOST_LONE_READS: usize = 4;
const MOST_LINKS: usize = 100;
const MOST_PARAMETERS: usize = 1_000;

pub(super) struct Route<'a> {
    pub(super) path: &'a str,
    pub(super) method: &'a str,
    pub(super) spec: &'a Json,
    parameters: Vec<&'a Json>,
}

impl<'a> Route<'a> {
    pub(super) fn new(document: Document<'a>, path: &'a str, method: &'a str, item: &'a Json) -> Self {
        let listed = [item, &item[method]].into_iter().filter_map(|it| it["parameters"].as_array()).flatten();
        // An operation's own parameter replaces its path's.
        let named = listed
            .take(MOST_PARAMETERS)
            .map(|it| document.resolve(it))
            .map(|it| ((it["in"].as_str(), it["name"].as_str()), it));
        Self {
            path,
            method,
            spec: &item[method],
            parameters: named.collect::<IndexMap<_, _>>().into_values().collect(),
        }
    }

    fn placeholders(&self) -> Vec<(&'a str, &'a str)> {
        let starts = self.path.match_indices('{').map(|(at, _)| at);
        starts.filter_map(|at| Some((&self.path[..at], self.path[at + 1..].split_once('}')?.0))).collect()
    }

    /// The last fixed word of its path, in the singular.
    fn noun(&self) -> String {
        let word = self
            .path
            .rsplit('/')
            .find(|word| !word.is_empty() && !word.contains('{'))
            .map_or("root".to_owned(), identifier);
        singular(&word)
    }

    pub(super) fn successes(&self) -> impl Iterator<Item = (&'a String, &'a Json)> + use<'a> {
        self.spec["responses"].as_object().into_iter().flatten().filter(|(status, _)| status.starts_with('2'))
    }
}

/// A value that some write binds.
#[derive(Clone)]
struct Bound {
    name: String,
    /// The operations that it takes to bind it.
    steps: Vec<String>,
}

pub(super) struct Drafter<'a> {
    document: Document<'a>,
    routes: &'a [Route<'a>],
    /// By the shape of the path that leads up to its placeholder.
    ids: BTreeMap<String, Bound>,
    drafted: Vec<(&'a str, &'a str)>,
    /// The setup captures a token.
    is_logged_in: bool,
    api: Api,
}

/// A path without the names of its placeholders, since two paths may spell one differently.
fn shape(path: &str) -> String {
    path.trim_end_matches('/')
        .split('/')
        .map(|word| if word.starts_with('{') { "*" } else { word })
        .collect::<Vec<_>>()
        .join("/")
}

fn path_within(wrapper: &[String], field: &str) -> String {
    json_path(&[wrapper, &[field.to_owned()]].concat())
}

/// A PUT creates only where the client chooses the key. `posted` has the shape of each path with a POST.
fn creates(route: &Route<'_>, posted: &HashSet<String>) -> bool {
    let is_posted = route.placeholders().last().is_some_and(|(before, _)| posted.contains(&shape(before)));
    let is_session = login::is_login(route) || route.path.to_lowercase().ends_with("logout");
    route.method == "post" && !is_session || route.method == "put" && route.path.ends_with('}') && !is_posted
}

impl<'a> Drafter<'a> {
    pub(super) fn new(document: Document<'a>, routes: &'a [Route<'a>]) -> Self {
        Self {
            document,
            routes,
            ids: BTreeMap::new(),
            drafted: Vec::new(),
            is_logged_in: false,
            api: Api::default(),
        }
    }

    pub(super) fn draft(mut self) -> Api {
        let routes = self.routes;
        let posted = routes.iter().filter(|route| route.method == "post").map(|it| shape(it.path)).collect();
        let mut writes: Vec<&Route<'_>> = routes.iter().filter(|route| creates(route, &posted)).collect();
        for (route, operation) in login::operations(self.document, routes) {
            writes.retain(|write| !std::ptr::eq(*write, route));
            self.drafted.push((route.method, route.path));
            self.api.operations.push(operation);
            self.is_logged_in = true;
        }
        let mut fields: HashMap<(&str, &str), Vec<String>> = HashMap::new();
        for route in &writes {
            let schema = self.body(route).map(|(schema, _)| unwrapped(self.document, schema).1);
            let sent = schema.map(|schema| self.document.fields(&schema)).unwrap_or_default();
            fields.insert((route.method, route.path), sent.iter().map(|(it, _)| identifier(it)).collect());
        }
        for _ in 0..MOST_WRITES {
            let mut makers: HashMap<String, Vec<&str>> = HashMap::new();
            writes.iter().for_each(|route| makers.entry(route.noun() + "_id").or_default().push(route.path));
            let is_sendable =
                |route: &&&Route<'_>| self.unknown_ids(route) <= usize::from(route.method == "put");
            let awaits = |route: &Route<'_>| {
                let needed = fields[&(route.method, route.path)].iter().filter_map(|field| makers.get(field));
                needed.flatten().any(|path| *path != route.path)
            };
            let Some(&next) = writes
                .iter()
                .filter(is_sendable)
                .min_by_key(|route| (awaits(route), !has_word(BUSINESS, &route.noun())))
            else {
                break;
            };
            writes.retain(|route| !std::ptr::eq(*route, next));
            self.chain(next);
        }
        if self.api.scenarios.is_empty() {
            let lone = routes.iter().filter(|route| route.method == "get" && route.placeholders().is_empty());
            let steps: Vec<String> = lone
                .take(MOST_LONE_READS)
                .map(|route| {
                    let (operation, _) = self.operation(route, &mut Table::new(), &mut Vec::new());
                    self.add(route, operation)
                })
                .collect();
            self.api.scenarios.push(steps);
        }
        let left_out = routes.iter().filter(|route| !self.drafted.contains(&(route.method, route.path)));
        self.api.left_out =
            left_out.map(|route| format!("{} {}", route.method.to_uppercase(), route.path)).collect();
        self.api
    }

    fn unknown_ids(&self, route: &Route<'_>) -> usize {
        route.placeholders().iter().filter(|(before, _)| !self.ids.contains_key(&shape(before))).count()
    }

    fn body(&self, route: &Route<'a>) -> Option<(Json, bool)> {
        self.document.content(&route.spec["requestBody"])
    }

    /// The key that wraps its answer, if one does, and the schema within.
    fn answer(&self, route: &Route<'a>) -> (Vec<String>, Json) {
        let content = route.successes().find_map(|(_, response)| self.document.content(response));
        unwrapped(self.document, content.map(|(schema, _)| schema).unwrap_or_default())
    }

    /// Drafts a write and its read, and the scenario that leads up to them.
    fn chain(&mut self, write: &'a Route<'a>) {
        let (mut lets, mut steps, noun) = (Table::new(), Vec::new(), write.noun());
        let own_key = write
            .placeholders()
            .last()
            .filter(|_| self.unknown_ids(write) > 0)
            .map(|(before, name)| (shape(before), *name));
        if let Some((place, parameter)) = &own_key {
            let described = write.parameters.iter().find(|it| it["in"] == "path" && it["name"] == *parameter);
            let schema =
                described.map(|it| self.document.named(parameter, &it["schema"])).unwrap_or_default();
            let value = if schema["type"] == "integer" {
                "{int 1..999999999}".into()
            } else {
                self.document.example(&schema, 0)
            };
            lets.insert(format!("{noun}_id"), value);
            self.ids.insert(place.clone(), Bound { name: format!("{noun}_id"), steps: Vec::new() });
        }
        let (mut operation, sent) = self.operation(write, &mut lets, &mut steps);
        let link = match own_key {
            Some((place, _)) => Some((self.get(|it| it.path == write.path), place, format!("{noun}_id"))),
            None => self.link(write, &sent, &mut operation),
        };
        steps.push(self.add(write, operation));
        if let Some((read, place, name)) = link {
            self.ids.insert(place, Bound { name, steps: steps.clone() });
            if let Some(read) = read.filter(|read| {
                self.unknown_ids(read) == 0 && !self.drafted.contains(&(read.method, read.path))
            }) {
                let (mut operation, _) = self.operation(read, &mut Table::new(), &mut steps);
                let (wrapper, shown) = self.answer(read);
                let kept = sent.iter().filter(|(field, _)| {
                    shown["properties"][field].is_object() && !field.to_lowercase().contains("password")
                });
                let expected: Table = kept
                    .map(|(field, value)| (path_within(&wrapper, field), format!("{{{value}}}").into()))
                    .collect();
                if let Toml::Table(expect) = operation.keys.entry("expect").or_insert(Table::new().into()) {
                    expect.extend((!expected.is_empty()).then(|| ("json".to_owned(), expected.into())));
                    // 202 says that the work is done later.
                    expect.extend(
                        write
                            .successes()
                            .any(|(status, _)| status == "202")
                            .then(|| ("within".to_owned(), "10s".into())),
                    );
                }
                steps.push(self.add(read, operation));
            }
        }
        // A scenario that this one starts with would only repeat its trials.
        self.api.scenarios.retain(|earlier| !steps.starts_with(earlier));
        self.api.scenarios.push(steps);
    }

    fn get(&self, is_it: impl Fn(&Route<'a>) -> bool) -> Option<&'a Route<'a>> {
        self.routes.iter().find(|route| route.method == "get" && is_it(route))
    }

    /// The read of what a POST made, the place of its id in paths, and that id's name. Adds the capture.
    fn link(
        &self,
        write: &Route<'a>,
        sent: &[(String, String)],
        operation: &mut Operation,
    ) -> Option<(Option<&'a Route<'a>>, String, String)> {
        let links = write
            .successes()
            .filter_map(|(_, response)| self.document.resolve(response)["links"].as_object())
            .flatten();
        let declared = links.take(MOST_LINKS).map(|(_, link)| self.document.resolve(link)).find_map(|link| {
            let reference = link["operationRef"].as_str().unwrap_or_default().replace("~1", "/");
            let read = self.get(|it| {
                link["operationId"].is_string() && it.spec["operationId"] == link["operationId"]
                    || reference == format!("#/paths/{}/get", it.path)
            })?;
            let (_, parameter) = *read.placeholders().last()?;
            let source = [parameter.to_owned(), format!("path.{parameter}")]
                .iter()
                .find_map(|name| link["parameters"][name].as_str())?;
            let keys = source.strip_prefix("$response.body#/")?.split('/');
            Some((
                read,
                json_path(&keys.map(|key| key.replace("~1", "/").replace("~0", "~")).collect::<Vec<_>>()),
            ))
        });
        let read = declared
            .as_ref()
            .map(|(read, _)| *read)
            .or_else(|| self.get(|it| shape(it.path) == shape(write.path) + "/*"));
        let (place, parameter) = read
            .and_then(|read| read.placeholders().pop())
            .map_or((shape(write.path), "id"), |(before, name)| (shape(before), name));
        let ((wrapper, answer), name) = (self.answer(write), write.noun() + "_id");
        let is_id = |field: &&String| {
            [identifier(parameter), name.clone(), "id".to_owned()].contains(&identifier(field))
        };
        let returned =
            answer["properties"].as_object().into_iter().flat_map(|fields| fields.keys()).filter(is_id);
        let returned =
            returned.min_by_key(|field| *field != parameter).map(|field| path_within(&wrapper, field));
        let chosen =
            sent.iter().find(|(field, _)| [&identifier(parameter), &name].contains(&&identifier(field)));
        match (declared.map(|(_, path)| path), chosen, returned) {
            (None, Some((_, value)), _) => Some((read, place, value.clone())),
            (declared, _, returned) => {
                let path = declared
                    .or(returned)
                    .or(read.filter(|_| answer["properties"].is_null()).map(|_| "$.id".to_owned()))?;
                operation
                    .keys
                    .insert("capture".to_owned(), Table::from_iter([(name.clone(), path.into())]).into());
                Some((read, place, name))
            }
        }
    }

    /// The operation for a route, and each field of its body that has a value of its own. `steps` gets what
    /// has to come first.
    fn operation(
        &self,
        route: &Route<'a>,
        lets: &mut Table,
        steps: &mut Vec<String>,
    ) -> (Operation, Vec<(String, String)>) {
        let mut refer = |bound: &Bound| {
            steps
                .extend(bound.steps.iter().filter(|step| !steps.contains(step)).cloned().collect::<Vec<_>>());
            format!("{{{}}}", bound.name)
        };
        let mut operation = Operation { method: route.method.to_uppercase(), ..Operation::default() };
        let mut end = 0;
        for (before, name) in route.placeholders() {
            operation.path += &literal(route.path.get(end..before.len()));
            operation.path += &self.ids.get(&shape(before)).map(&mut refer).unwrap_or_default();
            end = before.len() + name.len() + 2;
        }
        operation.path += &literal(route.path.get(end..));

        let (mut headers, mut is_repeatable) = (Table::new(), route.method == "put");
        for parameter in &route.parameters {
            let name = parameter["name"].as_str().filter(|name| {
                !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
            });
            let schema = self.document.named(name.unwrap_or_default(), &parameter["schema"]);
            let value = parameter_text(&self.document.example(&schema, 0));
            match (name, parameter["in"].as_str(), parameter["required"] == true) {
                (Some(name), Some("header"), _) if name.to_lowercase().contains("idempotency") => {
                    headers.insert(name.to_owned(), "{uuid}".into());
                    is_repeatable = true;
                }
                (Some(name), Some("header"), true) => drop(headers.insert(name.to_owned(), value.into())),
                (Some(name), Some("query"), true) => {
                    let value = query_text(&value);
                    operation.path +=
                        &format!("{}{name}={value}", if operation.path.contains('?') { '&' } else { '?' });
                }
                _ => {}
            }
        }
        let scheme = login::scheme(self.document, route);
        let own = scheme.filter(|_| self.is_logged_in).and_then(login::header);
        let advice = scheme.filter(|_| own.is_none()).map(login::advice);
        headers.extend(own);
        let mut sent = Vec::new();
        let body = self.body(route).filter(|_| route.method != "get").map(|(schema, is_form)| {
            if !schema["properties"].is_object() && !is_form {
                return ("json", self.document.example(&schema, 0));
            }
            let (wrapper, schema) =
                if is_form { (Vec::new(), schema) } else { unwrapped(self.document, schema) };
            let mut fields = Table::new();
            for (field, schema) in self.document.fields(&schema) {
                let (mut name, example) = (identifier(&field), self.document.example(&schema, 1));
                while sent.iter().any(|(_, taken)| *taken == name) {
                    name.push_str("_2");
                }
                let value = match self.ids.values().find(|bound| bound.name == name) {
                    Some(bound) => refer(bound).into(),
                    None if example.is_table() || example.is_array() => {
                        if is_form {
                            continue;
                        } else {
                            example
                        }
                    }
                    None => {
                        if example.as_str().is_some_and(|it| it == "{uuid}" || it.contains("{string 1")) {
                            operation.unique_fields.push((field.clone(), name.clone()));
                        }
                        lets.insert(name.clone(), example);
                        sent.push((field.clone(), name.clone()));
                        format!("{{{name}}}").into()
                    }
                };
                fields.insert(field, value);
            }
            let wrap = |fields: Table, key: String| Table::from_iter([(key, fields.into())]);
            (if is_form { "form" } else { "json" }, wrapper.into_iter().fold(fields, wrap).into())
        });
        let statuses: Vec<i64> = route
            .successes()
            .filter_map(|(status, _)| status.parse().ok())
            .filter(|it| (200..300).contains(it))
            .collect();
        let expect = match statuses[..] {
            [] => Table::new(),
            [one] => Table::from_iter([("status".to_owned(), one.into())]),
            _ => Table::from_iter([("status".to_owned(), statuses.into())]),
        };
        let tables = [("let", std::mem::take(lets)), ("headers", headers)]
            .into_iter()
            .filter(|(_, table)| !table.is_empty());
        let keys = tables
            .map(|(key, table)| (key, table.into()))
            .chain(body)
            .chain((!expect.is_empty()).then(|| ("expect", expect.into())));
        operation.keys = keys
            .chain(is_repeatable.then(|| ("retry", 1.into())))
            .map(|(key, value)| (key.to_owned(), value))
            .collect();
        if route.method == "post" && !is_repeatable {
            operation.advice.push("retry = 1    # if your clients send it again after a time-out".to_owned());
        }
        operation.advice.extend(advice);
        (operation, sent)
    }

    /// Gives an operation a name of its own, and returns that.
    fn add(&mut self, route: &'a Route<'a>, mut operation: Operation) -> String {
        let verb = if route.method == "get" { "read" } else { "create" };
        // A generated id repeats the whole path, and is no name for a person.
        let given = route.spec["operationId"]
            .as_str()
            .map(identifier)
            .filter(|name| name.len() <= 24 && !name.ends_with(&format!("_{}", route.method)));
        let mut name = given.unwrap_or_else(|| format!("{verb}_{}", route.noun()));
        while self.api.operations.iter().any(|other| other.name == name)
            || ordeal_core::config::BUILT_IN_TABLES.contains(&name.as_str())
        {
            name.push_str("_2");
        }
        operation.name = name.clone();
        self.api.operations.push(operation);
        self.drafted.push((route.method, route.path));
        name
    }
}
