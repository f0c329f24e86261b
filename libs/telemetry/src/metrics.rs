//! One scrape. Each part counts in plain integers, which cost less than shared handles.

use std::{fmt, time::Duration};

use prometheus_client::{
    encoding::{EncodeMetric, MetricEncoder, NoLabelSet, text},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge, info::Info},
    registry::{Metric, Registry},
};

/// From a tool's reply to a long stream.
const BOUNDS_MILLIS: [u64; 14] =
    [1, 5, 25, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000, 120_000, 600_000];

/// A histogram.
#[derive(Clone, Copy, Debug, Default)]
pub struct Durations {
    micros: u64,
    /// The last is for those above every bound.
    counts: [u64; BOUNDS_MILLIS.len() + 1],
}

impl Durations {
    pub fn add(&mut self, duration: Duration) {
        self.add_micros(duration.as_micros() as u64);
    }

    #[inline]
    pub fn add_micros(&mut self, micros: u64) {
        self.micros = self.micros.wrapping_add(micros);
        self.counts[BOUNDS_MILLIS.iter().take_while(|&&bound| bound * 1000 < micros).count()] += 1;
    }
}

impl EncodeMetric for Durations {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        let bounds = BOUNDS_MILLIS.iter().map(|&millis| millis as f64 / 1e3).chain([f64::INFINITY]);
        let buckets: Vec<_> = bounds.zip(self.counts).collect();
        let (sum, count) = (self.micros as f64 / 1e6, self.counts.iter().sum());
        encoder.encode_histogram::<NoLabelSet>(sum, count, &buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}

/// Names get the prefix `remit_`, and those of counters the suffix `_total`.
pub struct Metrics(Registry);

/// The values of a series' labels, and its own.
type Series<T, const N: usize> = ([String; N], T);

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut registry = Registry::with_prefix("remit");
        let version = Info::new([("version", env!("CARGO_PKG_VERSION"))]);
        registry.register("build", "The version that runs", version);
        Self(registry)
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: impl Into<f64>) {
        self.0.register(name, help, ConstGauge::new(value.into()));
    }

    pub fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstCounter::new(value));
    }

    pub fn gauges<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&'static str; N],
        series: impl IntoIterator<Item = Series<f64, N>>,
    ) {
        self.family(name, help, labels, series, ConstGauge::new);
    }

    pub fn counters<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&'static str; N],
        series: impl IntoIterator<Item = Series<u64, N>>,
    ) {
        self.family(name, help, labels, series, ConstCounter::new);
    }

    pub fn histograms<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&'static str; N],
        series: impl IntoIterator<Item = Series<Durations, N>>,
    ) {
        self.family(name, help, labels, series, |durations| durations);
    }

    fn family<T: Default, M: Metric, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&'static str; N],
        series: impl IntoIterator<Item = Series<T, N>>,
        metric: fn(T) -> M,
    ) {
        let labelled = |(values, value): Series<T, N>| {
            (labels.into_iter().zip(values).collect(), metric(value))
        };
        let series = series.into_iter().map(labelled).collect();
        self.0.register(name, help, Family { kind: metric(T::default()).metric_type(), series });
    }

    pub(crate) fn text(&self) -> String {
        let mut text = String::new();
        text::encode(&mut text, &self.0).expect("a string takes any text");
        text
    }
}

#[derive(Debug)]
struct Family<M> {
    kind: MetricType,
    series: Vec<(Vec<(&'static str, String)>, M)>,
}

impl<M: EncodeMetric> EncodeMetric for Family<M> {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        (self.series.iter())
            .try_for_each(|(labels, metric)| metric.encode(encoder.encode_family(labels)?))
    }

    fn metric_type(&self) -> MetricType {
        self.kind
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_counts_in_each_bucket_whose_bound_it_does_not_pass() {
        let mut durations = Durations::default();
        [1000, 1001, 600_000_001].into_iter().for_each(|micros| durations.add_micros(micros));
        let mut metrics = Metrics::new();
        metrics.histograms("waits", "Waits", ["for"], [(["a".into()], durations)]);
        let text = metrics.text();
        for (bound, count) in [("0.001", 1), ("0.005", 2), ("600.0", 2), ("+Inf", 3)] {
            let line = format!("remit_waits_bucket{{le=\"{bound}\",for=\"a\"}} {count}\n");
            assert!(text.contains(&line), "{line} is not in {text}");
        }
        assert!(text.contains("remit_waits_sum{for=\"a\"} 600.002002\n"), "{text}");
    }
}
