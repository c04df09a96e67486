//! Rewrites queries, their sources and their clauses.

use sqlparser::ast::{
    Distinct, Expr, FunctionArg, FunctionArgExpr, GroupByExpr, Ident, JoinConstraint, JoinOperator,
    LimitClause, NamedWindowExpr, ObjectName, OrderBy, OrderByKind, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind, SetExpr, SetQuantifier, TableAlias, TableFactor, TableWithJoins, Value,
};

use super::compare::{certain_mismatch, guard_result};
use super::scope::{Field, Relation, Scope};
use super::{Kinds, Rewriter, Rewritten, SqlError, Typed, as_written, raw, unsupported};
use crate::sql::functions::CAST_HELP;
use crate::sql::parse::only_reads;
use crate::sql::quote_name;

/// The columns of `json_each` and `json_tree`.
const JSON_ROW: [(&str, Kinds); 8] = [
    ("key", Kinds::JSON),
    ("value", Kinds::JSON),
    ("type", Kinds::TEXT),
    ("atom", Kinds::JSON),
    ("id", Kinds::NUMBER),
    ("parent", Kinds::NUMBER),
    ("fullkey", Kinds::TEXT),
    ("path", Kinds::TEXT),
];

impl Rewriter<'_> {
    pub(in crate::sql) fn query(&mut self, query: &mut Query) -> Rewritten<Relation> {
        let outer = self.common_tables.len();
        for table in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            // Inside itself, its columns can hold anything.
            let names = if table.alias.columns.is_empty() {
                result_names(&table.query.body)
            } else {
                table.alias.columns.iter().map(|column| column.name.value.clone()).collect()
            };
            let fields = names.iter().map(|name| Field::new(name, Kinds::ANY)).collect();
            let name = table.alias.name.value.clone();
            self.common_tables.push((name.clone(), Relation { fields, open: Vec::new() }));
            let mut relation = self.query(&mut table.query)?;
            if !table.alias.columns.is_empty() {
                let known = if relation.open.is_empty() { &relation.fields[..] } else { &[] };
                let typed =
                    |index: usize| known.get(index).map_or(Kinds::NONE.into(), |field| field.typed.clone());
                let fields =
                    names.iter().enumerate().map(|(index, name)| Field::new(name, typed(index))).collect();
                relation = Relation { fields, open: Vec::new() };
            }
            self.common_tables.pop();
            self.common_tables.push((name, relation));
        }
        let relation = self.body(&mut query.body, query.order_by.as_mut())?;
        let limits = match &mut query.limit_clause {
            Some(LimitClause::LimitOffset { limit, offset, .. }) => {
                [limit.as_mut(), offset.as_mut().map(|offset| &mut offset.value)]
            }
            Some(LimitClause::OffsetCommaLimit { offset, limit }) => [Some(offset), Some(limit)],
            None => [None, None],
        };
        for limit in limits.into_iter().flatten() {
            self.expr(limit)?;
        }
        self.common_tables.truncate(outer);
        Ok(relation)
    }

    fn body(&mut self, body: &mut SetExpr, order_by: Option<&mut OrderBy>) -> Rewritten<Relation> {
        match body {
            SetExpr::Select(select) => {
                self.scopes.push(Scope::default());
                let relation = self.select(select, order_by)?;
                self.scopes.pop();
                if select.distinct == Some(Distinct::Distinct) {
                    for (index, field) in relation.fields.iter().enumerate() {
                        if field.typed.kinds.is_mixed() {
                            guard_result(body, index, &self.uniform(&format!("distinct {}", field.name)))?;
                        }
                    }
                }
                Ok(relation)
            }
            SetExpr::Query(query) => self.query(query),
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let (mut relation, other) = (self.body(left, None)?, self.body(right, None)?);
                // Columns that are not known have no positions.
                let aligned = relation.open.is_empty() && other.open.is_empty();
                for (index, (field, other)) in relation.fields.iter_mut().zip(&other.fields).enumerate() {
                    let (these, those) = (field.typed.kinds, other.typed.kinds);
                    field.typed = (these | those).into();
                    if aligned && *set_quantifier != SetQuantifier::All && (these | those).is_mixed() {
                        let comparison =
                            format!("{} {} {}", field.name, op.to_string().to_lowercase(), other.name);
                        certain_mismatch(these, those, &comparison)?;
                        let guard = self.uniform(&comparison);
                        guard_result(left, index, &guard)?;
                        guard_result(right, index, &guard)?;
                    }
                }
                Ok(relation)
            }
            SetExpr::Values(values) => {
                let mut fields: Vec<Field> = Vec::new();
                for (index, value) in
                    values.rows.iter_mut().flat_map(|row| row.content.iter_mut().enumerate())
                {
                    if fields.len() == index {
                        fields.push(Field::new(&format!("column{}", index + 1), Kinds::NONE));
                    }
                    fields[index].typed.kinds |= self.expr(value)?.kinds;
                }
                Ok(Relation { fields, open: Vec::new() })
            }
            _ => Err(only_reads()),
        }
    }

    fn select(&mut self, select: &mut Select, order_by: Option<&mut OrderBy>) -> Rewritten<Relation> {
        let mut conditions = Vec::new();
        for from in &mut select.from {
            self.sources(from, &mut conditions)?;
        }
        let mut result = Relation::default();
        for item in &mut select.projection {
            self.result_item(item, &mut result)?;
        }
        self.scope().results.clone_from(&result.fields);
        for condition in conditions.into_iter().chain(&mut select.selection).chain(&mut select.having) {
            self.expr(condition)?;
        }
        if let GroupByExpr::Expressions(terms, _) = &mut select.group_by {
            for term in terms {
                let clause = format!("group by {}", as_written(term));
                let (typed, sql) = match by_position(term, &result) {
                    Some(field) => (field.typed.clone(), field.sql.clone()),
                    None => (self.expr(term)?, term.to_string()),
                };
                self.notes.join_keys.extend(typed.origin);
                if typed.kinds.is_mixed() {
                    *term = self.uniform(&clause).around(&sql);
                }
            }
        }
        for window in &mut select.named_window {
            if let NamedWindowExpr::WindowSpec(window) = &mut window.1 {
                self.window(window)?;
            }
        }
        if let Some(OrderBy { kind: OrderByKind::Expressions(terms), .. }) = order_by {
            for term in terms.iter_mut().map(|term| &mut term.expr) {
                let named =
                    |field: &&Field| matches!(&*term, Expr::Identifier(name) if field.is(&name.value));
                match by_position(term, &result).or_else(|| result.fields.iter().find(named)) {
                    Some(field) if field.typed.kinds.may_be_wide() => {
                        *term = raw(format!("ordeal_sort_key({})", field.sql));
                    }
                    Some(_) => {}
                    None => self.sort_term(term)?,
                }
            }
        }
        Ok(result)
    }

    fn result_item(&mut self, item: &mut SelectItem, result: &mut Relation) -> Rewritten {
        let only = match item {
            SelectItem::UnnamedExpr(expr) => {
                // Rewriting must not change what the column is called.
                let alias = Ident::with_quote('`', default_name(expr));
                *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
                return self.result_item(item, result);
            }
            SelectItem::ExprWithAlias { expr, alias } => {
                let typed = self.expr(expr)?;
                result.fields.push(Field { sql: expr.to_string(), ..Field::new(&alias.value, typed) });
                return Ok(());
            }
            SelectItem::Wildcard(_) => None,
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                Some(plain(name))
            }
            other => return Err(unsupported(other)),
        };
        for source in &self.scope().sources {
            if only.as_ref().is_some_and(|only| !only.eq_ignore_ascii_case(&source.alias)) {
                continue;
            }
            let qualifier =
                if source.alias.is_empty() { String::new() } else { quote_name(&source.alias) + "." };
            let fields = source.relation.fields.iter().filter(|field| only.is_some() || !field.merged);
            result.fields.extend(fields.map(|field| Field {
                sql: format!("{qualifier}{}", quote_name(&field.name)),
                ..field.clone()
            }));
            result.open.extend(source.relation.open.iter().cloned());
        }
        Ok(())
    }

    /// Brings sources into scope. Their `on` conditions wait, since they can name any of them.
    fn sources<'q>(&mut self, from: &'q mut TableWithJoins, conditions: &mut Vec<&'q mut Expr>) -> Rewritten {
        self.source(&mut from.relation, conditions)?;
        for join in &mut from.joins {
            let left = self.scope().sources.len();
            self.source(&mut join.relation, conditions)?;
            let (JoinOperator::Join(constraint)
            | JoinOperator::Inner(constraint)
            | JoinOperator::Left(constraint)
            | JoinOperator::LeftOuter(constraint)
            | JoinOperator::Right(constraint)
            | JoinOperator::RightOuter(constraint)
            | JoinOperator::FullOuter(constraint)
            | JoinOperator::CrossJoin(constraint)) = &mut join.join_operator
            else {
                return Err(unsupported("this kind of join"));
            };
            match constraint {
                JoinConstraint::On(condition) => conditions.push(condition),
                JoinConstraint::Using(names) => {
                    names.iter().try_for_each(|name| self.using(left, &plain(name)))?
                }
                JoinConstraint::None => {}
                _ => {
                    return Err(SqlError::new(
                        "a natural join matches every row with every other if a column is renamed",
                    )
                    .help("name the columns, with `using (...)` or `on`")
                    .at("natural"));
                }
            }
        }
        Ok(())
    }

    fn source<'q>(&mut self, factor: &'q mut TableFactor, conditions: &mut Vec<&'q mut Expr>) -> Rewritten {
        let alias_of = |alias: &Option<TableAlias>| alias.as_ref().map(|alias| alias.name.value.clone());
        match factor {
            TableFactor::Table { name, alias, args, .. } => {
                let name = plain(name);
                let relation = match args {
                    Some(args) => self.json_rows(&name, &mut args.args)?,
                    None => self.table(&name)?,
                };
                self.add_source(alias_of(alias).unwrap_or(name), relation);
            }
            TableFactor::Derived { subquery, alias, .. } => {
                // It cannot see the sources beside it.
                let beside = std::mem::take(self.scope());
                let relation = self.query(subquery)?;
                *self.scope() = beside;
                self.add_source(alias_of(alias).unwrap_or_default(), relation);
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                self.sources(table_with_joins, conditions)?
            }
            other => return Err(unsupported(other)),
        }
        Ok(())
    }

    fn table(&mut self, name: &str) -> Rewritten<Relation> {
        if let Some((_, relation)) =
            self.common_tables.iter().rfind(|(known, _)| known.eq_ignore_ascii_case(name))
        {
            return Ok(relation.clone());
        }
        let schema = self.catalog.require(name)?;
        self.notes.tables.insert(schema.name.clone());
        self.note_read();
        let field = |(column, kinds): &(String, Kinds)| {
            Field::new(
                column,
                Typed { origin: Some((schema.name.clone(), column.clone())), ..(*kinds).into() },
            )
        };
        let open = schema.open.then(|| schema.name.clone());
        Ok(Relation { fields: schema.columns.iter().map(field).collect(), open: open.into_iter().collect() })
    }

    fn json_rows(&mut self, name: &str, arguments: &mut [FunctionArg]) -> Rewritten<Relation> {
        let known = ["json_each", "json_tree"];
        if !known.contains(&name.to_ascii_lowercase().as_str()) {
            return Err(SqlError::new(format!("there is no table function `{name}`"))
                .suggest(name, known)
                .at(name));
        }
        for argument in arguments {
            let FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) = argument else {
                return Err(unsupported(argument));
            };
            self.expr(argument)?;
        }
        Ok(Relation {
            fields: JSON_ROW.map(|(name, kinds)| Field::new(name, kinds)).into(),
            open: Vec::new(),
        })
    }

    /// Joins a column of the first `left` sources to its namesake in the rest.
    fn using(&mut self, left: usize, name: &str) -> Rewritten {
        let mut sources = std::mem::take(&mut self.scope().sources);
        let (left, right) = sources.split_at_mut(left);
        let [left, right] = [left, right].map(|side| {
            let open: Vec<String> = side.iter().flat_map(|source| source.relation.open.clone()).collect();
            let field =
                side.iter_mut().flat_map(|source| &mut source.relation.fields).find(|field| field.is(name));
            match field.as_ref().map(|field| field.typed.origin.clone()) {
                Some(origin) => {
                    self.notes.using.extend(origin.clone());
                    self.notes.join_keys.extend(origin);
                }
                None => {
                    self.notes.using.extend(open.first().map(|table| (table.clone(), name.to_owned())));
                    self.guess(name, open);
                }
            }
            field
        });
        if let (Some(left), Some(right)) = (left, right) {
            let clause = format!("using ({name})");
            certain_mismatch(left.typed.kinds, right.typed.kinds, &clause)?;
            left.typed.kinds |= right.typed.kinds;
            right.merged = true;
            if left.typed.kinds.is_mixed() {
                return Err(SqlError::new(format!("`{clause}` may compare text with a number"))
                    .help(format!("join with `on`, and {CAST_HELP}"))
                    .at(clause));
            }
        }
        self.scope().sources = sources;
        Ok(())
    }
}

