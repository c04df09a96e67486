//! An operation, as it is being learnt.

use std::collections::BTreeSet;
use std::time::Duration;

use indexmap::IndexMap;
use ordeal_core::config::DraftSection;
use toml::{Table, Value as Toml};

/// How long a read may lag while it is first tried.
pub(super) const FIRST_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default)]
pub(super) struct Step {
    /// The place of its exchange in the recording.
    pub(super) exchange: usize,
    pub(super) name: String,
    /// What it is about, in the singular.
    pub(super) noun: String,
    /// Its method and URL, as a template.
    pub(super) request: String,
    pub(super) lets: IndexMap<String, Let>,
    /// Its headers, its body and its `success`.
    pub(super) keys: Table,
    pub(super) captures: IndexMap<String, String>,
    pub(super) expect: Table,
    /// The steps whose values it uses.
    pub(super) needs: BTreeSet<usize>,
    /// The values of other steps that it sends.
    pub(super) inputs: BTreeSet<String>,
    pub(super) is_write: bool,
    pub(super) is_setup: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Let {
    pub(super) value: Toml,
    pub(super) kind: Kind,
}

/// Why a value has a name. All but the last are guesses, which are taken back in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    /// It varies only while promises are learnt, which shows the sums that follow it.
    Amount(i64),
    /// Its field's name suggests that it has to be new.
    Named,
    /// It looks made up.
    MadeUp,
    /// It repeats an earlier step's value, so that an invariant can name it here.
    Repeated,
}

impl Step {
    /// `patience` is how long a read may lag. Without it, the step is written as it is first tried.
    pub(super) fn text(&self, patience: Option<Duration>) -> String {
        let value = |it: &Let| match it.kind {
            Kind::Amount(most) if patience.is_none() => format!("{{int 1..{}}}", most.max(4)).into(),
            _ => it.value.clone(),
        };
        let mut expect = self.expect.clone();
        let within = patience.unwrap_or(FIRST_PATIENCE).as_secs();
        expect.extend((!expect.is_empty()).then(|| ("within".to_owned(), format!("{within}s").into())));
        let mut keys = Table::from_iter([("name".to_owned(), self.name.clone().into())]);
        keys.extend((self.is_setup && patience.is_some()).then(|| ("setup".to_owned(), true.into())));
        keys.insert("request".to_owned(), self.request.clone().into());
        keys.insert(
            "let".to_owned(),
            Toml::Table(self.lets.iter().map(|(name, it)| (name.clone(), value(it))).collect()),
        );
        keys.extend(self.keys.clone());
        keys.insert("expect".to_owned(), expect.into());
        keys.insert(
            "capture".to_owned(),
            Toml::Table(self.captures.iter().map(|(name, it)| (name.clone(), it.clone().into())).collect()),
        );
        keys.retain(|key, value| {
            ["json", "multipart"].contains(&key) || value.as_table().is_none_or(|it| !it.is_empty())
        });
        format!("\n{}", DraftSection::repeated("operation").with_all(keys))
    }
}
