//! Which runs to merge.
//!
//! Commits land in level 0. The levels below are a stack that grows upwards from the last one,
//! with a run each. The newest runs are merged once they rival the next in size.

/// This many commits are merged into one run.
pub const LEVEL_ZERO_RUNS: usize = 4;

/// At this many, tidying is busy with a long merge, and a commit merges them itself.
pub const LEVEL_ZERO_RUNS_MAX: usize = 10;

#[derive(Clone, Copy, Debug)]
pub struct Level {
    pub runs: usize,
    pub bytes: u64,
}

/// Makes one run in level `into` of the levels from `from` to it.
#[derive(Debug, PartialEq)]
pub struct Merge {
    pub from: u8,
    pub into: u8,
}

/// The level on top of the stack, unless the stack is full.
pub fn free_level(levels: &[Level]) -> Option<u8> {
    let empty = levels[1..].iter().take_while(|level| level.runs == 0).count();
    (empty > 0).then_some(empty as u8)
}

/// A sweep merges the whole stack.
pub fn next_merge(levels: &[Level], is_sweep: bool) -> Option<Merge> {
    let stack: Vec<_> = (0_u8..).zip(levels).skip(1).filter(|(_, level)| level.runs > 0).collect();
    let &(from, top) = stack.first()?;
    // Runs differ by the least factor at which the stack still reaches from this run to the total.
    let total: u64 = stack.iter().map(|(_, level)| level.bytes).sum();
    let factor = (total as f64 / top.bytes as f64).powf(1.0 / (levels.len() - 1) as f64);
    let (mut taken, mut bytes) = (0, 0);
    for (_, level) in &stack {
        if taken > 0 && !is_sweep && level.bytes as f64 > bytes as f64 * factor {
            break;
        }
        (taken, bytes) = (taken + 1, bytes + level.bytes);
    }
    if free_level(levels).is_none() {
        taken = taken.max(2);
    }
    if taken == 1 && !is_sweep {
        // Several runs in a level are what a failed merge had gathered.
        let &(level, _) = stack.iter().find(|(_, level)| level.runs > 1)?;
        return Some(Merge { from: level, into: level });
    }
    // Only the last level drops tombstones.
    let into = if taken >= stack.len() { levels.len() as u8 - 1 } else { stack[taken - 1].0 };
    Some(Merge { from, into })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn levels(bytes: [u64; 7]) -> [Level; 7] {
        bytes.map(|bytes| Level { runs: usize::from(bytes > 0), bytes })
    }

    /// How often a byte is written after level 0, when `count` runs of one size come from there.
    fn rewrites(count: u64) -> f64 {
        let (mut bytes, mut written) = ([0; 7], count);
        for _ in 0..count {
            bytes[usize::from(free_level(&levels(bytes)).unwrap())] = 1;
            while let Some(Merge { from, into }) = next_merge(&levels(bytes), false) {
                let merged = bytes[from.into()..=into.into()].iter_mut().map(std::mem::take).sum();
                bytes[usize::from(into)] = merged;
                written += merged;
            }
        }
        written as f64 / count as f64
    }

    #[test]
    fn rewrites_grow_slowly_with_the_size_of_the_store() {
        for (count, most) in [(10, 3.0), (100, 6.0), (10_000, 20.0)] {
            assert!(rewrites(count) < most, "{} rewrites for {count} runs", rewrites(count));
        }
    }

    #[test]
    fn a_sweep_takes_the_whole_stack_to_the_last_level() {
        let stack = levels([0, 0, 0, 1, 0, 1000, 0]);
        assert_eq!(next_merge(&stack, false), None);
        assert_eq!(next_merge(&stack, true), Some(Merge { from: 3, into: 6 }));
    }

    #[test]
    fn runs_that_a_failed_merge_gathered_are_merged_later() {
        let mut stack = levels([0, 0, 0, 0, 1, 100, 1000]);
        stack[5].runs = 3;
        assert_eq!(next_merge(&stack, false), Some(Merge { from: 5, into: 5 }));
    }
}
