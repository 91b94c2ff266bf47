//! What the service manager hears while the daemon runs: a status line, and the watchdog.

use std::sync::Arc;
use std::time::Duration;

use base::findings::Severity;
use base::sys::service;
use base::watch::{Event, Topic};
use store::profiles::Profiles;

pub fn start(profiles: &Arc<Profiles>) {
    if service::is_supervised() {
        tokio::spawn(report_status(Arc::clone(profiles)));
    }
    if let Some(period) = service::watchdog() {
        tokio::spawn(feed_watchdog(Arc::clone(profiles), period));
    }
}

async fn report_status(profiles: Arc<Profiles>) {
    let (mut changes, mut said) = (profiles.services.feed.follow(), String::new());
    let matters = |event: &Event| matches!(event.change.topic, Topic::Finding | Topic::Store);
    loop {
        let line = status_line(&profiles);
        if line != said {
            service::status(&line);
            said = line;
        }
        while changes.next(Duration::ZERO).await.is_some_and(|all| !all.iter().any(matters)) {}
    }
}

fn status_line(profiles: &Profiles) -> String {
    let serving = format!("Serving {} databases", profiles.stores().len());
    let findings = profiles.services.findings.all();
    let mut problems: Vec<_> =
        findings.iter().filter(|it| it.severity > Severity::Info).map(|it| it.id).collect();
    problems.dedup();
    if problems.is_empty() {
        serving
    } else {
        format!("{serving}; see `hermesctl doctor`: {}", problems.join(", "))
    }
}

/// Runs on the async runtime, so that the watchdog also stops if that is stuck.
async fn feed_watchdog(profiles: Arc<Profiles>, period: Duration) {
    let mut ticks = tokio::time::interval(period / 3);
    loop {
        ticks.tick().await;
        let stores = profiles.stores();
        let stalled: Vec<_> = stores.iter().filter(|store| store.stalled_for() >= period).collect();
        match stalled.first() {
            None => service::alive(),
            Some(store) => tracing::error!(
                store = store.name,
                "the writer is wedged; not feeding the watchdog"
            ),
        }
    }
}
