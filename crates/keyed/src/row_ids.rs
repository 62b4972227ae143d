//! Names each row by its record, so that it gets the same id whenever it is made.

use bidtally_plan::{Operator, Plan};
use xxhash_rust::xxh3::Xxh3;

use crate::Record;

/// The ids of one operator's rows. Records that are alike must come one after another.
#[derive(Clone)]
pub struct RowIds {
    operator: u64,
    /// If there is one, it goes into each id with the record's arrival.
    salt: Option<u64>,
    /// Whether a `dedup` has made sure that no two records with a key are alike.
    are_distinct: bool,
    last: u128,
    /// How many records before this one were alike.
    twins: u64,
}

impl RowIds {
    /// A server needs a `salt`, since records that are alike may come at any time. A run sorts
    /// them all together.
    pub fn new(plan: &Plan, operator: &Operator, salt: Option<u64>) -> Self {
        let first = plan.operators_behind(operator.stream).last().filter(|it| it.join.is_none());
        let are_distinct =
            first.is_some_and(|dedup| dedup.key.iter().all(|it| operator.key.contains(it)));
        Self { operator: operator.id, salt, are_distinct, last: 0, twins: 0 }
    }

    /// The id of a record's row. It does not depend on the record's match.
    pub fn of(&mut self, record: Record) -> u128 {
        let mut hasher = Xxh3::with_seed(self.operator);
        hasher.update(&record.hash.to_le_bytes());
        hasher.update(record.body);
        if let Some(salt) = self.salt.filter(|_| !(self.are_distinct && record.has_key())) {
            hasher.update([salt.to_le_bytes(), record.at.to_le_bytes()].as_flattened());
        }
        let content = hasher.digest128();
        let is_twin = std::mem::replace(&mut self.last, content) == content;
        self.twins = if is_twin { self.twins + 1 } else { 0 };
        hasher.update(&self.twins.to_le_bytes());
        hasher.digest128()
    }
}
