//! Makes the tables that are missing, and says how one that is there has the wrong shape.

use super::table::Column;
use super::{Database, Found, Outcome, Rows, Table, windows};

/// The table as it is, or `None` if it is missing. Another shape is an error.
pub(super) fn inspect(database: &mut dyn Database, table: &Table) -> Outcome<Option<Found>> {
    let Some(found) = database.describe(&table.name)? else { return Ok(None) };
    let differences = differences(database, table, &found);
    if differences.is_empty() {
        return Ok(Some(found));
    }
    Err(format!(
        "the table `{}` has another shape: {}. Alter it, or rename it to have a new one made",
        table.name,
        differences.join("; ")
    ))
}

/// Fails if the table could not be made or written. The caller rolls back, and ends the lock.
pub(super) fn try_out(database: &mut dyn Database, table: &Table) -> Outcome<()> {
    let name = &table.name;
    let mut found = inspect(database, table)?;
    if found.is_none() {
        // A trial would fail for a table that another writer is just making.
        database.lock_schema()?;
        found = inspect(database, table)?;
    }
    let Some(found) = found else {
        let made = database.try_out(&create_statement(database, table));
        return made.map_err(|cause| format!("cannot make the table `{name}`: {cause}"));
    };
    let mut present = table.clone();
    present.columns.retain(|column| found.column(&column.name).is_some());
    let failed = |cause| format!("cannot write to the table `{name}`: {cause}");
    database.upsert(&present, &Rows::new(&present)).map_err(failed)?;
    if table.is_rollup() {
        let delete = format!("DELETE FROM {} WHERE 1 = 0", database.quote_table(name));
        database.try_out(&delete).map_err(failed)?;
    }
    Ok(())
}

/// Leaves the table ready to be written. It ends the caller's transaction and begins another.
pub(super) fn prepare(database: &mut dyn Database, table: &Table) -> Outcome<()> {
    if inspect(database, table)?.is_some_and(|found| missing(table, &found).next().is_none()) {
        return Ok(());
    }
    database.lock_schema()?;
    let name = &table.name;
    // Another writer may have got there first.
    match inspect(database, table)? {
        None => {
            if table.is_rollup() {
                windows::forget(database, name)?;
            }
            let made = database.execute(&create_statement(database, table));
            made.map_err(|cause| format!("cannot make the table `{name}`: {cause}"))?;
        }
        Some(found) => {
            for column in missing(table, &found) {
                let (target, added) = (database.quote_table(name), definition(database, column));
                database.execute(&format!("ALTER TABLE {target} ADD COLUMN {added}")).map_err(
                    |cause| format!("cannot add `{}` to the table `{name}`: {cause}", column.name),
                )?;
            }
        }
    }
    database.end_schema("COMMIT")?;
    database.begin()
}

fn missing<'a>(table: &'a Table, found: &'a Found) -> impl Iterator<Item = &'a Column> {
    table.columns.iter().filter(|column| found.column(&column.name).is_none())
}

fn differences(database: &dyn Database, table: &Table, found: &Found) -> Vec<String> {
    let mut differences = found.flaws.clone();
    for Column { name, kind, is_nullable, .. } in &table.columns {
        let wanted = database.type_for(*kind);
        differences.push(match found.column(name) {
            None if table.grows() && *is_nullable => continue,
            None => format!("it lacks the column `{name}` ({wanted})"),
            Some(column) if !database.holds(&column.ty, *kind) => {
                format!("`{name}` is {}, and must be {wanted}", column.ty)
            }
            Some(column) if *is_nullable && !column.is_nullable => {
                format!("`{name}` must allow NULL")
            }
            Some(_) => continue,
        });
    }
    for extra in &found.columns {
        let is_ours = table.columns.iter().any(|column| column.name == extra.name);
        if !is_ours && !extra.is_nullable && !extra.has_default {
            differences.push(format!("the extra column `{}` needs a default", extra.name));
        }
    }
    let key: Vec<_> = table.key_names().collect();
    let is_in_key = |name: &String| key.contains(&name.as_str());
    if found.primary_key.len() != key.len() || !found.primary_key.iter().all(is_in_key) {
        differences.push(format!("its primary key must be ({})", key.join(", ")));
    }
    differences
}

fn create_statement(database: &dyn Database, table: &Table) -> String {
    let columns: Vec<_> = table.columns.iter().map(|each| definition(database, each)).collect();
    let key: Vec<_> = table.key_names().map(|name| database.quote(name)).collect();
    format!(
        "CREATE TABLE {} ({}, PRIMARY KEY ({})) {}",
        database.quote_table(&table.name),
        columns.join(", "),
        key.join(", "),
        database.table_options()
    )
}

fn definition(database: &dyn Database, column: &Column) -> String {
    let nulls = if column.is_nullable { "NULL" } else { "NOT NULL" };
    format!("{} {} {nulls}", database.quote(&column.name), database.type_for(column.kind))
}
