//! Finds out from the running app which services answer HTTP, and which tables there are.

use std::time::Duration;

use futures_util::future::join_all;
use ordeal_core::{Config, Table};
use ordeal_oracle::collect::{Access, Collectors};
use tokio::time::{Instant, sleep, timeout};
use toml::Value as Toml;

use crate::Draft;
use crate::services::{Store, Web};

const USUAL_PORTS: [u16; 9] = [8000, 8080, 80, 3000, 5000, 4000, 8081, 8888, 9000];
const HEALTH_PATHS: [&str; 7] = ["/health", "/healthz", "/ready", "/readyz", "/actuator/health", "/up", "/"];
/// A worker never listens, so the wait for the last service cannot be long.
const LISTENS_WITHIN: Duration = Duration::from_secs(10);
const STARTS_WITHIN: Duration = Duration::from_secs(60);
const ANSWERS_WITHIN: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(250);
const BOOKKEEPING: [&str; 6] =
    ["migration", "alembic_", "flyway_", "databasechangelog", "goose_", "ar_internal"];

/// A table of the app.
#[derive(Clone, Debug)]
pub(crate) struct Found {
    pub(crate) store: Store,
    /// Its name in the draft.
    pub(crate) name: String,
    /// How its database spells it in a query.
    pub(crate) spelling: String,
    pub(crate) columns: Vec<String>,
}

/// A `[[table]]` with a row for each column: its table's name, that name as a query spells it, and its own.
fn catalogue(store: &Store, number: usize) -> Option<String> {
    let query = match store.kind {
        "postgres" => {
            "select table_name::text, (quote_ident(table_schema) || '.' || quote_ident(table_name))::regclass::text as spelling, \
             column_name::text from information_schema.columns join information_schema.tables using (table_schema, table_name) \
             where table_type = 'BASE TABLE' and table_schema not in ('pg_catalog', 'information_schema') \
             order by table_schema <> current_schema(), 2, ordinal_position"
        }
        "mysql" => {
            "select table_name, concat('`', replace(table_name, '`', '``'), '`') as spelling, column_name from information_schema.columns \
             where table_schema = database() order by 1, ordinal_position"
        }
        "sqlite" => {
            "select name, name as spelling, sql from sqlite_master where type = 'table' and name not like 'sqlite_%'"
        }
        _ => return None,
    };
    Some(format!(
        "[[table]]\nname = 'catalogue_{number}'\n{} = {}\nquery = {}\n",
        store.kind,
        Toml::from(&*store.address),
        Toml::from(query)
    ))
}

impl Draft {
    /// A configuration that starts the app and waits for nothing that is only a guess.
    pub fn probing_config(&self) -> String {
        self.config_with(
            self.stores.iter().enumerate().filter_map(|(number, store)| catalogue(store, number)),
        )
    }

    fn config_with(&self, tables: impl Iterator<Item = String>) -> String {
        let (files, service) =
            (Toml::from(self.files.clone()), Toml::from(self.webs.first().map_or("", |web| &web.name)));
        format!(
            "app.compose = {files}\noperation = [{{ name = 'never_sent', service = {service}, run = 'true' }}]\n{}",
            tables.collect::<String>()
        )
    }

    /// Looks at an app that was started with [`Draft::probing_config`]. It sends only GET requests and reads.
    pub async fn probe(&mut self, access: &dyn Access) {
        self.was_probed = true;
        let began = Instant::now();
        for store in self.stores.clone() {
            while began.elapsed() < STARTS_WITHIN && self.read(&store, access).await.is_err() {
                sleep(PAUSE).await;
            }
        }
        let found = join_all(self.webs.iter().map(|web| listener(web, access))).await;
        for (web, (port, health)) in
            self.webs.iter_mut().zip(found).filter_map(|(web, found)| Some((web, found?)))
        {
            (web.port, web.port_is_guessed, web.health) = (port, false, health);
        }
        self.webs.sort_by_key(|web| web.port_is_guessed);
        let files = join_all(self.webs.iter().map(|web| sqlite_files(web, access))).await;
        self.stores.extend(files.into_iter().flatten());
        // By now the services have made their tables.
        for store in self.stores.clone() {
            match self.read(&store, access).await {
                Ok(columns) => self.add_tables(&store, &columns),
                Err(reason) => {
                    self.doubts.push(format!("The tables of {} could not be listed: {reason}", store.service))
                }
            }
        }
    }

