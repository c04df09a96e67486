//! The draft as TOML.

use std::fmt;
use std::fmt::Write;
use std::time::Duration;

use ordeal_core::config::{BUILT_IN_TABLES, DraftSection};
use ordeal_core::template::Template;
use ordeal_oracle::sql_name;
use toml::{Table, Value as Toml};

use crate::names::identifier;
use crate::openapi::{Api, Operation};
use crate::probe::Found;
use crate::services::Web;
use crate::{Draft, invariants};

const MOST_TABLES: usize = 12;

/// Whatever a name holds, no line of it escapes the comment.
pub(crate) fn comment(text: &str) -> String {
    text.lines()
        .map(|line| format!("# {}", line.replace(char::is_control, " ")).trim_end().to_owned() + "\n")
        .collect()
}

impl fmt::Display for Draft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("# What a client does, and what must stay true after any fault.\n")?;
        f.write_str(
            "# `ordeal check` validates this file, and `ordeal explore` puts it to the test.\n\n[app]\n",
        )?;
        if !self.files.is_empty() {
            writeln!(f, "compose = {}", Toml::from(self.files.clone()))?;
        }
        let ready = self.ready();
        match (&ready[..], self.webs.first()) {
            ([], Some(web)) => writeln!(
                f,
                "# ready = [\"{}/health\"]    # URLs that answer 2xx once the app works",
                web.origin()
            )?,
            _ => writeln!(f, "ready = {}", Toml::from(ready))?,
        }
        self.start_within().iter().try_for_each(|wait| writeln!(f, "start_within = {wait}"))?;
        f.write_str("recover_within = \"15s\"    # after a fault, the time for the app to work again\n")?;
        if !self.spare.is_empty() {
            let faults = DraftSection::single("faults").with("spare", &self.spare);
            write!(f, "\n{}", faults.remark("tools that no fault needs to touch"))?;
        }
        match (&self.api, self.webs.first()) {
            (Some(api), _) => api.write(f, &self.webs)?,
            (None, Some(web)) => first_operations(f, web)?,
            (None, None) => {}
        }
        self.evidence(f)
    }
}

fn first_operations(f: &mut impl Write, web: &Web) -> fmt::Result {
    let origin = web.origin();
    f.write_str(
        "\n# Services are called by their names and their own ports. Nothing has to be published.\n",
    )?;
    if web.port_is_guessed {
        writeln!(f, "# The port of {} is a guess. `ordeal init --probe` finds it out.", web.name)?;
    }
    let request = format!("GET {origin}{}", Template::escape(web.health.as_deref().unwrap_or("/")));
    let mut ping = DraftSection::repeated("operation").with("name", "ping").with("request", request);
    if web.health.is_none() {
        let any = toml::toml! { status = [200, 204, 301, 302, 401, 403, 404, 405] };
        ping = ping.with("expect", any).remark("any sign of life");
    }
    write!(f, "{ping}")?;
    f.write_str("\n# Defects hide in writes. Put one of yours in place of `ping`, with a key that is new in each pass:\n")?;
    f.write_str(&comment(&format!(
        "[[operation]]\nname = \"place_order\"\nrequest = \"POST {origin}/orders\"\nlet = {{ ref = \"{{uuid}}\" }}\n\
         json = {{ ref = \"{{ref}}\" }}\nexpect = {{ status = 201 }}"
    )))
}

impl Draft {
    fn evidence(&self, f: &mut impl Write) -> fmt::Result {
        let operations: Vec<&Operation> = self.api.iter().flat_map(|api| &api.operations).collect();
        let mut tables = self.named_tables(&operations.iter().map(|it| it.name.as_str()).collect::<Vec<_>>());
        tables.sort_by_cached_key(|table| std::cmp::Reverse(table.weight(&operations)));
        let rest: Vec<String> =
            tables.split_off(MOST_TABLES.min(tables.len())).into_iter().map(|it| it.name).collect();
        for table in &tables {
            let columns = ordeal_core::text::excerpt(&table.columns.join(", "), 90);
            write!(f, "\n{}", DraftSection::repeated("table").remark(&columns).with_all(table.keys()))?;
        }
        if !rest.is_empty() {
            write!(
                f,
                "\n{}",
                comment(&format!("The app also has: {}", ordeal_core::text::excerpt(&rest.join(", "), 400)))
            )?;
        }
        let mut examples = ["orders"].into_iter().filter(|name| tables.iter().all(|it| it.name != *name));
        for store in self.stores.iter().filter(|store| tables.iter().all(|table| table.store != **store)) {
            let (name, keys) = match store.kind {
                "redis" => (identifier(&store.service) + "_keys", Some("*")),
                _ => (
                    examples.next().map_or_else(|| identifier(&store.service) + "_rows", str::to_owned),
                    None,
                ),
            };
            let hint = if self.was_probed || store.kind == "redis" {
                ""
            } else {
                " `ordeal init --probe` lists them."
            };
            let table = DraftSection::repeated("table").with("name", name);
            let table = table.with(store.kind, &store.address).with("keys", keys);
            write!(
                f,
                "\n{}",
                comment(&format!(
                    "Invariants are judged on tables, such as those of {}.{hint}\n{table}",
                    store.service
                ))
            )?;
        }
        let proposals = invariants::propose(&tables, &operations);
        if proposals.is_empty() {
            let example = "[[invariant]]\nname = \"orders_are_kept\"\npromise = \"An acknowledged order is stored, once\"\n\
                           acknowledged = [\"place_order.ref\", \"orders.ref\"]";
            return write!(f, "\n{}", comment(&format!("A promise that no fault may break:\n{example}")));
        }
        write!(
            f,
            "\n{}",
            comment(&format!(
                "The names suggest these promises. Uncomment those that are true.\n{}",
                proposals.join("\n")
            ))
        )
    }

