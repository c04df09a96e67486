//! What has been learnt, as TOML.

use std::fmt;
use std::time::Duration;

use ordeal_core::config::DraftSection;

use super::Learner;
use super::catalogue::Catalogue;
use super::step::FIRST_PATIENCE;
use crate::names::{is_incidental, unused};
use crate::probe::{Form, Found};
use crate::text::comment;

const LEAST_PATIENCE: u64 = 15;
/// How many tables are kept that no promise reads.
const MOST_OTHER_TABLES: usize = 6;

impl Learner {
    fn found(&self) -> Vec<Found> {
        let names: Vec<&str> =
            self.workload.used().into_iter().map(|at| self.workload.steps[at].name.as_str()).collect();
        self.draft.named_tables(&names)
    }

    pub(super) fn spelling(&self, table: &str) -> String {
        let found = self.found().into_iter().find(|it| it.name == table);
        found.map(|it| it.spelling.trim_matches(['`', '"']).to_owned()).unwrap_or_default()
    }

    pub(super) fn catalogue(&self) -> Catalogue {
        let steps = self.workload.scenarios.iter().flatten().map(|at| &self.workload.steps[*at]);
        Catalogue {
            forms: self.found().into_iter().map(|it| (it.name, it.form)).collect(),
            subjects: steps.filter(|step| step.is_write).map(|step| step.noun.clone()).collect(),
        }
    }

    /// Those that the promises read, of a table that has none while it is empty.
    fn declared_columns(&self, table: &Found) -> Option<Vec<&String>> {
        let promises = self.promises.iter().filter(|it| it.tables.contains(&table.name));
        let rules: String = promises.map(|it| it.rule.to_string()).collect();
        let is_read = |name: &&String| {
            let mut words = rules.split(|c: char| !c.is_alphanumeric() && c != '_');
            !name.contains(super::nested::ARROW)
                && (words.any(|it| it == *name) || rules.contains(&format!("\"{name}\"")))
        };
        let columns: Vec<&String> = self.columns.get(&table.name)?.iter().filter(is_read).collect();
        (table.form.lacks_schema() && !columns.is_empty()).then_some(columns)
    }

    /// Each table's name and section.
    fn tables(&self) -> Vec<(String, String)> {
        let section = || DraftSection::repeated("table");
        let mut tables: Vec<_> = self
            .found()
            .into_iter()
            .map(|it| {
                (
                    it.name.clone(),
                    format!(
                        "\n{}",
                        section().with_all(it.keys()).with("columns", self.declared_columns(&it))
                    ),
                )
            })
            .collect();
        // A database tells more than a list does, and tells it whole.
        let has_database = self.draft.tables.iter().any(|it| match it.form {
            Form::Keys => !is_incidental(&it.name),
            form => matches!(form, Form::Rows | Form::Documents),
        });
        let lists = self.workload.lists.iter().filter(|_| !has_database);
        let mut urls = Vec::new();
        for list in lists {
            let step = &self.workload.steps[list.step];
            let url = step.request.trim_start_matches("GET ");
            if !urls.contains(&url) {
                urls.push(url);
                let is_taken = |name: &str| {
                    tables.iter().any(|it| it.0 == name)
                        || ordeal_oracle::sql_name(name) != name
                        || ordeal_core::config::BUILT_IN_TABLES.contains(&name)
                        || self.workload.steps.iter().any(|it| it.name == name)
                };
                let name = unused(step.name.trim_start_matches("read_"), is_taken);
                let headers =
                    step.keys.get("headers").filter(|it| it.as_table().is_some_and(|it| !it.is_empty()));
                let table = section().with("name", &name).with("http", url).with("rows", &list.rows);
                tables.push((name, format!("\n{}", table.with("headers", headers))));
            }
        }
        tables
    }

    fn is_promised(&self, table: &str) -> bool {
        self.promises.iter().any(|promise| promise.tables.iter().any(|it| it == table))
    }

    fn operations(&self, patience: Option<Duration>) -> String {
        self.workload.used().into_iter().map(|at| self.workload.steps[at].text(patience)).collect()
    }

    pub(super) fn for_rehearsal(&self) -> String {
        let variables = self.draft.catalogues() + &super::stores::variables(&self.draft.services);
        self.draft.settings(None) + &self.operations(None) + &variables
    }

    pub(super) fn with_all_tables(&self) -> String {
        self.draft.probing_config()
            + &self.operations(Some(FIRST_PATIENCE))
            + &self.tables().into_iter().map(|(_, text)| text).collect::<String>()
    }
}

impl fmt::Display for Learner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A service that is killed has to start again within it, and do its work.
        let patience = Duration::from_secs(
            LEAST_PATIENCE
                .max((2 * (self.draft.start_time + self.lag).as_secs()).next_multiple_of(5))
                .min(60),
        );
        f.write_str(&comment(
            "Learnt by `ordeal learn`. Each promise held in every run without faults.\nRead them, and delete any that your application does not make.",
        ))?;
        write!(f, "\n{}{}", self.draft.settings(Some(patience)), self.operations(Some(patience)))?;
        let (steps, mut names) = (&self.workload.steps, Vec::new());
        for scenario in self.workload.scenarios.iter().filter(|_| self.workload.scenarios.len() > 1) {
            let last = scenario.iter().rfind(|at| steps[**at].is_write).unwrap_or(&scenario[0]);
            names.push(unused(&steps[*last].name, |name| names.iter().any(|it| it == name)));
            let listed: Vec<&str> = scenario.iter().map(|at| steps[*at].name.as_str()).collect();
            write!(
                f,
                "\n{}",
                DraftSection::repeated("scenario").with("name", names.last()).with("steps", listed)
            )?;
        }
        let catalogue = self.catalogue();
        let others =
            self.written.iter().filter(|name| !catalogue.is_incidental(name) && !self.is_promised(name));
        let kept: Vec<&String> = others.take(MOST_OTHER_TABLES).collect();
        for (_, text) in
            self.tables().iter().filter(|(name, _)| self.is_promised(name) || kept.contains(&name))
        {
            f.write_str(text)?;
        }
        for promise in &self.promises {
            let section = DraftSection::repeated("invariant").remark("learnt").with("name", &promise.name);
            write!(f, "\n{}", section.with("promise", &promise.sentence).with_all(&promise.rule))?;
        }
        Ok(())
    }
}