/// A name without its quotes.
pub(super) fn plain(name: &ObjectName) -> String {
    let parts =
        name.0.iter().map(|part| part.as_ident().map_or_else(|| part.to_string(), |part| part.value.clone()));
    parts.collect::<Vec<_>>().join(".")
}

fn default_name(expr: &Expr) -> String {
    match expr {
        Expr::Identifier(name) => name.value.clone(),
        Expr::CompoundIdentifier(parts) => parts.last().map(|name| name.value.clone()).unwrap_or_default(),
        Expr::Nested(inner) => default_name(inner),
        other => as_written(other),
    }
}

fn result_names(body: &SetExpr) -> Vec<String> {
    let name = |item: &SelectItem| match item {
        SelectItem::UnnamedExpr(expr) => Some(default_name(expr)),
        SelectItem::ExprWithAlias { alias, .. } => Some(alias.value.clone()),
        _ => None,
    };
    match body {
        SetExpr::Select(select) => select.projection.iter().filter_map(name).collect(),
        SetExpr::SetOperation { left, .. } => result_names(left),
        _ => Vec::new(),
    }
}

/// The column that `group by 2` or `order by 2` means.
fn by_position<'r>(term: &Expr, result: &'r Relation) -> Option<&'r Field> {
    let Expr::Value(literal) = term else { return None };
    let Value::Number(position, _) = &literal.value else { return None };
    result.fields.get(position.parse::<usize>().ok()?.checked_sub(1)?)
}