    /// With names that are fit for SQL, and that nothing else has.
    pub(crate) fn named_tables(&self, operations: &[&str]) -> Vec<Found> {
        let mut taken: Vec<String> =
            BUILT_IN_TABLES.iter().chain(&["ping"]).map(|name| (*name).to_owned()).collect();
        let stubs = self.inherited.get("stub").and_then(Toml::as_array).into_iter().flatten();
        let of_stubs = stubs.filter_map(|stub| stub.get("table")?.as_str());
        taken.extend(operations.iter().copied().chain(of_stubs).map(str::to_owned));
        let name = |table: &Found| {
            let mut name = identifier(&table.name);
            // An invariant would have to quote `order`.
            name.extend((sql_name(&name) != name).then_some('s'));
            while taken.contains(&name) {
                name = identifier(&format!("{} {name}", table.store.service));
            }
            taken.extend([name.clone(), format!("{name}_before")]);
            Found { name, ..table.clone() }
        };
        self.tables.iter().map(name).collect()
    }

    fn ready(&self) -> Vec<String> {
        self.webs
            .iter()
            .filter_map(|web| Some(Template::escape(&(web.origin() + web.health.as_ref()?))))
            .collect()
    }

    /// Only for an app that the usual time may be too short for.
    fn start_within(&self) -> Option<Toml> {
        let seconds = (3 * self.start_time.as_secs()).next_multiple_of(30);
        (seconds > 60).then(|| format!("{seconds}s").into())
    }

    /// The sections that say how the app is run. Those that were inherited win.
    pub(crate) fn settings(&self, recover_within: Option<Duration>) -> String {
        let (ready, list) =
            (self.ready(), |items: &[String]| (!items.is_empty()).then(|| Toml::from(items.to_vec())));
        let own = [
            ("compose", list(&self.files)),
            ("ready", list(&ready).filter(|_| self.was_probed)),
            (
                "start_within",
                self.start_within()
                    .or((!self.was_probed).then(|| format!("{}s", self.wait.as_secs().max(60)).into())),
            ),
            ("recover_within", recover_within.map(|it| format!("{}s", it.as_secs()).into())),
        ];
        let mut sections = self.inherited.clone();
        let mut app: Table =
            own.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect();
        app.extend(sections.remove("app").and_then(|it| it.as_table().cloned()).unwrap_or_default());
        let spare = list(&self.spare)
            .map(|spare| ("faults".to_owned(), Table::from_iter([("spare".to_owned(), spare)]).into()));
        Table::from_iter([("app".to_owned(), app.into())].into_iter().chain(spare).chain(sections))
            .to_string()
    }
}

impl Api {
    fn write(&self, f: &mut impl Write, webs: &[Web]) -> fmt::Result {
        let web = webs.iter().find(|web| Some(&web.name) == self.service.as_ref()).or(webs.first());
        let origin = web
            .map(|web| format!("http://{}:{}", web.name, self.port.unwrap_or(web.port)))
            .unwrap_or_default();
        if let Some(web) = web.filter(|web| web.port_is_guessed && self.port.is_none()) {
            writeln!(f, "\n# The port of {} is a guess. `ordeal init --probe` finds it out.", web.name)?;
        }
        for operation in &self.operations {
            let request =
                format!("{} {origin}{}{}", operation.method, Template::escape(&self.prefix), operation.path);
            let section = DraftSection::repeated("operation").with("name", &operation.name);
            write!(f, "\n{}", section.with("request", request).with_all(&operation.keys))?;
            f.write_str(&comment(&operation.advice.join("\n")))?;
        }
        for steps in self.scenarios.iter().filter(|_| self.scenarios.len() > 1) {
            let name = steps
                .iter()
                .rfind(|step| self.operations.iter().any(|it| it.name == **step && it.method != "GET"));
            let name = name.or(steps.first()).map_or("", String::as_str);
            write!(f, "\n{}", DraftSection::repeated("scenario").with("name", name).with("steps", steps))?;
        }
        if !self.left_out.is_empty() {
            write!(
                f,
                "\n{}",
                comment(&format!(
                    "Not drafted: {}",
                    ordeal_core::text::excerpt(&self.left_out.join(", "), 400)
                ))
            )?;
        }
        Ok(())
    }
}
