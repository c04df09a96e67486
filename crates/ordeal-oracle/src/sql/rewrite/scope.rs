//! Which column a name means.

use ordeal_core::config::closest;
use sqlparser::ast::Ident;

use super::{Kinds, Rewriter, Typed};

/// The columns of a table or of a query's result.
#[derive(Clone, Debug, Default)]
pub(in crate::sql) struct Relation {
    pub(super) fields: Vec<Field>,
    /// Tables whose unknown columns it has too.
    pub(super) open: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Field {
    pub(super) name: String,
    pub(super) typed: Typed,
    /// For a column of a result, the SQL that gives it.
    pub(super) sql: String,
    /// A `using` joined it to an earlier column, which `*` and a bare name stand for.
    pub(super) merged: bool,
    pub(super) used: bool,
}

/// The names that one `select` brings in.
#[derive(Default)]
pub(super) struct Scope {
    pub(super) sources: Vec<Source>,
    pub(super) results: Vec<Field>,
}

pub(super) struct Source {
    pub(super) alias: String,
    pub(super) number: usize,
    pub(super) relation: Relation,
}

/// A column that has to be in one of some tables whose columns are not known.
pub(super) struct Guess {
    column: String,
    tables: Vec<String>,
}

/// A name that means nothing. SQLite has the last word on it; this is for the suggestion.
pub(in crate::sql) struct Unresolved {
    pub(in crate::sql) written: String,
    pub(in crate::sql) column: String,
    pub(in crate::sql) double_quoted: bool,
    pub(in crate::sql) known: Vec<String>,
    pub(in crate::sql) tables: Vec<String>,
}

impl Field {
    pub(super) fn new(name: &str, typed: impl Into<Typed>) -> Self {
        Self { name: name.to_owned(), typed: typed.into(), ..Self::default() }
    }

    pub(super) fn is(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }
}

impl Source {
    fn is(&self, qualifier: Option<&Ident>) -> bool {
        qualifier.is_none_or(|qualifier| self.alias.eq_ignore_ascii_case(&qualifier.value))
    }
}

impl Rewriter<'_> {
    pub(super) fn scope(&mut self) -> &mut Scope {
        if self.scopes.is_empty() {
            self.scopes.push(Scope::default());
        }
        let innermost = self.scopes.len() - 1;
        &mut self.scopes[innermost]
    }

    pub(super) fn add_source(&mut self, alias: String, mut relation: Relation) {
        let number = self.next_number();
        relation.fields.iter_mut().for_each(|field| (field.merged, field.used) = (false, false));
        self.scope().sources.push(Source { alias, number, relation });
    }

    /// The known column that a name means.
    pub(super) fn find(&mut self, qualifier: Option<&Ident>, name: &str) -> Option<Typed> {
        // An inner table may have a column of this name that is not known yet.
        let mut shadowed = false;
        for scope in self.scopes.iter_mut().rev() {
            for source in scope.sources.iter_mut().filter(|source| source.is(qualifier)) {
                let visible = |field: &&mut Field| field.is(name) && (qualifier.is_some() || !field.merged);
                if let Some(field) = source.relation.fields.iter_mut().find(visible) {
                    field.used = true;
                    let typed =
                        Typed { source: Some((source.number, field.name.clone())), ..field.typed.clone() };
                    return Some(if shadowed { Kinds::NONE.into() } else { typed });
                }
            }
            let open =
                scope.sources.iter().any(|source| source.is(qualifier) && !source.relation.open.is_empty());
            if qualifier.is_none() {
                if let Some(result) = scope.results.iter().find(|result| result.is(name)) {
                    return Some(result.typed.clone());
                }
                shadowed |= open;
            } else if open {
                return None;
            }
        }
        None
    }

    pub(super) fn column(&mut self, qualifier: Option<&Ident>, name: &Ident) -> Typed {
        self.note_read();
        if let Some(typed) = self.find(qualifier, &name.value) {
            return typed;
        }
        let mut known: Vec<String> = Vec::new();
        let mut tables = Vec::new();
        for scope in self.scopes.iter().rev() {
            let relations =
                scope.sources.iter().filter(|source| source.is(qualifier)).map(|source| &source.relation);
            let open: Vec<String> = relations.clone().flat_map(|relation| relation.open.clone()).collect();
            let fields = relations.clone().flat_map(|relation| &relation.fields);
            if !open.is_empty() {
                let others = relations
                    .filter(|relation| relation.open.is_empty())
                    .flat_map(|relation| &relation.fields);
                self.notes.doubtful |=
                    closest(&name.value, others.map(|field| field.name.as_str())).is_some();
                self.guess(&name.value, open);
                return Kinds::NONE.into();
            }
            for field in fields {
                if !known.contains(&field.name) {
                    known.push(field.name.clone());
                }
                tables.extend(field.typed.origin.iter().map(|(table, _)| table.clone()));
            }
        }
        self.notes.unresolved.push(Unresolved {
            written: qualifier
                .map_or_else(|| name.value.clone(), |table| format!("{}.{}", table.value, name.value)),
            column: name.value.clone(),
            double_quoted: qualifier.is_none() && name.quote_style == Some('"'),
            known,
            tables,
        });
        Kinds::ANY.into()
    }

    pub(super) fn guess(&mut self, column: &str, tables: Vec<String>) {
        self.guesses.push(Guess { column: column.to_owned(), tables });
    }

    /// Gives each guessed column to one table, beginning with those that have no choice.
    pub(super) fn settle_guesses(&mut self) {
        self.guesses.sort_by_key(|guess| guess.tables.len());
        for Guess { column, tables } in self.guesses.drain(..) {
            let guessed = &mut self.notes.guessed;
            if !guessed
                .iter()
                .any(|(table, name)| tables.contains(table) && name.eq_ignore_ascii_case(&column))
            {
                guessed.extend(tables.into_iter().next().map(|table| (table, column)));
            }
        }
    }
}
