//! Finds out from the running app which services answer HTTP, and which tables there are.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use ordeal_core::{Config, Table};
use ordeal_engine::Inspection;
use ordeal_oracle::collect::{Access, Collectors};
use tokio::time::{Instant, sleep, timeout};
use toml::Value as Toml;

use crate::Draft;
use crate::names::{has_word, identifier, is_incidental, singular};
use crate::openapi::Operation;
use crate::services::{Store, Web, may_be_http};

const USUAL_PORTS: [u16; 9] = [8000, 8080, 80, 3000, 5000, 4000, 8081, 8888, 9000];
const HEALTH_PATHS: [&str; 7] = ["/health", "/healthz", "/ready", "/readyz", "/actuator/health", "/up", "/"];
/// A worker never listens, so once a service has answered, the others get only this long.
const LISTENS_WITHIN: Duration = Duration::from_secs(10);
const ANSWERS_WITHIN: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(250);
pub(crate) const BOOKKEEPING: [&str; 6] =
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
    pub(crate) form: Form,
}

/// What the rows of a table are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Form {
    /// Those of SQL, or of a list that a service gives.
    #[default]
    Rows,
    Documents,
    /// The records of a topic.
    Records,
    /// Keys of Redis, each with its fields.
    Keys,
    /// The items of Redis's hashes, lists and sets.
    Items,
    /// The entries of a Redis stream.
    Entries,
}

impl Form {
    /// Its rows are delivered at least once, and never change.
    pub(crate) fn is_log(self) -> bool {
        matches!(self, Self::Records | Self::Entries)
    }

    /// It has only the columns that its rows have.
    pub(crate) fn lacks_schema(self) -> bool {
        matches!(self, Self::Documents | Self::Records | Self::Keys)
    }

    /// It holds a number as text.
    pub(crate) fn is_redis(self) -> bool {
        matches!(self, Self::Keys | Self::Items | Self::Entries)
    }
}

impl Found {
    /// Those of its `[[table]]`.
    pub(crate) fn keys(&self) -> toml::Table {
        let Self { store, name, spelling, .. } = self;
        let quoted = if store.kind == "sqlite" {
            format!("\"{}\"", spelling.replace('"', "\"\""))
        } else {
            spelling.clone()
        };
        let part = match store.kind {
            "redis" => Some(("keys", spelling.clone())),
            _ if spelling.trim_matches('`') == name => None,
            "mongodb" => Some(("collection", spelling.clone())),
            "kafka" => Some(("topic", spelling.clone())),
            _ => Some(("query", format!("select * from {quoted}"))),
        };
        let row = (self.form == Form::Keys).then(|| ("row", "key".to_owned()));
        let keys =
            [("name", name.clone()), (store.kind, store.address.clone())].into_iter().chain(part).chain(row);
        keys.map(|(key, value)| (key.to_owned(), value.into())).collect()
    }

