//! Refuses the names that no quoting can make into a table or a column of its own.

use super::{Outcome, Table};

/// PostgreSQL cuts a longer name short. MySQL takes one byte more.
const NAME_BYTES_MAX: usize = 63;

/// Says what else a database has against a column's name.
pub(crate) type NameRules = fn(&str) -> Option<&'static str>;

pub(super) fn check_rollup(table: &Table, earlier: &[Table], rules: NameRules) -> Outcome<()> {
    let folded = Table { name: table.name.to_lowercase(), ..table.clone() };
    if !folded.is_rollup() {
        return Err("the sink has a table of its own by that name".into());
    }
    if let Some(twin) = earlier.iter().find(|other| other.name.to_lowercase() == folded.name) {
        return Err(format!("its name differs from `{}` only by case", twin.name));
    }
    check_table(table, rules)
}

pub(super) fn check_table(table: &Table, rules: NameRules) -> Outcome<()> {
    if table.name.len() > NAME_BYTES_MAX {
        return Err(format!("its name is longer than {NAME_BYTES_MAX} bytes"));
    }
    let names: Vec<_> = table.columns.iter().map(|column| column.name.as_str()).collect();
    for (index, name) in names.iter().enumerate() {
        if name.len() > NAME_BYTES_MAX {
            return Err(format!("the name `{name}` is longer than {NAME_BYTES_MAX} bytes"));
        }
        if let Some(objection) = rules(name) {
            return Err(format!("the name `{name}` {objection}"));
        }
        match names[..index].iter().find(|other| other.to_lowercase() == name.to_lowercase()) {
            Some(twin) if twin == name => {
                return Err(format!("the sink has a column of its own named `{name}`"));
            }
            Some(twin) => {
                return Err(format!("the columns `{twin}` and `{name}` differ only by case"));
            }
            None => {}
        }
    }
    Ok(())
}
