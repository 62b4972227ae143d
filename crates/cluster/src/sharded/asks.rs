//! What a node asks of one shard, and how the shard's owner answers. Each is safe to repeat.

use bidtally_engine::LedgerHandle;
use bidtally_ledger::{Change, Decision, Draft, Edits, Page, Question, Stage};
use bidtally_routes::input::{Days, DisputePage, json};
use bidtally_routes::ledger::{Item, Ledger, account_page, campaign_page};
use bidtally_routes::reply::{Answer, Failure, aside, ok};
use bytes::Bytes;
use hyper::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::Owned;
use crate::peers::{Call, Peers, moved};
use crate::protocol::{Partition, Topic};

/// The version in each route's path. It covers the bodies of both calls and replies.
const VERSION: &str = "v1";
/// The largest reply of a shard. It is generous, since a statement has no limit of its own.
const REPLY_BYTES_MAX: usize = 256 << 20;

/// A call to a shard, other than for a decision.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Ask {
    // These five are answered as a lone node's routes are.
    Overview {},
    Account(String),
    Statement(String, Days),
    Campaign(String),
    Disputes(String, DisputePage),
    /// Gives a [`Listing`].
    Accounts {
        after: Option<String>,
        limit: usize,
    },
    /// Gives a [`Listing`].
    Campaigns {
        after: Option<String>,
        limit: usize,
        account: Option<String>,
    },
    /// Makes all of these or none, and gives their differences or the refusal.
    Edit(Edits),
    /// Makes these in order, up to the first that is refused.
    Apply(Vec<Change>),
}

/// The start of a list.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Listing {
    /// In order of id, each as the user gets it.
    pub items: Vec<(String, Box<RawValue>)>,
    pub has_more: bool,
}

/// Adds what a bidder's own question cannot say.
#[derive(Serialize, Deserialize)]
struct Decide {
    stage: Stage,
    question: Question,
}

/// Adds what a bidder's own answer leaves out.
#[derive(Serialize, Deserialize)]
pub(super) struct Decided {
    pub decisions: Vec<Decision>,
    pub has_hold: bool,
}

pub(super) fn partition(shard: u32) -> Partition {
    Partition { topic: Topic::Ledger, index: shard }
}

pub(super) fn decide_call(shard: u32, question: Question) -> Call {
    let decide = Decide { stage: question.stage, question };
    Call { is_urgent: true, ..Call::json(format!("ledger/{VERSION}/decide/{shard}"), &decide) }
}

/// Answers another node, from a shard that is here. `route` follows `ledger/`.
pub async fn answer_node(peers: &Peers, route: &str, body: Bytes) -> Answer {
    let owned = |shard: &str| peers.owned(partition(shard.parse().unwrap_or(u32::MAX)));
    match route.strip_prefix(VERSION).and_then(|route| route.rsplit_once('/')) {
        Some(("/decide", shard)) => {
            let (books, Decide { stage, question }) = (books_of(&owned(shard)?)?, json(&body)?);
            let answer = books.decide(Question { stage, ..question }).await?;
            Ok(ok(&Decided { decisions: answer.decisions, has_hold: answer.has_hold }))
        }
        Some(("/ask", shard)) => {
            let owned = owned(shard)?;
            aside(move || json::<Ask>(&body)).await?.put_to(owned).await
        }
        _ => {
            let cause =
                "a node lacks a ledger route that another calls; do they run the same release?";
            Err(Failure::new(StatusCode::NOT_IMPLEMENTED, cause))
        }
    }
}

fn books_of(owned: &Owned) -> Result<LedgerHandle, Failure> {
    owned.ledger().ok_or_else(|| moved("its owner is taking it over, or giving it up"))
}

impl Ask {
    pub fn call(&self, shard: u32) -> Call {
        let call = Call::json(format!("ledger/{VERSION}/ask/{shard}"), self);
        Call { reply_bytes_max: REPLY_BYTES_MAX, ..call }
    }

    /// What the books cannot do now, they or their next owner may do soon.
    pub async fn put_to(self, owned: Owned) -> Answer {
        self.answer(&books_of(&owned)?).await.map_err(|failure| match failure.status() {
            StatusCode::SERVICE_UNAVAILABLE => moved(failure.into_cause()),
            _ => failure,
        })
    }

