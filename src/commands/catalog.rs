//! Reads a TOML catalog of accounts and campaigns, and checks all of it.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use bidtally_ledger::{Catalog, Change};
use toml::de::{DeTable, DeValue};

use super::{Usage, read_text};

/// A catalog that has no fault of its own.
pub struct CatalogFile {
    pub catalog: Catalog,
    /// The accounts that campaigns name and the file lacks, each with a place that names it.
    pub outside_accounts: BTreeMap<String, String>,
}

pub fn load_catalog(path: &Path) -> Result<CatalogFile, Usage> {
    let text = read_text("catalog", path)?;
    let place = |offset: Option<usize>| {
        let before = text.bytes().take(offset.unwrap_or(0));
        format!("{}:{}", path.display(), before.filter(|byte| *byte == b'\n').count() + 1)
    };
    let fault = |error: toml::de::Error| {
        Usage(format!("{}: {}", place(error.span().map(|span| span.start)), error.message()))
    };
    let catalog: Catalog = toml::from_str(&text).map_err(fault)?;
    if catalog == Catalog::default() {
        return Err(Usage(format!("{} names no account or campaign", path.display())));
    }
    let root = DeValue::Table(DeTable::parse(&text).map_err(fault)?.into_inner());

    let (mut amounts, mut outside_accounts) = (HashMap::new(), BTreeMap::new());
    for change in &catalog.clone().changes() {
        let place = || place(offset_of(&root, change));
        change.check().map_err(|refused| Usage(format!("{}: {refused}", place())))?;
        match change {
            Change::Deposit { account, deposit } => {
                let key = (account.clone(), deposit.id.clone());
                // The second would count for nothing, even with the same amount.
                if let Some(first) = amounts.insert(key, deposit.amount) {
                    let cause = format!("a deposit of {first} has the id `{}` too", deposit.id);
                    return Err(Usage(format!("{}: {cause}", place())));
                }
            }
            Change::Campaign { settings, .. }
                if !catalog.accounts.contains_key(&settings.account) =>
            {
                outside_accounts.entry(settings.account.clone()).or_insert_with(place);
            }
            _ => {}
        }
    }
    Ok(CatalogFile { catalog, outside_accounts })
}

/// Where the file says what the change does.
fn offset_of(root: &DeValue, change: &Change) -> Option<usize> {
    let entry = |group: &str, id: &str| root.get(group)?.get_ref().get(id);
    let found = match change {
        Change::Account { id, .. } => entry("accounts", id),
        Change::Campaign { id, .. } => entry("campaigns", id),
        Change::Deposit { account, deposit } => {
            let deposits = entry("accounts", account)?.get_ref().get("deposits")?.get_ref();
            deposits.as_array()?.iter().rfind(|written| {
                let id = written.get_ref().get("id").and_then(|id| id.get_ref().as_str());
                id == Some(&deposit.id)
            })
        }
        _ => None,
    };
    Some(found?.span().start)
}
