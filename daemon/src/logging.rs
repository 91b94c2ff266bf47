//! The log: one line for each event on standard error, which under systemd is the journal.

use std::fmt;
use std::sync::OnceLock;

use base::sys::service;
use layout::text::plain;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{FormatEvent, FormatFields, Writer};
use tracing_subscriber::fmt::{FmtContext, format, layer};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, Registry, reload};

static FILTER: OnceLock<reload::Handle<Targets, Registry>> = OnceLock::new();

pub fn init(level: Level) {
    let (filter, handle) = reload::Layer::new(targets(level));
    let output = layer()
        .event_format(Line { for_journal: service::logs_to_journal() })
        .with_writer(std::io::stderr);
    if tracing_subscriber::registry().with(output.with_filter(filter)).try_init().is_ok() {
        _ = FILTER.set(handle);
    }
}

pub fn set_level(level: Level) {
    if let Some(filter) = FILTER.get() {
        _ = filter.reload(targets(level));
    }
}

/// Libraries stay at warnings, whatever the setting: their debug output has the bytes of requests.
fn targets(level: Level) -> Targets {
    Targets::new().with_default(level.min(Level::WARN)).with_target("hermesd", level)
}

/// Events quote paths, names and errors, which must neither start a line nor steer a terminal.
struct Line {
    for_journal: bool,
}

impl<S, N> FormatEvent<S, N> for Line
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut line = String::new();
        if self.for_journal {
            // The journal adds the time, and reads a syslog priority from this prefix.
            line += match *event.metadata().level() {
                Level::ERROR => "<3>",
                Level::WARN => "<4>",
                Level::INFO => "<5>",
                Level::DEBUG => "<6>",
                Level::TRACE => "<7>",
            };
            context.format_fields(Writer::new(&mut line), event)?;
        } else {
            format().with_target(false).format_event(context, Writer::new(&mut line), event)?;
        }
        writeln!(out, "{}", plain(line.trim_end_matches('\n')))
    }
}