    async fn answer(self, handle: &LedgerHandle) -> Answer {
        match self {
            Ask::Overview {} => Ok(ok(&handle.overview().await?)),
            Ask::Account(id) => handle.show(Item::Account(id)).await,
            Ask::Statement(id, days) => handle.show(Item::Statement(id, days)).await,
            Ask::Campaign(id) => handle.show(Item::Campaign(id)).await,
            Ask::Disputes(id, page) => handle.show(Item::Disputes(id, page)).await,
            Ask::Accounts { after, limit } => {
                listing(account_page(handle, after, limit).await?, |account| &account.id).await
            }
            Ask::Campaigns { after, limit, account } => {
                let page = campaign_page(handle, after, limit, account).await?;
                listing(page, |campaign| &campaign.id).await
            }
            Ask::Edit(edits) => {
                let draft = handle.edit(Draft::new(edits)).await?;
                aside(move || Ok(ok(&draft.finish().1))).await
            }
            Ask::Apply(changes) => Ok(ok(&handle.change(changes).await?)),
        }
    }
}

async fn listing<T: Serialize + Send + 'static>(page: Page<T>, id_of: fn(&T) -> &String) -> Answer {
    aside(move || {
        let spell = |item| to_raw_value(item).expect("views hold only what JSON can");
        let items = page.items.iter().map(|item| (id_of(item).clone(), spell(item))).collect();
        Ok(ok(&Listing { items, has_more: page.next.is_some() }))
    })
    .await
}

impl Listing {
    /// Adds another shard's, and keeps the first `limit`.
    pub fn merge(&mut self, other: Listing, limit: usize) {
        self.items.extend(other.items);
        self.items.sort_by(|one, another| one.0.cmp(&another.0));
        self.has_more |= other.has_more || self.items.len() > limit;
        self.items.truncate(limit);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use bidtally_routes::ledger::edits::Verdict;

    /// Reads it, and writes the same bytes.
    #[track_caller]
    fn pin<T: Serialize + serde::de::DeserializeOwned>(text: &str) {
        assert_eq!(serde_json::to_string(&serde_json::from_str::<T>(text).unwrap()).unwrap(), text);
    }

    #[test]
    fn version_1_keeps_its_bytes() {
        assert_eq!(Ask::Overview {}.call(3).route, "ledger/v1/ask/3");
        assert_eq!(decide_call(3, Question::default()).route, "ledger/v1/decide/3");
        for ask in [
            r#"{"overview":{}}"#,
            r#"{"account":"a"}"#,
            r#"{"statement":["a",["2026-01-05",null]]}"#,
            r#"{"campaign":"c"}"#,
            r#"{"accounts":{"after":"a","limit":2}}"#,
            r#"{"campaigns":{"after":null,"limit":2,"account":"a"}}"#,
            r#"{"disputes":["c",[7,2]]}"#,
            concat!(
                r#"{"edit":{"list":[{"account":["a",{"prepaid":true}]},"#,
                r#"{"deposit":["a",{"id":"1","amount":"2.5"}]},"#,
                r#"{"campaign":["c",{"end":null,"budget":{"daily":"1"}}]}],"manner":"merge","#,
                r#""condition":{"if_match":["*"],"if_none_match":null},"is_dry_run":true,"#,
                r#""promised_accounts":["b"]}}"#
            ),
            r#"{"apply":[{"forget_device":{"id":"d"}}]}"#,
        ] {
            pin::<Ask>(ask);
        }
        pin::<Listing>(r#"{"items":[["a",{"id":"a","balance":"1"}]],"has_more":true}"#);
        pin::<Verdict>(r#"{"Err":{"place":1,"refused":{"stale":"a"}}}"#);
        pin::<Verdict>(concat!(
            r#"{"Ok":[{"type":"account","id":"a","new":false,"#,
            r#""settings":[{"name":"prepaid","from":false,"to":true}]}]}"#
        ));
        pin::<Decide>(concat!(
            r#"{"stage":"probe","question":{"auction":"a","hold":true,"exp":60,"#,
            r#""quantity":"30.3","candidates":[{"campaign":"c","price":"2","win_rate":"0.5"}]}}"#
        ));
        pin::<Decided>(
            r#"{"decisions":[{"campaign":"c","allow":true,"held":true}],"has_hold":true}"#,
        );
    }
}
