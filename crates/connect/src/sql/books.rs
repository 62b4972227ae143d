//! The tables of accounts and campaigns.

use bidtally_connector::BookRows;
use bidtally_expr::{Decimal, Value};
use bidtally_ledger::{AccountView, CampaignView, Moment, Money};
use serde::Serialize;

use super::rows::count;
use super::table::{ACCOUNTS, CAMPAIGNS, Column};
use super::{Database, Kind, Outcome, Rows, Table};

/// A column between `id` and `revision`, and how to read it from an account or a campaign.
type Field<View> = (&'static str, Getter<View>);

enum Getter<View> {
    Always(Kind, fn(&View) -> Value<'_>),
    Sometimes(Kind, fn(&View) -> Option<Value<'_>>),
    /// Text, as the API writes it.
    Spelled(fn(&View) -> String),
}

use Getter::{Always, Sometimes, Spelled};

const ACCOUNT_FIELDS: &[Field<AccountView>] = &[
    ("currency", Always(Kind::Text, |view| Value::String(&view.currency))),
    ("balance", Always(Kind::Decimal, |view| money(view.balance))),
    ("deposits", Always(Kind::Decimal, |view| money(view.deposits))),
    ("spend", Always(Kind::Decimal, |view| money(view.spend))),
    ("held", Always(Kind::Decimal, |view| money(view.held))),
    ("campaigns", Always(Kind::Int, |view| count(view.campaigns))),
    ("prepaid", Always(Kind::Bool, |view| Value::Bool(view.settings.prepaid))),
    ("caps", Spelled(|view| spell(&view.settings.caps))),
];

const CAMPAIGN_FIELDS: &[Field<CampaignView>] = &[
    ("account", Always(Kind::Id, |view| Value::String(&view.settings.account))),
    ("status", Spelled(|view| spell(&view.status))),
    ("spend", Always(Kind::Decimal, |view| money(view.totals.spend))),
    ("media_cost", Always(Kind::Decimal, |view| money(view.totals.media_cost))),
    ("overspend", Always(Kind::Decimal, |view| money(view.totals.overspend))),
    ("held", Always(Kind::Decimal, |view| money(view.held))),
    ("pass_rate", Always(Kind::Decimal, |view| share(view.pass_rate))),
    ("bids", Always(Kind::Int, |view| count(view.totals.bids))),
    ("wins", Always(Kind::Int, |view| count(view.totals.wins))),
    ("losses", Always(Kind::Int, |view| count(view.totals.losses))),
    ("impressions", Always(Kind::Int, |view| count(view.totals.impressions))),
    ("clicks", Always(Kind::Int, |view| count(view.totals.clicks))),
    ("conversions", Always(Kind::Int, |view| count(view.totals.conversions))),
    ("actions", Always(Kind::Int, |view| count(view.totals.actions))),
    ("duplicates", Always(Kind::Int, |view| count(view.totals.duplicates))),
    ("unpriced", Always(Kind::Int, |view| count(view.totals.unpriced))),
    ("unattributed", Always(Kind::Int, |view| count(view.totals.unattributed))),
    ("uniques", Always(Kind::Int, |view| count(view.totals.uniques))),
    ("paused", Always(Kind::Bool, |view| Value::Bool(view.settings.paused))),
    ("timezone", Always(Kind::Text, |view| Value::String(&view.settings.timezone))),
    ("start_time", Sometimes(Kind::Time, |view| view.settings.start.map(time))),
    ("end_time", Sometimes(Kind::Time, |view| view.settings.end.map(time))),
    ("hourly_budget", Sometimes(Kind::Decimal, |view| view.settings.budget.hourly.map(money))),
    ("daily_budget", Sometimes(Kind::Decimal, |view| view.settings.budget.daily.map(money))),
    ("lifetime_budget", Sometimes(Kind::Decimal, |view| view.settings.budget.lifetime.map(money))),
    ("pacing", Spelled(|view| spell(&view.settings.pacing))),
    ("attribution", Spelled(|view| spell(&view.settings.attribution))),
    ("pricing", Spelled(|view| spell(&view.settings.pricing))),
    ("caps", Spelled(|view| spell(&view.settings.caps))),
    // It allows NULL so that it can be added to a table that has rows.
    ("disputed", Sometimes(Kind::Int, |view| Some(count(view.totals.disputed)))),
];

pub(super) fn accounts_table() -> Table {
    table(ACCOUNTS, ACCOUNT_FIELDS)
}

pub(super) fn campaigns_table() -> Table {
    table(CAMPAIGNS, CAMPAIGN_FIELDS)
}

pub(super) fn write(database: &mut dyn Database, books: &BookRows) -> Outcome<()> {
    let accounts = books.accounts.iter().map(|view| (&*view.id, view));
    write_views(database, &accounts_table(), ACCOUNT_FIELDS, accounts, books.revision)?;
    let campaigns = books.campaigns.iter().map(|view| (&*view.id, view));
    write_views(database, &campaigns_table(), CAMPAIGN_FIELDS, campaigns, books.revision)
}

fn table<View>(name: &str, fields: &[Field<View>]) -> Table {
    let mut columns = vec![Column::fixed("id", Kind::Id)];
    columns.extend(fields.iter().map(|(name, getter)| match getter {
        Always(kind, _) => Column::changing(name, *kind),
        Sometimes(kind, _) => Column::changing(name, *kind).or_null(),
        Spelled(_) => Column::changing(name, Kind::Text),
    }));
    columns.push(Column::changing("revision", Kind::Int));
    Table { name: name.into(), columns, primary_key: vec![0] }
}

fn write_views<'a, View: 'a>(
    database: &mut dyn Database,
    table: &Table,
    fields: &[Field<View>],
    views: impl Iterator<Item = (&'a str, &'a View)>,
    revision: u64,
) -> Outcome<()> {
    let mut rows = Rows::new(table);
    for (id, view) in views {
        rows.push(Value::String(id));
        for (_, getter) in fields {
            match getter {
                Always(_, read) => rows.push(read(view)),
                Sometimes(_, read) => rows.push(read(view).unwrap_or(Value::Null)),
                Spelled(read) => rows.push(Value::String(&read(view))),
            }
        }
        rows.push(count(revision));
        rows.send_if_full(table, database)?;
    }
    rows.send(table, database)
}

fn money(amount: Money) -> Value<'static> {
    Value::Decimal(amount.0)
}

fn time(moment: Moment) -> Value<'static> {
    Value::Time(moment.0)
}

fn share(share: f64) -> Value<'static> {
    Value::Decimal(Decimal((share * Decimal::SCALE as f64).round() as i128))
}

/// A word as it is, and anything else as JSON.
fn spell(value: &impl Serialize) -> String {
    match serde_json::to_value(value).expect("settings are plain data") {
        serde_json::Value::String(word) => word,
        json => json.to_string(),
    }
}
