//! The daemon's numbers in Prometheus's text format, gathered when someone asks for them.

use std::fmt;

use base::findings::Severity;
use base::{Error, Result};
use cron::Cron;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use sql::Sql;
use store::{State, Store};

/// Reads file sizes, so it blocks.
pub fn render(sql: &Sql, cron: &Cron) -> Result<String> {
    let mut registry = Registry::with_prefix("hermesd");
    let gauge = |value: usize| ConstGauge::new(value as u64);
    registry.register("clients", "Connections to the socket", gauge(sql.services.clients.count()));
    registry.register("sql_streams", "Open SQL connections", gauge(sql.streams().len()));
    let evictions = ConstCounter::new(sql.evictions());
    registry.register(
        "evictions",
        "Idle transactions rolled back for holding others up",
        evictions,
    );
    let lateness = cron.lateness.clone();
    registry.register("cron_lateness_seconds", "From a job's due time to its claim", lateness);
    let failures = cron.failures.clone();
    registry.register("cron_failures", "Runs that failed, died or were not delivered", failures);
    registry.register(
        "start_time_seconds",
        "When the daemon started",
        ConstGauge::new(sql.services.started_at),
    );

    let open = sql.services.findings.all();
    let findings = Family::<[(&str, &str); 1], Gauge>::default();
    for severity in [Severity::Info, Severity::Warning, Severity::Error] {
        let count = open.iter().filter(|finding| finding.severity == severity).count();
        findings.get_or_create(&[("severity", severity.word())]).set(count as i64);
    }
    registry.register("findings", "Open findings", findings);
    registry.register_collector(Box::new(Stores(
        sql.profiles.stores().iter().map(|store| Sample::of(store)).collect(),
    )));

    let mut out = String::new();
    text::encode(&mut out, &registry).map_err(Error::internal)?;
    // The encoder writes OpenMetrics, where a counter is declared without its suffix.
    Ok(["evictions", "cron_failures"].iter().fold(out, |out, counter| {
        out.replace(&format!(" hermesd_{counter} "), &format!(" hermesd_{counter}_total "))
    }))
}

type Labels = [(&'static str, String); 1];

#[derive(Debug)]
struct Sample {
    labels: Labels,
    /// In the order of `GAUGES`.
    gauges: [u64; 5],
    /// In the order of `HISTOGRAMS`.
    histograms: [Histogram; 2],
}

const GAUGES: [(&str, &str); 5] = [
    ("queue_depth", "Writes waiting for their turn."),
    ("wal_bytes", "Size of the write-ahead log."),
    ("database_bytes", "Size of the database file."),
    ("database_shared", "1 while another process can still write it."),
    ("database_damaged", "1 while writes to it are refused."),
];

const HISTOGRAMS: [(&str, &str); 2] = [
    ("commit_seconds", "How long a transaction held the write slot."),
    ("sync_seconds", "How long a sync of the write-ahead log took."),
];

/// The encoder escapes nothing, and the name of a board outside the root is any path.
fn label(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}

impl Sample {
    fn of(store: &Store) -> Self {
        let info = store.info();
        let is = |state| u64::from(info.state == state);
        Self {
            labels: [("database", label(&store.name))],
            gauges: [
                info.queue_depth as u64,
                info.wal_bytes,
                info.size_bytes,
                is(State::Shared),
                is(State::Damaged),
            ],
            histograms: [store.latencies.commit.clone(), store.latencies.sync.clone()],
        }
    }
}

/// The format wants all series of one metric together, whichever store they are about.
#[derive(Debug)]
struct Stores(Vec<Sample>);

impl Collector for Stores {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (at, (name, help)) in GAUGES.into_iter().enumerate() {
            let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for sample in &self.0 {
                metric.encode_family(&sample.labels)?.encode_gauge(&sample.gauges[at])?;
            }
        }
        for (at, (name, help)) in HISTOGRAMS.into_iter().enumerate() {
            let mut metric = encoder.encode_descriptor(name, help, None, MetricType::Histogram)?;
            for sample in &self.0 {
                sample.histograms[at].encode(metric.encode_family(&sample.labels)?)?;
            }
        }
        Ok(())
    }
}
