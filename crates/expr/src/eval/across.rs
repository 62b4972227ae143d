//! Evaluates an aggregate across an array: tests its pairs 64 at a time, and gathers their values.

use super::EvalError;
use super::join::PAIRS_PER_ELEMENT_MAX;
use super::lanes::{Evaluator, LANES, Lanes, Place, Slot, Slots, each, first, has};
use crate::Type;
use crate::across::{Across, Reduction};

/// The pairs that wait to be tested, and what has been gathered from those before.
struct Pairs<'a> {
    across: &'a Across,
    /// Whether the join has settled the conditions that are its keys.
    is_exact: bool,
    len: usize,
    elements: [u32; LANES],
    owners: [u32; LANES],
    /// The lane that each pair's owner has in the aggregate's own evaluator, in rising order.
    lanes: [u8; LANES],
    /// The lane that the gathered values belong to.
    gathering: Option<usize>,
    /// The arguments' values, for each element that counts.
    gathered: Vec<[Slot; 2]>,
    out: &'a mut Slots,
    present: Lanes,
}

impl Evaluator<'_> {
    #[inline(never)]
    pub fn across(&mut self, across: &Across, lanes: Lanes, out: &mut Slots) -> Lanes {
        let index = self.take_index(&across.join);
        let counts = matches!(across.reduction, Reduction::Count | Reduction::CountDistinct);
        let present = if counts { lanes } else { 0 };
        each(present).for_each(|lane| out[lane] = 0);
        let mut pairs = Pairs {
            across,
            is_exact: index.is_exact,
            len: 0,
            elements: [0; LANES],
            owners: [0; LANES],
            lanes: [0; LANES],
            gathering: None,
            gathered: std::mem::take(&mut self.scratch.gathered),
            out,
            present,
        };
        let needs_one = matches!(across.reduction, Reduction::Match | Reduction::IsFirst);
        let most = if needs_one && index.is_exact { 1 } else { usize::MAX };
        for lane in each(lanes) {
            let owner = self.row(lane, across.join.per);
            let span = index.spans[owner];
            if span.is_excessive && !needs_one {
                self.fail(lane, too_many_pairs());
                continue;
            }
            let entries = &index.entries[span.start as usize..span.end as usize];
            for &(_, element) in entries.iter().take(most) {
                let at = pairs.len % LANES;
                (pairs.elements[at], pairs.owners[at]) = (element, owner as u32);
                (pairs.lanes[at], pairs.len) = (lane as u8, at + 1);
                if pairs.len == LANES {
                    self.gather(&mut pairs);
                    if has(self.failed, lane) || needs_one && pairs.gathering == Some(lane) {
                        break;
                    }
                }
            }
        }
        self.gather(&mut pairs);
        self.finish_lane(&mut pairs);
        self.scratch.joins.put_back(index);
        self.scratch.gathered = pairs.gathered;
        pairs.present
    }

    /// Tests the waiting pairs, and gathers the values of those that count.
    fn gather(&mut self, pairs: &mut Pairs) {
        let (across, len) = (pairs.across, std::mem::take(&mut pairs.len));
        let height = self.scratch.texts.buffer.len();
        let mut inner = self.on(
            Place { level: across.join.level, rows: &pairs.elements[..len] },
            Place { level: across.join.per, rows: &pairs.owners[..len] },
        );
        let open = across.conditions.iter().filter(|it| !(it.is_key && pairs.is_exact));
        let mut passing = open.fold(first(len), |lanes, it| inner.truth(&it.node, lanes).yes);
        let [value, rank] =
            [0, 1].map(|at| across.arguments.get(at).map(|node| inner.vector(node, passing)));
        passing &= !inner.failed;
        for (pair, error) in inner.into_failures() {
            self.fail(pairs.lanes[pair].into(), error);
        }

        use Reduction::*;
        let takes_null = matches!(across.reduction, First | Last | Match | BestOrNull(_));
        let needed = value.iter().filter(|_| !takes_null).chain(&rank);
        for pair in each(needed.fold(passing, |lanes, vector| lanes & vector.present)) {
            let lane = pairs.lanes[pair].into();
            if pairs.gathering != Some(lane) {
                self.finish_lane(pairs);
                pairs.gathering = Some(lane);
            }
            pairs.gathered.push(match across.reduction {
                IsFirst => [(pairs.elements[pair] == pairs.owners[pair]).into(), 0],
                _ => [&value, &rank].map(|it| it.as_ref().map_or(0, |it| it.slot_or_null(pair))),
            });
        }

        let vectors = [value, rank];
        let has_text = vectors.iter().flatten().any(|vector| vector.ty == Type::String);
        if !has_text || across.reduction == Count {
            self.scratch.texts.buffer.truncate(height);
        }
        vectors.into_iter().flatten().for_each(|vector| self.recycle(vector));
    }

    #[inline(always)]
    fn finish_lane(&mut self, pairs: &mut Pairs) {
        let Some(lane) = pairs.gathering.take() else { return };
        match self.reduce(pairs.across, &mut pairs.gathered) {
            Ok(Some(slot)) => (pairs.out[lane], pairs.present) = (slot, pairs.present | 1 << lane),
            Ok(None) => {}
            Err(error) => self.fail(lane, error),
        }
        pairs.gathered.clear();
    }
}

#[cold]
fn too_many_pairs() -> EvalError {
    EvalError::new(format!(
        "an aggregate would test more than {PAIRS_PER_ELEMENT_MAX} pairs for each element of its \
         two arrays; its FILTER needs an equality between them that few pairs pass"
    ))
}
