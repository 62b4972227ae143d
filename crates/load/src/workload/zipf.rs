//! Draws from a list in which a few values are popular and most are rare.

use fastrand::Rng;

/// Values whose weight is one over their rank, as popularity in ad traffic is.
pub(super) struct Zipf<T> {
    values: Vec<T>,
    cumulative_weights: Vec<f64>,
    total_weight: f64,
}

impl<T> Zipf<T> {
    pub(super) fn new(values: Vec<T>) -> Zipf<T> {
        let mut total_weight = 0.0;
        let cumulative_weights = (1..=values.len())
            .map(|rank| {
                total_weight += 1.0 / rank as f64;
                total_weight
            })
            .collect();
        Zipf { values, cumulative_weights, total_weight }
    }

    /// The values, from the most popular to the least.
    pub(super) fn values(&self) -> &[T] {
        &self.values
    }

    pub(super) fn draw(&self, rng: &mut Rng) -> &T {
        let point = rng.f64() * self.total_weight;
        let index = self.cumulative_weights.partition_point(|&weight| weight <= point);
        &self.values[index.min(self.values.len() - 1)]
    }
}
