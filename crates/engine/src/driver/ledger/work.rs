//! What the ledger's thread is sent.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use bidtally_expr::Nanos;
use bidtally_ledger::{Answer, Books, Change, Changed, Edit, Question, Refused, Store, Watch};
use bidtally_store::journal::Synced;
use tokio::sync::oneshot;

use super::amendment::Amendment;
use super::intake::Forwarded;
use super::shard_work::ShardTask;
use crate::shard::Job;

/// Sends a reply that was worked out earlier.
pub(super) type Reply = Box<dyn FnOnce() + Send>;
pub(super) type Look = Box<dyn FnOnce(&mut Books, Nanos) -> io::Result<Reply> + Send>;

pub enum Message {
    Work(Work),
    Synced(Synced),
    JobDone(Box<Job>),
    /// A shard's saved state has the records up to this one.
    Saved(u64),
    End,
}

pub enum Work {
    Events(Forwarded),
    /// The requests that were deferred are now acknowledged, so later work must see them.
    StopDeferring,
    /// The reply goes once all events that were forwarded before it are durable in the log.
    CatchUp(Reply),
    Amend(Box<Amendment>),
    Decide(Question, oneshot::Sender<Result<Answer, Refused>>),
    /// The last part is closed once nobody waits for the reply.
    Read(Subject, Look, oneshot::Sender<()>),
    /// Sends a change's reply, once the events that waited for the change are booked.
    Confirm(Subject, Reply),
    /// Goes on with a sink's look for changes. It does not wait for the log.
    Watch(Watch, Sender<(Watch, Changed)>),
    /// The sender is dropped once a survey that began after this has ended.
    Survey(oneshot::Sender<()>),
    Revise(Sender<u64>),
    Tail(Sender<(Arc<dyn Store>, u64)>),
    /// The coordinator's round has reached the ledger.
    Checkpoint,
    ShardTask(Box<ShardTask>),
    Close,
}

impl Work {
    /// Whether nobody waits for it any more.
    pub fn is_abandoned(&self) -> bool {
        match self {
            Self::Amend(amendment) => amendment.is_abandoned(),
            Self::Decide(_, reply) => reply.is_closed(),
            Self::Read(.., is_wanted) | Self::Survey(is_wanted) => is_wanted.is_closed(),
            _ => false,
        }
    }
}

/// What a read or a change is about. While an account's waiting events are being booked, only work
/// that is about that account waits for them.
#[derive(Clone, Debug)]
pub enum Subject {
    /// The account with this id.
    Account(String),
    /// The campaign with this id, and so its account.
    Campaign(String),
    /// Any account.
    All,
}

impl Subject {
    pub(super) fn of_change(change: &Change) -> Self {
        match change {
            Change::Account { id: account, .. }
            | Change::Deposit { account, .. }
            | Change::Adjustment { account, .. } => Self::Account(account.clone()),
            Change::Campaign { id: campaign, .. }
            | Change::Reversal { campaign, .. }
            | Change::Settlement { campaign, .. }
            | Change::DropWaiting { campaign } => Self::Campaign(campaign.clone()),
            _ => Self::All,
        }
    }

    pub(super) fn of_edit(edit: &Edit) -> Self {
        match edit {
            Edit::Account(id, _) | Edit::Deposit(id, _) => Self::Account(id.clone()),
            Edit::Campaign(id, _) => Self::Campaign(id.clone()),
        }
    }

    pub(super) fn has_backlog(&self, books: &Books) -> bool {
        books.has_backlog()
            && match self {
                Self::Account(id) => books.account_has_backlog(id),
                Self::Campaign(id) => books.campaign_has_backlog(id),
                Self::All => true,
            }
    }
}
