//! Turns measurements into medians, ratios, verdicts and a Markdown table.

use bidtally_client::workload::Shape;

use super::contenders::Role;
use crate::meter::Usage;

const HEADER: &str = "\
| Shape | Contender | M events/CPU-s | Range | Ratio to DuckDB | Target | Requests/CPU-s | MB/CPU-s | Wall s | Peak RSS MiB |
|---|---|--:|--:|--:|---|--:|--:|--:|--:|";

/// One contender's rounds on one shape.
pub struct Standing {
    pub name: String,
    pub role: Role,
    pub rounds: Vec<Usage>,
}

/// Every contender's rounds on one shape.
pub struct Outcome {
    pub shape: Shape,
    pub requests: u64,
    pub events: u64,
    pub text_bytes: u64,
    pub standings: Vec<Standing>,
}

impl Standing {
    fn sorted(&self, measure: fn(&Usage) -> f64) -> Vec<f64> {
        let mut values: Vec<f64> = self.rounds.iter().map(measure).collect();
        values.sort_by(f64::total_cmp);
        values
    }

    fn median(&self, measure: fn(&Usage) -> f64) -> f64 {
        let values = self.sorted(measure);
        values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
    }

    fn cpu_seconds(&self) -> f64 {
        self.median(|usage| usage.cpu_seconds)
    }
}

impl Outcome {
    /// A line for each target that was missed.
    pub fn misses(&self) -> Vec<String> {
        let miss = |standing: &Standing| {
            let (target, false) = self.verdict(standing)? else { return None };
            let (name, shape, ratio) = (&standing.name, self.shape, self.ratio(standing));
            Some(format!("{name} on {shape}: {ratio:.3} times DuckDB, below {target:.1}"))
        };
        self.standings.iter().filter_map(miss).collect()
    }

    /// Speed as a multiple of the fastest baseline's.
    fn ratio(&self, standing: &Standing) -> f64 {
        let baselines = self.standings.iter().filter(|other| other.role == Role::Baseline);
        baselines.map(Standing::cpu_seconds).fold(f64::NAN, f64::min) / standing.cpu_seconds()
    }

    /// The target, if there is one, and whether it is met.
    fn verdict(&self, standing: &Standing) -> Option<(f64, bool)> {
        let Role::Target(target) = standing.role else { return None };
        Some((target, self.ratio(standing) >= target))
    }

    fn row(&self, standing: &Standing) -> String {
        let million_events = self.events as f64 / 1e6;
        let cpu_seconds = standing.cpu_seconds();
        let rounds = standing.sorted(|usage| usage.cpu_seconds);
        let (fastest, slowest) = (rounds[0], rounds[rounds.len() - 1]);
        let cells = [
            self.shape.to_string(),
            standing.name.clone(),
            format!("{:.2}", million_events / cpu_seconds),
            format!("{:.2} to {:.2}", million_events / slowest, million_events / fastest),
            format!("{:.2}", self.ratio(standing)),
            self.verdict(standing).map_or(String::new(), |(target, met)| {
                format!("{target:.1}: {}", if met { "met" } else { "**missed**" })
            }),
            format!("{:.0}", self.requests as f64 / cpu_seconds),
            format!("{:.0}", self.text_bytes as f64 / 1e6 / cpu_seconds),
            format!("{:.2}", standing.median(|usage| usage.wall_seconds)),
            format!("{:.0}", standing.median(|usage| usage.peak_rss_bytes as f64) / 1_048_576.0),
        ];
        format!("| {} |", cells.join(" | "))
    }
}

pub fn render(outcomes: &[Outcome], rounds: u32, processor: &str) -> String {
    let mut lines = vec![HEADER.to_owned()];
    for outcome in outcomes {
        lines.extend(outcome.standings.iter().map(|standing| outcome.row(standing)));
    }
    let requests = outcomes.first().map_or(0, |outcome| outcome.requests);
    lines.push(format!(
        "\nCPU: {processor}. Requests per shape: {requests}. Rounds: {rounds}.\n\
         Figures are medians, and every output matched the tally. CPU-s is user plus system time \
         of the whole process.\n\
         Ratios are to DuckDB's fastest query for the shape. Its CPU time leaves out Python's \
         start-up; its wall time and RSS do not.\n\
         MB is uncompressed JSON."
    ));
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(standings: &[(Role, &[f64])]) -> Outcome {
        let usage =
            |&cpu_seconds| Usage { cpu_seconds, wall_seconds: 9.0, peak_rss_bytes: 5 << 20 };
        let standings = standings.iter().map(|&(role, rounds)| Standing {
            name: "it".into(),
            role,
            rounds: rounds.iter().map(usage).collect(),
        });
        Outcome {
            shape: Shape::Lean,
            requests: 100,
            events: 8_000_000,
            text_bytes: 40_000_000,
            standings: standings.collect(),
        }
    }

    #[test]
    fn targets_are_judged_by_medians_against_the_fastest_baseline() {
        let outcome = outcome(&[
            (Role::Baseline, &[9.0, 1.0, 9.0]),
            (Role::Baseline, &[3.0, 3.0, 30.0]),
            (Role::Shown, &[0.5]),
            (Role::Target(1.5), &[1.0, 8.0, 2.0]),
            (Role::Target(0.8), &[3.0, 5.0]),
        ]);
        assert_eq!(outcome.misses(), ["it on lean: 0.750 times DuckDB, below 0.8"]);
        let table = render(&[outcome], 3, "Zen");
        let row = "| lean | it | 4.00 | 1.00 to 8.00 | 1.50 | 1.5: met | 50 | 20 | 9.00 | 5 |";
        assert!(table.contains(row) && table.contains("0.8: **missed**"), "{table}");
    }

    #[test]
    fn a_target_without_a_baseline_is_missed() {
        assert_eq!(outcome(&[(Role::Target(1.0), &[1.0])]).misses().len(), 1);
    }
}
