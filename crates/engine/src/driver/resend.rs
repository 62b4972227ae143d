//! Carries out `bidtally resend`, for a lone node or for one partition.

use std::ops::Range;

use bidtally_expr::Nanos;
use bidtally_state::window_store::WindowStore;
use serde::{Deserialize, Serialize};

use super::sinks::SinkHandle;
use super::{Engine, survive};

/// What an operator asks of a sink.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resend {
    /// To be sent again what is stored.
    Stored {
        /// The ids of rollups, each with the range in which its windows start.
        periods: Vec<(u64, Range<Nanos>)>,
        /// Whether accounts and campaigns go too.
        books: bool,
    },
    /// Only to say how far that has got.
    Progress,
    /// To stop reporting the booked events that it has lost.
    AcceptLoss,
}

/// How a sink stands after an order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Resent {
    /// Whether there is a sink of that name here. If not, the rest is empty.
    pub is_known: bool,
    /// Whether the sink gets any of the order's rollups.
    pub gets_rollups: bool,
    /// The windows that the order selected.
    pub windows: u64,
    /// The windows that have yet to be written again, by this order or any other.
    pub left: u64,
    /// The most booked events whose loss was accepted.
    pub lost_events: u64,
    /// Why the sink is failing, or a window that someone else has taken.
    pub error: Option<String>,
}

impl Engine {
    /// Returns once the order is durable, and not once the sink has the windows. It blocks.
    pub fn resend(&self, sink: &str, order: &Resend) -> Result<Resent, String> {
        carry_out(&self.0.shared.window_store, &self.0.sinks, sink, order)
    }
}

pub fn carry_out(
    window_store: &WindowStore,
    sinks: &[SinkHandle],
    name: &str,
    order: &Resend,
) -> Result<Resent, String> {
    let Some(index) = sinks.iter().position(|sink| sink.name() == name) else {
        return Ok(Resent::default());
    };
    let mut resent = Resent { is_known: true, ..Resent::default() };
    match order {
        Resend::Stored { periods, books } => {
            let fed = window_store.rollups_fed(index);
            resent.gets_rollups = periods.iter().any(|(rollup, _)| fed.contains(rollup));
            resent.windows = window_store.resend(index, periods).map_err(survive)? as u64;
            if *books {
                window_store.resend_books(index);
            }
            sinks[index].wake();
        }
        Resend::Progress => {}
        Resend::AcceptLoss => {
            resent.lost_events = window_store.accept_lost_events(index).map_err(survive)?;
        }
    }
    if resent.windows + resent.lost_events > 0 {
        window_store.await_saved()?;
    }
    let status = sinks[index].status();
    resent.error = status.error.or(status.taken.into_iter().next());
    Ok(Resent { left: window_store.left_to_resend(index) as u64, ..resent })
}
