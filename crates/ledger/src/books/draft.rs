//! Works out what edits would do to the books, one edit at a time, and changes nothing.

use std::collections::BTreeSet;
use std::{io, mem};

use serde::Serialize;

use super::Books;
use super::changes::{CATALOG_MAX, full};
use crate::api::{changed_settings, clip};
use crate::{
    AccountPatch, AccountSettings, CampaignPatch, CampaignSettings, Change, Deposit, Difference,
    DifferenceKind, Edit, Edits, Entry, Manner, Refused, RefusedEdit,
};

/// The one setting that a `PUT` may drop unasked, since a campaign is safer without it.
const UNGUARDED: &str = "unlimited_media_cost";

/// [`Edits`] on their way to being plain changes.
///
/// No other change may reach the books from the first [`step`](Self::step) until the last of its
/// changes is made. Then none of those can be refused. Events and holds may come at any time.
pub struct Draft {
    edits: Edits,
    /// The place of the next edit.
    place: usize,
    /// What the edits so far will make.
    new_accounts: BTreeSet<String>,
    new_campaigns: u32,
    changes: Vec<Change>,
    differences: Vec<Difference>,
    refused: Option<Refused>,
}

/// One edit as a plain change, or `None` if the books already have all that it asks for.
type Resolved = Result<Option<(Change, Difference)>, Refused>;

impl Draft {
    /// It reserves all its room, so that no step has to move what the others made.
    pub fn new(mut edits: Edits) -> Self {
        let count = edits.list.len();
        let promised = mem::take(&mut edits.promised_accounts).into_iter();
        Self {
            place: 0,
            new_accounts: promised.filter(|_| edits.is_dry_run).collect(),
            new_campaigns: 0,
            changes: Vec::with_capacity(if edits.is_dry_run { 0 } else { count }),
            differences: Vec::with_capacity(count),
            refused: None,
            edits,
        }
    }

    /// What it is a draft of.
    pub fn edits(&self) -> &[Edit] {
        &self.edits.list
    }

    /// Whether every edit has been worked out, or one has been refused.
    pub fn is_done(&self) -> bool {
        self.refused.is_some() || self.place == self.edits.list.len()
    }

    /// Works out the next edit, if it is not done.
    pub fn step(&mut self, books: &mut Books) -> io::Result<()> {
        if self.is_done() {
            return Ok(());
        }
        let resolved = match &self.edits.list[self.place] {
            Edit::Account(id, patch) => self.account(books, id, patch),
            Edit::Campaign(id, patch) => self.campaign(books, id, patch),
            Edit::Deposit(account, deposit) => self.deposit(books, account, deposit)?,
        };
        match resolved {
            Ok(Some((change, difference))) => self.add(change, difference),
            Ok(None) => {}
            Err(refused) => self.refused = Some(refused),
        }
        self.place += usize::from(self.refused.is_none());
        Ok(())
    }

    /// The changes to make, in order, once it is done. A dry run or a refusal has none.
    pub fn take_changes(&mut self) -> Vec<Change> {
        if self.refused.is_some() { Vec::new() } else { mem::take(&mut self.changes) }
    }

    /// The edits, and what they change or why they are refused.
    pub fn finish(self) -> (Edits, Result<Vec<Difference>, RefusedEdit>) {
        let refusal = self.refused.map(|refused| RefusedEdit { place: self.place, refused });
        (self.edits, refusal.map_or(Ok(self.differences), Err))
    }

    fn add(&mut self, change: Change, difference: Difference) {
        match difference.kind {
            DifferenceKind::Account if difference.is_new => {
                self.new_accounts.insert(difference.id.clone());
            }
            DifferenceKind::Campaign if difference.is_new => self.new_campaigns += 1,
            _ => {}
        }
        self.differences.push(difference);
        if !self.edits.is_dry_run {
            self.changes.push(change);
        }
    }

    fn account(&self, books: &Books, id: &str, patch: &AccountPatch) -> Resolved {
        let old = books.accounts.find(id).map(|number| &books.accounts[number].settings);
        self.check_before("account", id, old)?;
        if old.is_none() && books.accounts.len() + self.new_accounts.len() as u32 >= CATALOG_MAX {
            return Err(full("accounts"));
        }
        let change = |settings| Change::Account { id: id.into(), settings };
        let sides = Sides { old, defaults: AccountSettings::default() };
        self.resolve(DifferenceKind::Account, id, sides, |base| patch.over(base), change)
    }

