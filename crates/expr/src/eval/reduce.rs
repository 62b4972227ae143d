//! Makes one value of all that an aggregate has gathered for a row.

use super::EvalError;
use super::arithmetic::within;
use super::lanes::{Evaluator, NULL, Slot, is_integer, scale, type_of};
use crate::across::{Across, End, Reduction};
use crate::{Decimal, Type};

impl Evaluator<'_> {
    /// `gathered` has the arguments' values for one or more elements, in the record's order.
    #[inline(always)]
    pub fn reduce(
        &self,
        across: &Across,
        gathered: &mut [[Slot; 2]],
    ) -> Result<Option<Slot>, EvalError> {
        let ty = |argument: usize| type_of(&across.arguments[argument]);
        // With this order, the element that ranks first is the least.
        let by = |argument: usize, end: End| {
            let ty = ty(argument);
            move |left: &[Slot; 2], right: &[Slot; 2]| {
                let texts = &self.scratch.texts;
                let order = texts.compare(self.batch, ty, left[argument], right[argument]);
                if end == End::Least { order } else { order.reverse() }
            }
        };
        let sum = |gathered: &[[Slot; 2]]| gathered.iter().map(|slots| slots[0]).sum::<Slot>();
        let chosen = match across.reduction {
            Reduction::Count => return Ok(Some(gathered.len() as Slot)),
            Reduction::CountDistinct => {
                let order = by(0, End::Least);
                gathered.sort_unstable_by(order);
                return Ok(Some(gathered.chunk_by(|a, b| order(a, b).is_eq()).count() as Slot));
            }
            Reduction::Sum => {
                let max = if is_integer(ty(0)) { u64::MAX.into() } else { Decimal::MAX.0 };
                let sum = within(Some(sum(gathered)), max);
                return sum.map(Some).ok_or_else(|| EvalError::new("overflow in `sum`"));
            }
            Reduction::Avg => {
                let sum = Decimal(sum(gathered) * scale(ty(0), Type::Decimal));
                return Ok(Some(sum.div_count(gathered.len() as u64).0));
            }
            Reduction::Ranked(_, place) if place >= gathered.len() => None,
            Reduction::Ranked(end, 0) => gathered.iter().copied().min_by(by(0, end)),
            Reduction::Ranked(end, place) => {
                Some(*gathered.select_nth_unstable_by(place, by(0, end)).1)
            }
            Reduction::Best(end) | Reduction::BestOrNull(end) => {
                gathered.iter().copied().min_by(by(1, end))
            }
            Reduction::AnyValue | Reduction::First | Reduction::Match | Reduction::IsFirst => {
                gathered.first().copied()
            }
            Reduction::Last => gathered.last().copied(),
        };
        Ok(chosen.map(|slots| slots[0]).filter(|slot| *slot != NULL))
    }
}
