//! Turns what the user wrote into a [`Query`], with errors that name the clause.

use bidtally_expr::{Expr, Layout, Scope, Type, nearest};
use bidtally_plan::Rollup;

use super::{Chosen, Clauses, LIMIT_MAX, Query, QueryError, Sort, Timeline};
use crate::WINDOW_COLUMN;

/// Twice the longest name. Finding the nearest takes time in proportion to the length.
const NAME_BYTES_MAX: usize = 256;

impl Query {
    /// Checks the names and types. The only error is [`QueryError::Invalid`].
    pub fn new(rollup: &Rollup, clauses: Clauses) -> Result<Self, QueryError> {
        let keys = rollup.keys.iter().map(|key| (key.name.as_str(), key.ty));
        let measures = rollup
            .measures
            .iter()
            .map(|one| (one.name.as_str(), one.total_type().in_expressions()));
        let mut layout = Layout::default();
        let columns = [(WINDOW_COLUMN, Type::Time)].into_iter().chain(keys).chain(measures);
        let mut query = Self {
            rollup: rollup.clone(),
            columns: columns.map(|(name, ty)| (name.into(), layout.add_column(0, ty))).collect(),
            layout,
            by: (0..=rollup.keys.len()).collect(),
            order: Vec::new(),
            limit: clauses.limit,
            window_filter: Vec::new(),
            key_filter: Vec::new(),
            total_filter: Vec::new(),
            per: None,
            chosen: Chosen::default(),
            timeline: Timeline::new(rollup, clauses)?,
            fills: clauses.fill,
        };
        let within = |clause| move |cause| QueryError::Invalid(format!("in `{clause}`, {cause}"));
        if let Some(by) = clauses.by {
            query.by = query.read_by(by).map_err(within("by"))?;
        }
        query.order = query.read_order(clauses.order.unwrap_or("")).map_err(within("order"))?;
        query.per =
            clauses.per.map(|per| query.read_per(per)).transpose().map_err(within("per"))?;
        if let Some(sql) = clauses.filter.filter(|sql| !sql.trim().is_empty()) {
            query.read_filter(sql).map_err(within("where"))?;
        }
        if query.total_filter.is_empty() {
            query.per = None;
        } else if query.per.is_some() {
            query.total_filter.clear();
        }
        if query.fills && query.columns_read(&query.key_filter).contains(&0) {
            return Err(QueryError::Invalid(format!(
                "with `fill`, one term of `where` cannot test both `{WINDOW_COLUMN}` and a key; join \
                 the two conditions with AND"
            )));
        }
        if clauses.limit.is_some_and(|limit| !(1..=LIMIT_MAX).contains(&limit)) {
            return Err(QueryError::Invalid(format!("`limit` is from 1 to {LIMIT_MAX}")));
        }
        Ok(query)
    }

    fn read_by(&self, list: &str) -> Result<Vec<usize>, String> {
        let mut by = Vec::new();
        for name in items(list) {
            let column = self.column_named(name)?;
            if column >= self.first_measure() {
                let choices = self.names(0..self.first_measure());
                return Err(format!("`{name}` is a measure; choose from {choices}"));
            }
            if by.contains(&column) {
                return Err(format!("`{name}` is listed twice"));
            }
            by.push(column);
        }
        Ok(by)
    }

    fn read_per(&self, list: &str) -> Result<Vec<usize>, String> {
        let first_measure = self.first_measure();
        for name in items(list) {
            if !(1..first_measure).contains(&self.column_named(name)?) {
                return Err(format!("`{name}` is not one of the rollup's keys"));
            }
        }
        self.read_by(list)
    }

    fn read_order(&self, list: &str) -> Result<Vec<Sort>, String> {
        let mut order = Vec::<Sort>::new();
        for item in items(list) {
            let is_name = self.columns.iter().any(|(name, _)| name == item);
            let (name, is_descending) = if is_name { (item, false) } else { direction(item)? };
            let column = self.column_named(name)?;
            if !self.output().any(|shown| shown == column) {
                return Err(format!("`{name}` is not in the answer; add it to `by`"));
            }
            if order.iter().any(|sort| sort.column == column) {
                return Err(format!("`{name}` is listed twice"));
            }
            order.push(Sort { column, is_descending });
        }
        for &column in &self.by {
            if !order.iter().any(|sort| sort.column == column) {
                order.push(Sort { column, is_descending: false });
            }
        }
        Ok(order)
    }

    /// Each term of an `AND` applies as early as it can.
    fn read_filter(&mut self, sql: &str) -> Result<(), String> {
        let functions = &self.rollup.functions;
        let scope = Scope { layout: &self.layout, fields: &self.columns, lookups: &[], functions };
        let times = self.timeline.clock.time_format();
        let condition =
            Expr::compile_for_query(sql, &scope, &times).map_err(|error| match &error.help {
                Some(help) => format!("{error}; {help}"),
                None => error.to_string(),
            })?;
        if let Some(ty) = condition.ty().filter(|&ty| ty != Type::Bool) {
            return Err(format!("expected a condition, and this gives {ty}"));
        }
        let grouped_by = self.per.as_ref().unwrap_or(&self.by);
        for term in condition.conjuncts() {
            let read = self.columns_read(std::slice::from_ref(&term));
            let last = read.last().copied().unwrap_or(0);
            let is_dropped =
                |&&column: &&usize| column < self.first_measure() && !grouped_by.contains(&column);
            if last == 0 {
                self.window_filter.push(term);
            } else if last < self.first_measure() {
                self.key_filter.push(term);
            } else if let Some(&dropped) = read.iter().find(is_dropped) {
                let advice = match (&self.per, dropped) {
                    (None, _) => "add it to `by`, or ",
                    (Some(_), 0) => "",
                    (Some(_), _) => "add it to `per`, or ",
                };
                let (measure, dropped) = (&self.columns[last].0, &self.columns[dropped].0);
                return Err(format!(
                    "`{measure}` is tested after grouping, when `{dropped}` is gone; {advice}join \
                     the two conditions with AND"
                ));
            } else {
                self.total_filter.push(term);
            }
        }
        Ok(())
    }

    fn column_named(&self, name: &str) -> Result<usize, String> {
        let known = || self.columns.iter().map(|(name, _)| name.as_str());
        known().position(|known| known == name).ok_or_else(|| {
            let name = &name[..name.floor_char_boundary(NAME_BYTES_MAX)];
            match nearest(name, known()) {
                Some(near) => format!("unknown column `{name}`; did you mean `{near}`?"),
                None => {
                    let all = self.names(0..self.columns.len());
                    format!("unknown column `{name}`; the rollup has {all}")
                }
            }
        })
    }

    fn names(&self, columns: std::ops::Range<usize>) -> String {
        self.columns[columns].iter().map(|(name, _)| &name[..]).collect::<Vec<_>>().join(", ")
    }
}

pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// The name, and whether it descends.
fn direction(item: &str) -> Result<(&str, bool), String> {
    let Some((name, word)) = item.rsplit_once([' ', ':']) else {
        return Ok(item.strip_prefix('-').map_or((item, false), |name| (name, true)));
    };
    match word.to_ascii_lowercase().as_str() {
        "asc" => Ok((name.trim_end(), false)),
        "desc" => Ok((name.trim_end(), true)),
        _ => Err(format!("expected `name`, `-name`, `name asc` or `name desc`, found `{item}`")),
    }
}
