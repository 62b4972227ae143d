//! `format=prometheus`: every account or every campaign, as gauges.

use bidtally_rollup::query::prometheus::{put_gauge_head, put_label, put_sample};
use hyper::StatusCode;
use hyper::header::CONTENT_TYPE;
use serde_json::Value;

use crate::input::LIMIT_MAX;
use crate::reply::{self, Answer, Failure, aside};

/// A scrape cannot ask for the next page, so this bounds the one reply.
const ITEMS_MAX: usize = 50_000;

/// How one of the ledger's lists becomes gauges.
pub struct List {
    /// What it lists, in the singular.
    noun: &'static str,
    /// Each label, and the member that it comes from.
    labels: &'static [(&'static str, &'static str)],
    /// Each gauge's name after the noun, the JSON pointer of its value, and its help.
    gauges: &'static [(&'static str, &'static str, &'static str)],
}

pub const ACCOUNTS: List = List {
    noun: "account",
    labels: &[("account", "id"), ("currency", "currency")],
    gauges: &[
        ("balance", "/balance", "Deposits less spend."),
        ("deposits", "/deposits", "The sum of its deposits."),
        ("spend", "/spend", "The spend of all its campaigns, with adjustments."),
        ("held", "/held", "Money that is set aside for bids."),
        ("prepaid", "/prepaid", "1 if it may spend only its balance."),
        ("campaigns", "/campaigns", "How many campaigns it has."),
    ],
};

pub const CAMPAIGNS: List = List {
    noun: "campaign",
    labels: &[("campaign", "id"), ("account", "account")],
    gauges: &[
        ("active", "/status", "1 if it could spend anything now."),
        ("spend", "/totals/spend", "Its spend, for all time."),
        ("media_cost", "/totals/media_cost", "What its media cost, for all time."),
        ("held", "/held", "Money that is set aside for bids."),
        ("pass_rate", "/pass_rate", "The share of bids that pacing lets pass."),
        ("planned", "/planned", "With even pacing, what it should have spent today by now."),
        ("budget_hourly", "/budget/hourly", "Its budget for each hour."),
        ("budget_daily", "/budget/daily", "Its budget for each day."),
        ("budget_lifetime", "/budget/lifetime", "Its budget for all time."),
        ("bids", "/totals/bids", "Its bids, for all time."),
        ("wins", "/totals/wins", "Its wins, for all time."),
        ("impressions", "/totals/impressions", "Its impressions, for all time."),
        ("clicks", "/totals/clicks", "Its clicks, for all time."),
        ("conversions", "/totals/conversions", "Its conversions, for all time."),
        ("actions", "/totals/actions", "Its actions, for all time."),
        ("disputed", "/totals/disputed", "Its disputed impressions."),
    ],
};

impl List {
    /// Reads the list a page at a time. `page` takes `after` and `limit`, and gives the JSON reply.
    pub async fn answer<Page: Future<Output = Answer>>(
        &'static self,
        page: impl Fn(Option<String>, usize) -> Page,
    ) -> Answer {
        let mut texts = Vec::new();
        for (name, _, help) in self.gauges {
            let mut head = Vec::new();
            put_gauge_head(&self.metric(name), help, &mut head);
            texts.push(head);
        }
        let mut after = None;
        for _ in 0..ITEMS_MAX / LIMIT_MAX {
            let response = page(after, LIMIT_MAX).await?;
            if response.status() != StatusCode::OK {
                return Ok(response);
            }
            (after, texts) = aside(move || {
                let page: Value = serde_json::from_slice(response.body())
                    .map_err(|_| Failure::unavailable("a page of the list cannot be read"))?;
                let items = page[format!("{}s", self.noun)].as_array();
                items.into_iter().flatten().for_each(|item| self.add(item, &mut texts));
                Ok((page["next"].as_str().map(String::from), texts))
            })
            .await?;
            if after.is_none() {
                let body = aside(move || Ok(texts.concat())).await?;
                let mut response = reply::bytes(StatusCode::OK, body.into());
                response.headers_mut().insert(CONTENT_TYPE, reply::PROMETHEUS);
                return Ok(response);
            }
        }
        let cause = format!(
            "`format=prometheus` gives at most {ITEMS_MAX} {}s; read the list as JSON, or ask for \
             the campaigns of one `account`",
            self.noun
        );
        Err(Failure::new(StatusCode::UNPROCESSABLE_ENTITY, cause))
    }

    fn metric(&self, name: &str) -> String {
        format!("bidtally_{}_{name}", self.noun)
    }

    fn add(&self, item: &Value, texts: &mut [Vec<u8>]) {
        let mut labels = Vec::new();
        for (label, member) in self.labels {
            put_label(label, item[member].as_str().unwrap_or_default().as_bytes(), &mut labels);
        }
        for (&(name, pointer, _), text) in self.gauges.iter().zip(texts) {
            let value = match item.pointer(pointer) {
                Some(status) if pointer == "/status" => u8::from(status == "active").to_string(),
                Some(Value::Bool(truth)) => u8::from(*truth).to_string(),
                Some(Value::Number(number)) => number.to_string(),
                Some(Value::String(money)) => money.clone(),
                _ => continue,
            };
            put_sample(&self.metric(name), &labels, value.as_bytes(), text);
        }
    }
}