    /// How likely it is to hold what a promise is about.
    pub(crate) fn weight(&self, operations: &[&Operation]) -> usize {
        let noun = singular(&identifier(&self.name));
        let is_written = operations.iter().any(|it| it.method != "GET" && it.name.ends_with(&noun));
        let has = |words| self.columns.iter().any(|column| has_word(words, column));
        let signs = [
            has_word(crate::names::BUSINESS, &self.name),
            has("status state"),
            has("amount total balance quantity qty price"),
        ];
        usize::from(!is_incidental(&self.name))
            * (1 + 4 * usize::from(is_written) + signs.iter().filter(|it| **it).count())
    }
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
        // A virtual table has no root page, and its module may be missing here.
        "sqlite" => {
            "select t.name, t.name as spelling, c.name as column_name from sqlite_master t, pragma_table_info(t.name) c \
             where t.type = 'table' and t.name not like 'sqlite_%' and t.rootpage > 0 order by t.rowid, c.cid"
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
    pub(crate) fn probing_config(&self) -> String {
        let service = Toml::from(self.webs.first().map_or("", |web| &web.name));
        format!(
            "{}\n[[operation]]\nname = 'never_sent'\nservice = {service}\nrun = 'true'\n",
            self.settings(None)
        )
    }

    /// The same with the queries that list the tables, so that the variables in their URLs are known.
    pub fn config_to_start(&self) -> String {
        self.probing_config() + &self.catalogues()
    }

    pub(crate) fn catalogues(&self) -> String {
        self.stores.iter().enumerate().filter_map(|(number, store)| catalogue(store, number)).collect()
    }

    /// Looks at an app that was started with [`Draft::config_to_start`]. It sends only GET requests and reads.
    pub async fn probe(&mut self, app: &Inspection<'_>) {
        let access = app.access();
        let began = Instant::now();
        for store in self.stores.clone() {
            while began.elapsed() < self.wait && self.read(&store, access).await.is_err() {
                sleep(PAUSE).await;
            }
        }
        let last_answer = Cell::new(None);
        let is_over = |web: &Web| match last_answer.get().filter(|_| web.port_is_guessed) {
            Some(answered) => Instant::now() >= answered + LISTENS_WITHIN,
            None => began.elapsed() >= if last_answer.get().is_some() { self.wait / 4 } else { self.wait },
        };
        let find = async |web: &Web| {
            listener(web, access, || is_over(web)).await.inspect(|_| last_answer.set(Some(Instant::now())))
        };
        let found = join_all(self.webs.iter().map(find)).await;
        for (web, (port, health)) in
            self.webs.iter_mut().zip(found).filter_map(|(web, found)| Some((web, found?)))
        {
            (web.port, web.port_is_guessed, web.health, web.answers) = (port, false, health, true);
        }
        self.webs.iter_mut().filter(|web| !web.answers).for_each(|web| web.health = None);
        self.webs.sort_by_key(|web| !web.answers);
        match last_answer.get() {
            Some(answered) => self.start_time = app.start_time() + (answered - began),
            None => self.doubts.push(format!(
                "No service answered HTTP within {} s. If the app is slow to start, give --wait a longer time. `docker compose up` shows whether it starts at all.",
                self.wait.as_secs()
            )),
        }
        self.was_probed = true;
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
        let config =
            Config::parse("the probe", &(self.probing_config() + &catalogue(store, 0).unwrap_or_default()))
                .map_err(|it| it.to_string())?;
        Collectors::new(&config)
            .read(access)
            .await
            .into_iter()
            .find(|it| it.as_ref().map_or_else(|error| &error.table, |table| &table.name) == "catalogue_0")
            .unwrap_or(Ok(Table::default()))
            .map_err(|it| it.reason)
    }

    fn add_tables(&mut self, store: &Store, catalogue: &Table) {
        for row in &catalogue.rows {
            let [name, spelling, column] =
                [0, 1, 2].map(|at| row.get(at).map(ToString::to_string).unwrap_or_default());
            let is_it = |found: &&mut Found| found.store == *store && found.spelling == spelling;
            match self.tables.iter_mut().find(is_it) {
                _ if BOOKKEEPING.iter().any(|word| name.to_lowercase().contains(word)) => {}
                Some(found) => found.columns.push(column),
                None => {
                    let (store, columns) = (store.clone(), vec![column]);
                    self.tables.push(Found { store, name, spelling, columns, form: Form::Rows });
                }
            }
        }
    }
}

/// The port on which a service answers HTTP, and a path that gives 2xx there.
async fn listener(
    web: &Web,
    access: &dyn Access,
    is_over: impl Fn() -> bool,
) -> Option<(u16, Option<String>)> {
    let status = async |port: u16, path: &str| {
        timeout(ANSWERS_WITHIN, access.get(&format!("http://{}:{port}{path}", web.name), &[]))
            .await
            .ok()?
            .ok()
            .map(|it| it.status)
    };
    let mut found = None;
    while !is_over() {
        let listed = [web.port].into_iter().chain(web.published.values().copied());
        for port in
            listed.chain(USUAL_PORTS).chain(open_ports(web, access).await).filter(|it| may_be_http(*it))
        {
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

/// The TCP ports that a service listens on, if its image has a way to tell.
async fn open_ports(web: &Web, access: &dyn Access) -> Vec<u16> {
    const LISTENING: &str = "0A";
    let output = access.exec(&web.name, &["cat", "/proc/net/tcp", "/proc/net/tcp6"].map(str::to_owned)).await;
    let port = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, address, _, LISTENING, ..] => u16::from_str_radix(address.rsplit(':').next()?, 16).ok(),
        _ => None,
    };
    // Docker's name server and Ordeal's agent have high ones.
    String::from_utf8_lossy(&output.unwrap_or_default().stdout)
        .lines()
        .filter_map(port)
        .filter(|it| *it < 32768)
        .collect()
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
