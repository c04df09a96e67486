//! Judges invariants on evidence.
#![allow(missing_docs)]

mod judgement;

use std::collections::BTreeSet;

use ordeal_core::config::ConfigError;
use ordeal_core::{Config, Evidence, Story, Table, Value};

pub use judgement::{Breach, Checked, Judgement, Mismatch};

#[derive(Clone, Debug)]
pub struct Oracle(Vec<String>);

impl Oracle {
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self(config.invariants.iter().map(|invariant| invariant.name.value.clone()).collect()))
    }
    pub fn validate(&self, _: &Evidence) -> Result<(), ConfigError> {
        Ok(())
    }
    pub fn check(&self, _: &Evidence) -> Vec<Checked> {
        let judgement =
            Judgement::Unjudged { reason: "the oracle is not built yet".into(), misconfigured: false };
        self.0.iter().map(|name| Checked { invariant: name.clone(), judgement: judgement.clone() }).collect()
    }
    pub fn reads(&self, _invariant: &str) -> BTreeSet<(String, String)> {
        BTreeSet::new()
    }
    pub fn tables(&self, _invariant: &str) -> BTreeSet<String> {
        BTreeSet::new()
    }
    pub fn load<'a>(&'a self, evidence: &'a Evidence) -> Loaded<'a> {
        Loaded(self, evidence)
    }
}

pub struct Loaded<'a>(&'a Oracle, &'a Evidence);

impl Loaded<'_> {
    pub fn check(&self) -> Vec<Checked> {
        self.0.check(self.1)
    }
    pub fn reads(&self, invariant: &str) -> BTreeSet<(String, String)> {
        self.0.reads(invariant)
    }
    pub fn check_with(&mut self, _table: &str, _edit: &Edit) -> Result<Vec<Checked>, EditError> {
        Ok(self.check())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    Remove { row: usize },
    Duplicate { row: usize },
    Set { row: usize, column: String, value: Value },
}

#[derive(Debug, thiserror::Error)]
#[error("the edit does not fit the table")]
pub struct EditError;

#[derive(Debug, thiserror::Error)]
#[error("the oracle is not built yet")]
pub struct QueryError;

pub fn query(_: &Config, _: &Evidence, _sql: &str) -> Result<Table, QueryError> {
    Err(QueryError)
}

pub fn story(_: &Config, _: &Evidence, keys: &[String], _trial: u32) -> Story {
    Story { keys: keys.to_vec(), ..Story::default() }
}
