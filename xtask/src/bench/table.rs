//! Turns measurements into medians, ratios, verdicts and a Markdown table.

use super::contenders::Role;
use super::input::Workload;
use crate::meter::Usage;

const HEADER: &str = "\
| Shape | Contender | M events/CPU-s | Range | Ratio to the peer | Target | Requests/CPU-s | CPU µs/request | MB/CPU-s | Wall s | Peak RSS MiB |
|---|---|--:|--:|--:|---|--:|--:|--:|--:|--:|";

/// One contender's rounds on one shape.
pub struct Standing {
    pub name: String,
    pub role: Role,
    pub rounds: Vec<Usage>,
}

/// Every contender's rounds on one shape.
pub struct Outcome {
    pub shape: Workload,
    /// Yahoo's records are not grouped into requests.
    pub requests: Option<u64>,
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
            let (name, shape, ratio) = (&standing.name, self.shape, self.ratio(standing)?);
            Some(format!("{name} on {shape}: {ratio:.3} times the peer, below {target}"))
        };
        self.standings.iter().filter_map(miss).collect()
    }

    /// The median CPU time of a request, if a contender of that name raced.
    pub fn microseconds_per_request(&self, name: &str) -> Option<f64> {
        let standing = self.standings.iter().find(|standing| standing.name == name)?;
        Some(standing.cpu_seconds() * 1e6 / self.requests? as f64)
    }

    /// Speed as a multiple of the fastest baseline's, if one raced.
    fn ratio(&self, standing: &Standing) -> Option<f64> {
        let baselines = self.standings.iter().filter(|other| other.role == Role::Baseline);
        Some(baselines.map(Standing::cpu_seconds).reduce(f64::min)? / standing.cpu_seconds())
    }

    /// The target, if there is one, and whether it is met.
    fn verdict(&self, standing: &Standing) -> Option<(f64, bool)> {
        let Role::Target(target) = standing.role else { return None };
        Some((target, self.ratio(standing)? >= target))
    }

    fn row(&self, standing: &Standing) -> String {
        let million_events = self.events as f64 / 1e6;
        let cpu_seconds = standing.cpu_seconds();
        let rounds = standing.sorted(|usage| usage.cpu_seconds);
        let (fastest, slowest) = (rounds[0], rounds[rounds.len() - 1]);
        let requests = self.requests.map(|requests| requests as f64);
        let cell = |number: Option<f64>, decimals: usize| {
            number.map_or(String::new(), |number| format!("{number:.decimals$}"))
        };
        let cells = [
            self.shape.to_string(),
            standing.name.clone(),
            format!("{:.2}", million_events / cpu_seconds),
            format!("{:.2} to {:.2}", million_events / slowest, million_events / fastest),
            cell(self.ratio(standing), 2),
            self.verdict(standing).map_or(String::new(), |(target, met)| {
                format!("{target}: {}", if met { "met" } else { "**missed**" })
            }),
            cell(requests.map(|requests| requests / cpu_seconds), 0),
            cell(requests.map(|requests| cpu_seconds * 1e6 / requests), 1),
            format!("{:.0}", self.text_bytes as f64 / 1e6 / cpu_seconds),
            format!("{:.2}", standing.median(|usage| usage.wall_seconds)),
            format!("{:.0}", standing.median(|usage| usage.peak_rss_bytes as f64) / 1_048_576.0),
        ];
        format!("| {} |", cells.join(" | "))
    }
}

pub fn render(outcomes: &[Outcome], requests: u64, rounds: u32, processor: &str) -> String {
    let mut lines = vec![HEADER.to_owned()];
    for outcome in outcomes {
        lines.extend(outcome.standings.iter().map(|standing| outcome.row(standing)));
    }
    lines.push(format!(
        "\nCPU: {processor}. Requests per shape: {requests}. Rounds: {rounds}.\n\
         Figures are medians, and every output matched the tally. CPU-s is user plus system time \
         of the whole process tree.\n\
         Ratios are to the fastest peer that raced on the shape; on yahoo, to DuckDB.\n\
         Peers' CPU time leaves out start-up, and Flink's two jobs that warm up the same JVM. \
         Wall time and RSS leave out neither.\n\
         The floor only inflates each body and answers: it counts nothing.\n\
         MB is uncompressed JSON."
    ));
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use bidtally_load::workload::Shape;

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
            shape: Workload::Bids(Shape::Lean),
            requests: Some(100),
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
        assert_eq!(outcome.misses(), ["it on lean: 0.750 times the peer, below 0.8"]);
        let table = render(&[outcome], 100, 3, "Zen");
        let row =
            "| lean | it | 4.00 | 1.00 to 8.00 | 1.50 | 1.5: met | 50 | 20000.0 | 20 | 9.00 | 5 |";
        assert!(table.contains(row) && table.contains("0.8: **missed**"), "{table}");
    }

    #[test]
    fn a_target_without_a_baseline_is_not_judged() {
        let outcome = outcome(&[(Role::Target(1.0), &[1.0])]);
        assert_eq!(outcome.misses(), [""; 0]);
        assert_eq!(outcome.microseconds_per_request("it"), Some(10_000.0));
        assert_eq!(outcome.microseconds_per_request("another"), None);
        assert!(render(&[outcome], 100, 1, "Zen").contains("8.00 to 8.00 |  |  | 100 |"));
    }
}
