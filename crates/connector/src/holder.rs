//! Who has written a window that a sink already holds, and how large that window is.

use bidtally_plan::{Accumulator, Function, Rollup};
use bidtally_rollup::{Total, Totals};

/// How the name of each `run`, as a writer, starts.
pub const RUN_PREFIX: &str = "run-";

/// The writer of a window that is in the way. Its texts come from the sink, so anyone may have
/// written them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Holder {
    /// Empty if nothing records who it was.
    pub writer: String,
    /// Whether it has the name of the writer that is refused.
    pub is_own: bool,
    /// Whether it wrote the window in several parts.
    pub is_cluster: bool,
    /// The rollup that it wrote the file for, if that is another.
    pub other_rollup: Option<String>,
}

impl Holder {
    /// Says who it is, and whose totals `--replace` would discard.
    pub fn describe(&self) -> String {
        let (who, whose) = self.who_and_whose();
        let Some(rollup) = self.other_rollup.as_deref().map(shown) else {
            return format!(
                "{who}; pass --replace to publish over it, which discards {whose} totals of that \
                 window and does not add to them"
            );
        };
        format!(
            "{who}, for the rollup `{rollup}`; give the sink a `path` with `{{rollup}}` in it, or \
             pass --replace, which discards the totals of `{rollup}` in that file"
        )
    }

    fn who_and_whose(&self) -> (String, &'static str) {
        let writer = shown(&self.writer);
        match self {
            Self { is_own: true, other_rollup: Some(_), is_cluster, .. } => {
                (if *is_cluster { "this cluster" } else { "this data folder" }.into(), "its")
            }
            Self { is_own: true, is_cluster: false, .. } => {
                ("a newer copy of this data folder".into(), "that copy's")
            }
            _ if writer.is_empty() => ("another run or program, which left no name".into(), "its"),
            Self { is_cluster: true, .. } => {
                (format!("another writer, the cluster `{writer}`"), "that cluster's")
            }
            _ if writer.starts_with(RUN_PREFIX) => {
                (format!("another run, `{writer}`"), "that run's")
            }
            _ => (
                format!("another writer, the server of the data folder `{writer}`"),
                "that server's",
            ),
        }
    }
}

fn shown(text: &str) -> String {
    const CHARS_MAX: usize = 128;
    text.chars().take(CHARS_MAX).flat_map(char::escape_debug).collect()
}

/// How much a sink holds of one window, in all its parts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weight {
    /// The events that its writer recorded.
    Events(u64),
    /// No events are recorded, and this is the sum of the [gauge](Self::gauge) over its rows,
    /// without their signs. It is only ever compared, so a float will do.
    Gauged(f64),
    /// It has rows, and neither is known.
    Unknown,
    /// It is a file that no manifest names, and that holds no totals of the rollup.
    Foreign,
}

impl Weight {
    /// The sum of one measure over some rows, without their signs.
    pub fn sum_of(totals: &mut Totals, measure: usize) -> std::io::Result<f64> {
        let mut sum = 0.0;
        while let Some(row) = totals.next_row()? {
            sum += row.measures().nth(measure).map_or(0.0, Self::size_of);
        }
        Ok(sum)
    }

    /// One total without its sign, or 0 if it is no number.
    pub fn size_of(total: Total) -> f64 {
        let mut text = Vec::new();
        total.write_to(&mut text);
        String::from_utf8_lossy(&text).parse().map_or(0.0, f64::abs)
    }

    /// The index of the measure that best stands for a window's events, if any grows with them.
    pub fn gauge(rollup: &Rollup) -> Option<usize> {
        let rank = |state: Accumulator| match (state.function, state.argument) {
            (Function::Count, None) => Some(0),
            (Function::Sum, _) => Some(1),
            (Function::Count, _) => Some(2),
            (Function::CountDistinct | Function::ApproxCountDistinct, _) => Some(3),
            (Function::Min | Function::Max | Function::Avg | Function::ApproxQuantile, _) => None,
        };
        let ranked = rollup.measures.iter().enumerate();
        ranked
            .filter_map(|(index, measure)| Some((rank(measure.accumulator()?)?, index)))
            .min()
            .map(|it| it.1)
    }
}
