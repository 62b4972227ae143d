//! The ledger's table, and the problems in its books.

use serde_json::Value;

use super::page::{Page, cell, items};
use crate::commands::inputs::counted;

/// Each problem's member of the status, what it counts, what is wrong, and what its ids are.
const PROBLEMS: [[&str; 4]; 6] = [
    ["campaigns_overspent", "campaign", "overspent by more than 1% today and yesterday", "such as"],
    ["accounts_below_zero", "prepaid account", "with a balance below zero", "such as"],
    ["campaigns_unpriced", "campaign", "with over 1% of recent impressions unpriced", "such as"],
    ["disputed_impressions", "impression", "with a disputed price", "in campaigns such as"],
    ["waiting_for_campaign", "event", "waiting for an unknown campaign", "such as"],
    ["waiting_for_rate", "event", "waiting for the rate of a currency", "such as"],
];

pub fn describe(page: &mut Page, ledger: &Value) {
    if !ledger.is_object() {
        return;
    }
    let events = &ledger["events"];
    let columns = [
        ("accounts", &ledger["accounts"]),
        ("campaigns", &ledger["campaigns"]),
        ("booked", &events["booked"]),
        ("waiting", &events["waiting"]),
        ("expired", &events["expired"]),
        ("dropped", &events["dropped"]),
        ("unpriced", &ledger["unpriced_impressions"]),
        ("overspend", &ledger["overspend"]),
    ];
    page.table(&columns.map(|(name, _)| name), vec![columns.map(|(_, it)| cell(it)).into()]);
    for [member, noun, fault, before_ids] in PROBLEMS {
        let Some(count @ 1..) = ledger[member]["count"].as_u64() else { continue };
        let mut problem = format!("ledger: {} {fault}", counted(count, noun));
        let ids: Vec<_> = items(&ledger[member]["ids"]).iter().map(cell).collect();
        if !ids.is_empty() {
            problem += &format!(", {before_ids} `{}`", ids.join("`, `"));
        }
        page.problems.push(problem);
    }
}
