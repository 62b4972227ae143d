//! Finds the columns of today's plan for the values in a body, which any plan may have packed.

use bidtally_plan::{Join, Operator, Plan};

use crate::cells::Unpacker;
use crate::outlet::Gaps;
use crate::shape::{Shape, path_hash};

/// A field that is now defined in another way still gets its old value, as a replay of the journal
/// would give it, in its new type. The ledger and sinks take that, and rollups of the new meaning do not.
pub fn own_values(plan: &Plan, operator: &Operator, shape: &Shape) -> (Unpacker, Gaps) {
    let stream = &plan.streams[operator.stream];
    let mut levels: Vec<(Option<usize>, Unpacker)> = Vec::new();
    for described in &shape.levels {
        let parent = levels.get(described.parent).map_or(Some(0), |(level, _)| *level);
        let level = operator.levels.iter().copied().find(|&level| {
            path_hash(stream, level) == described.path
                && Some(stream.layout.parent(level)) == parent
                && (level == 0) == levels.is_empty()
        });
        let cells = described.cells.iter().map(|label| (label.ty, Vec::new())).collect();
        levels.push((level, Unpacker { cells, arrays: Vec::new() }));
    }

    let place_of = |levels: &[(_, _)], level| levels.iter().position(|it| it.0 == Some(level));
    let absent_levels = operator.levels.iter().filter(|it| place_of(&levels, **it).is_none());
    let absent_levels = absent_levels.copied().collect();
    let (is_unbooked, is_unsent) = (!shape.is_booked, !shape.is_sent);
    let mut gaps = Gaps { absent_levels, is_unbooked, is_unsent, ..Gaps::default() };
    for cell in &operator.cells {
        let place = place_of(&levels, cell.to.level);
        let labels = place.map_or(&[][..], |place| &shape.levels[place].cells);
        let same = labels.iter().position(|it| it.ty == cell.to.ty && it.meaning == cell.meaning);
        // The ledger may have looked for an undeclared field in several places.
        let is_namesake = |&it: &usize| labels[it].name == cell.name && cell.name != 0;
        let namesakes = || Vec::from_iter((0..labels.len()).filter(is_namesake));
        let found = same.map_or_else(namesakes, |same| vec![same]);
        match place.filter(|_| !found.is_empty()) {
            None => gaps.absent.push(cell.to),
            Some(place) => {
                found.into_iter().for_each(|found| levels[place].1.cells[found].1.push(cell.to));
                gaps.outdated.extend(same.is_none().then_some(cell.to));
            }
        }
    }
    for described in shape.levels.iter().skip(1).rev() {
        let array = levels.pop().unwrap_or_default();
        levels[described.parent].1.arrays.insert(0, array);
    }
    (levels.pop().unwrap_or_default().1, gaps)
}

/// One value may be taken under several names.
pub fn taken_values(join: &Join) -> Unpacker {
    let groups = join.taken.chunk_by(|one, other| one.0 == other.0);
    let cells = groups.map(|group| (group[0].0.ty, group.iter().map(|(_, to)| *to).collect()));
    Unpacker { cells: cells.collect(), arrays: Vec::new() }
}