    async fn read(&self, store: &Store, access: &dyn Access) -> Result<Table, String> {
        let config = Config::parse("the probe", &self.config_with(catalogue(store, 0).into_iter()))
            .map_err(|it| it.to_string())?;
        Collectors::new(&config)
            .read(access)
            .await
            .pop()
            .unwrap_or(Ok(Table::default()))
            .map_err(|it| it.reason)
    }

    fn add_tables(&mut self, store: &Store, catalogue: &Table) {
        for row in &catalogue.rows {
            let [name, spelling, column] =
                [0, 1, 2].map(|at| row.get(at).map(ToString::to_string).unwrap_or_default());
            let columns = if store.kind == "sqlite" { declared_columns(&column) } else { vec![column] };
            let is_it = |found: &&mut Found| found.store == *store && found.spelling == spelling;
            match self.tables.iter_mut().find(is_it) {
                _ if BOOKKEEPING.iter().any(|word| name.to_lowercase().contains(word)) => {}
                Some(found) => found.columns.extend(columns),
                None => self.tables.push(Found { store: store.clone(), name, spelling, columns }),
            }
        }
    }
}

/// The port on which a service answers HTTP, and a path that gives 2xx there.
async fn listener(web: &Web, access: &dyn Access) -> Option<(u16, Option<String>)> {
    let deadline = Instant::now() + if web.port_is_guessed { LISTENS_WITHIN } else { STARTS_WITHIN / 2 };
    let status = async |port: u16, path: &str| {
        timeout(ANSWERS_WITHIN, access.get(&format!("http://{}:{port}{path}", web.name), &[]))
            .await
            .ok()?
            .ok()
            .map(|it| it.status)
    };
    let mut found = None;
    while Instant::now() < deadline {
        for port in [web.port].into_iter().chain(USUAL_PORTS) {
            let mut is_starting = false;
            for path in web.health.as_deref().into_iter().chain(HEALTH_PATHS) {
                match status(port, path).await {
                    Some(200..300) if !is_starting => return Some((port, Some(path.to_owned()))),
                    Some(status) => (found, is_starting) = (Some((port, None)), is_starting || status >= 500),
                    None => break,
                }
            }
            match found {
                Some((open, _)) if open == port && !is_starting => return found,
                _ => {}
            }
        }
        sleep(PAUSE).await;
    }
    found
}

async fn sqlite_files(web: &Web, access: &dyn Access) -> Vec<Store> {
    // In some small images `find` is only a command of the shell.
    let script =
        r#"find "$@" -maxdepth 3 -type f \( -name '*.db' -o -name '*.sqlite' -o -name '*.sqlite3' \)"#;
    let find: Vec<String> =
        ["sh", "-c", script, "sh"].map(str::to_owned).into_iter().chain(web.folders.clone()).collect();
    let output = if web.folders.is_empty() { None } else { access.exec(&web.name, &find).await.ok() };
    let listing = String::from_utf8_lossy(&output.unwrap_or_default().stdout).into_owned();
    let store =
        |path| Store { service: web.name.clone(), kind: "sqlite", address: format!("{}:{path}", web.name) };
    listing.lines().filter(|path| path.starts_with('/')).take(8).map(store).collect()
}

/// The columns of a `create table` statement.
fn declared_columns(statement: &str) -> Vec<String> {
    let mut depth = 0;
    let parts = statement.split_once('(').map_or("", |(_, rest)| rest).split(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    });
    let names = parts.filter_map(|part| {
        part.split(|c: char| c.is_whitespace() || c == '(' || c == ')').find(|word| !word.is_empty())
    });
    let is_constraint = |word: &str| {
        ["primary", "unique", "foreign", "check", "constraint"].contains(&word.to_lowercase().as_str())
    };
    names
        .filter(|word| !is_constraint(word))
        .map(|name| name.trim_matches(['"', '`', '[', ']']).to_owned())
        .collect()
}
