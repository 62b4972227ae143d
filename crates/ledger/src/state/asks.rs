//! The cheapest bid that a campaign was recently asked about, which its status goes by.

use bidtally_expr::Nanos;

use super::sale::Bid;
use crate::records::codec::{RecordDecoder, SECOND, Writer};

/// Recent is this turn of the clock and the one before.
const TURN: Nanos = 300 * SECOND;

/// So many bids are more than one dear bid and its retry.
const SEVERAL: u8 = 3;

#[derive(Default)]
pub struct Asks {
    turn: i64,
    /// For the last turn that had any and the one before it: the cheapest, and how many came.
    turns: [Option<(Bid, u8)>; 2],
}

impl Asks {
    /// Says whether the cheapest may have changed.
    #[inline]
    pub fn add(&mut self, now: Nanos, bid: Bid) -> bool {
        let turn = now.div_euclid(TURN);
        if turn != self.turn {
            self.turns = [None, self.turns[0].filter(|_| turn == self.turn + 1)];
            self.turn = turn;
        }
        let (cheapest, count) = self.turns[0].get_or_insert((bid, 0));
        *count = count.saturating_add(1);
        let is_cheaper = bid != *cheapest && bid.cost() < cheapest.cost();
        if is_cheaper {
            *cheapest = bid;
        }
        is_cheaper || *count <= SEVERAL
    }

    /// The cheapest of the last that came, however long ago.
    pub fn last_cheapest(&self) -> Option<Bid> {
        self.turns.iter().flatten().map(|&(bid, _)| bid).min_by_key(Bid::cost)
    }

    /// The cheapest, and whether it is the cheapest of several recent ones. An old one is still
    /// given, since bidders that read the status stop asking.
    pub fn cheapest(&self, now: Nanos) -> Option<(Bid, bool)> {
        let asks = || self.turns.iter().flatten();
        let cheapest = self.last_cheapest()?;
        let is_recent = now.div_euclid(TURN).abs_diff(self.turn) <= 1;
        Some((
            cheapest,
            is_recent && asks().map(|&(_, count)| u32::from(count)).sum::<u32>() >= SEVERAL.into(),
        ))
    }

    pub fn put(&self, out: &mut Writer) {
        out.flags(self.turns.map(|turn| turn.is_some()));
        out.signed(self.turn);
        for (bid, count) in self.turns.iter().flatten() {
            bid.put(out);
            out.number(*count);
        }
    }

    pub fn take(&mut self, from: &mut RecordDecoder) -> Option<()> {
        let stored = from.flags::<2>()?;
        self.turn = from.signed()?;
        for (turn, is_stored) in self.turns.iter_mut().zip(stored) {
            *turn = from.optional(is_stored, |from| Some((Bid::take(from)?, from.number()?)))?;
        }
        Some(())
    }
}