    fn campaign(&self, books: &Books, id: &str, patch: &CampaignPatch) -> Resolved {
        let old = books.campaigns.find(id).map(|number| &books.campaigns[number].settings);
        let owner = old.map_or("", |old| &old.account);
        if old.is_some() && patch.account().is_some_and(|named| named != owner) {
            return Err(Refused::owned_by(id, owner));
        }
        self.check_before("campaign", id, old)?;
        let account = match (old, patch.account()) {
            (Some(_), _) => None,
            (None, Some(account)) => Some(account),
            (None, None) => return Err(Refused::Invalid("a new campaign needs `account`".into())),
        };
        let change = |settings| Change::Campaign { id: id.into(), settings };
        let sides = Sides { old, defaults: CampaignSettings::new(owner) };
        let resolved =
            self.resolve(DifferenceKind::Campaign, id, sides, |base| patch.over(base), change)?;
        let Some(account) = account else { return Ok(resolved) };
        if books.campaigns.len() + self.new_campaigns >= CATALOG_MAX {
            return Err(full("campaigns"));
        }
        if !self.new_accounts.contains(account) {
            books.check_new_owner(account)?;
        }
        Ok(resolved)
    }

    fn check_before(
        &self,
        noun: &str,
        id: &str,
        old: Option<&impl Serialize>,
    ) -> Result<(), Refused> {
        if old.is_none() && self.edits.manner == Manner::Patch {
            return Err(Refused::NotFound(format!("there is no {noun} {:?}", clip(id))));
        }
        self.edits.condition.check(noun, id, old)
    }

    /// `patch` lays the edit over some settings, and `change` wraps the result for the log.
    fn resolve<S: Clone + PartialEq + Serialize>(
        &self,
        kind: DifferenceKind,
        id: &str,
        Sides { old, defaults }: Sides<S>,
        patch: impl Fn(S) -> S,
        change: impl FnOnce(S) -> Change,
    ) -> Resolved {
        let before = old.unwrap_or(&defaults);
        let keeps_the_rest = matches!(self.edits.manner, Manner::Merge | Manner::Patch);
        let new = patch(if keeps_the_rest { before } else { &defaults }.clone());
        if old == Some(&new) {
            return Ok(None);
        }
        let change = change(new.clone());
        change.check()?;
        // Whoever sends `If-Match` knows what is there, and so means to drop what is left out.
        if self.edits.manner == Manner::Put && self.edits.condition.if_match.is_none() {
            check_nothing_dropped(&patch(before.clone()), &new)?;
        }
        let (id, is_new, settings) = (id.into(), old.is_none(), changed_settings(before, &new));
        Ok(Some((change, Difference { kind, id, is_new, settings, account: None, amount: None })))
    }

    fn deposit(&self, books: &mut Books, account: &str, deposit: &Deposit) -> io::Result<Resolved> {
        let change = Change::Deposit { account: account.into(), deposit: deposit.clone() };
        let number = books.accounts.find(account);
        let is_to_new_account = number.is_none() && self.new_accounts.contains(account);
        if let Err(refused) =
            if is_to_new_account { change.check() } else { books.check(&change)? }
        {
            return Ok(Err(refused));
        }
        if let Some(number) = number {
            let entry = Entry { id: deposit.id.clone(), ..Entry::default() };
            let receipt = books.receipt_key(number, &entry);
            if books.records.find::<Entry>(receipt)?.is_some() {
                return Ok(Ok(None));
            }
        }
        let difference = Difference {
            kind: DifferenceKind::Deposit,
            id: deposit.id.clone(),
            is_new: true,
            settings: Vec::new(),
            account: Some(account.into()),
            amount: Some(deposit.amount),
        };
        Ok(Ok(Some((change, difference))))
    }
}

/// The two sets of settings that an edit may start from.
struct Sides<'a, S> {
    /// Those in the books, if there are any.
    old: Option<&'a S>,
    defaults: S,
}

/// `merged` has what the request leaves out as it was, and `replaced` has it at its default.
fn check_nothing_dropped<S: Serialize>(merged: &S, replaced: &S) -> Result<(), Refused> {
    let dropped = changed_settings(merged, replaced).into_iter().map(|setting| setting.name);
    let names: Vec<_> = dropped.filter(|name| name != UNGUARDED).collect();
    if names.is_empty() {
        return Ok(());
    }
    Err(Refused::Conflict(format!(
        "this would drop what it leaves out: `{}`. Use PATCH to change only some settings, or \
         send `If-Match` to replace them all",
        names.join("`, `")
    )))
}
