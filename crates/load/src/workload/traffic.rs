//! Draws impressions and their bids: the counted values, before any text is made of them.

use fastrand::Rng;

use super::Shape;
use super::zipf::Zipf;

/// Records in each generated request.
pub const IMPRESSIONS_PER_REQUEST: usize = 10;
const BIDS_MAX: u32 = 40;

/// One record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Impression {
    /// `ImpField1`, `ImpField2` and `ImpField3`.
    pub placement: [u64; 3],
    /// `Bids`.
    pub bids: Vec<Bid>,
}

/// One element of a record's `Bids`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bid {
    /// `BidField1`.
    pub buyer: u64,
    /// `BidField2`.
    pub status: u64,
}

pub(super) struct Traffic {
    rng: Rng,
    placements: Zipf<[u64; 3]>,
    buyers: Zipf<u64>,
    statuses: Zipf<u64>,
}

impl Traffic {
    pub(super) fn new(shape: Shape, seed: u64) -> Traffic {
        let mut rng = Rng::with_seed(seed);
        let (placement_count, buyer_count) = shape.placements_and_buyers();
        let placements = (0..placement_count)
            .map(|_| std::array::from_fn(|_| rng.u64(1_000_000..10_000_000)))
            .collect();
        let mut buyers: Vec<u64> = (100..1000).collect();
        rng.shuffle(&mut buyers);
        buyers.truncate(buyer_count);
        Traffic {
            rng,
            placements: Zipf::new(placements),
            buyers: Zipf::new(buyers),
            statuses: Zipf::new((1..=5).collect()),
        }
    }

    pub(super) fn next_request(&mut self) -> Vec<Impression> {
        (0..IMPRESSIONS_PER_REQUEST).map(|_| self.next_impression()).collect()
    }

    fn next_impression(&mut self) -> Impression {
        let rng = &mut self.rng;
        let placement = *self.placements.draw(rng);
        let bids = (0..rng.u32(0..=BIDS_MAX))
            .map(|_| Bid { buyer: *self.buyers.draw(rng), status: *self.statuses.draw(rng) })
            .collect();
        Impression { placement, bids }
    }
}
