//! Reads a TOML catalog of accounts and campaigns, and tells the line of each entry.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bidtally_ledger::{Catalog, Change, Edit};
use toml::de::{DeTable, DeValue};

use super::{Usage, read_text};

/// A catalog whose values all have the right types.
pub struct CatalogFile {
    pub catalog: Catalog,
    path: PathBuf,
    text: String,
}

pub fn load_catalog(path: &Path) -> Result<CatalogFile, Usage> {
    let text = read_text("catalog", path)?;
    let mut file = CatalogFile { catalog: Catalog::default(), path: path.into(), text };
    file.catalog = toml::from_str(&file.text).map_err(|error| {
        Usage(format!("{}: {}", file.line(error.span().map(|span| span.start)), error.message()))
    })?;
    if file.catalog == Catalog::default() {
        return Err(Usage(format!("{} names no account or campaign", path.display())));
    }
    if let Some((account, deposit)) = file.catalog.repeated_deposit() {
        let place = file.place_of(&Edit::Deposit(account.into(), deposit.clone()));
        return Err(Usage(format!("{place}: another deposit has the id `{}` too", deposit.id)));
    }
    Ok(file)
}

impl CatalogFile {
    /// The accounts that campaigns name and the file lacks, each with an entry that names it.
    pub fn outside_accounts(&self) -> BTreeMap<&str, Edit> {
        let mut outside = BTreeMap::new();
        for (id, patch) in &self.catalog.campaigns {
            let account = patch.account().filter(|id| !self.catalog.accounts.contains_key(*id));
            if let Some(account) = account {
                outside.entry(account).or_insert_with(|| Edit::Campaign(id.clone(), patch.clone()));
            }
        }
        outside
    }

    /// The changes that put it in empty books, if it holds all that they need.
    pub fn changes(&self) -> Result<Vec<Change>, Usage> {
        if let Some((account, edit)) = self.outside_accounts().first_key_value() {
            let place = self.place_of(edit);
            return Err(Usage(format!("{place}: the account `{account}` is not in this file")));
        }
        let checked = |edit: &Edit| {
            let fault = |cause: String| Usage(format!("{}: {cause}", self.place_of(edit)));
            if matches!(edit, Edit::Campaign(_, patch) if patch.account().is_none()) {
                return Err(fault("a new campaign needs `account`".into()));
            }
            let change = edit.to_new();
            change.check().map_err(|refused| fault(refused.to_string()))?;
            Ok(change)
        };
        self.catalog.clone().edits().iter().map(checked).collect()
    }

    /// A server's refusal starts with an entry's path. This puts the entry's line in its place.
    pub fn locate(&self, refusal: &str) -> Option<String> {
        let edits = self.catalog.clone().edits();
        let causes = edits.iter().filter_map(|edit| {
            Some((edit, refusal.strip_prefix(&edit.path())?.strip_prefix(": ")?))
        });
        // An account's deposits share a path, so the one that the cause names is preferred.
        let (edit, cause) = causes.min_by_key(|(edit, cause)| {
            let is_named =
                matches!(edit, Edit::Deposit(_, it) if cause.contains(&format!("{:?}", it.id)));
            (cause.len(), !is_named)
        })?;
        Some(format!("{}: {cause}", self.place_of(edit)))
    }

    /// The file's name, and the entry's line.
    pub fn place_of(&self, edit: &Edit) -> String {
        let root = DeTable::parse(&self.text).map(|root| DeValue::Table(root.into_inner()));
        self.line(root.ok().and_then(|root| offset_of(&root, edit)))
    }

    fn line(&self, offset: Option<usize>) -> String {
        let before = self.text.bytes().take(offset.unwrap_or(0));
        format!("{}:{}", self.path.display(), before.filter(|byte| *byte == b'\n').count() + 1)
    }
}

fn offset_of(root: &DeValue, edit: &Edit) -> Option<usize> {
    let entry = |group: &str, id: &str| root.get(group)?.get_ref().get(id);
    let found = match edit {
        Edit::Account(id, _) => entry("accounts", id),
        Edit::Campaign(id, _) => entry("campaigns", id),
        Edit::Deposit(account, deposit) => {
            let deposits = entry("accounts", account)?.get_ref().get("deposits")?.get_ref();
            deposits.as_array()?.iter().rfind(|written| {
                let id = written.get_ref().get("id").and_then(|id| id.get_ref().as_str());
                id == Some(&deposit.id)
            })
        }
    };
    Some(found?.span().start)
}
