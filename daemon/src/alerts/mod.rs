//! Tells the user of each new finding, in the ways that `[alerts]` names.

mod channel;
mod sent;
mod settings;

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use base::findings::{Finding, Severity};
use base::{Error, Reason, Result, wakeup};

use self::channel::Channel;
use self::sent::Sent;
pub use self::settings::Settings;
use crate::Daemon;

const FAILED: &str = "alert_failed";

/// A finding that ends sooner is not sent, and those that arise together share a message.
const SETTLE: Duration = Duration::from_secs(2);

/// After a failure. The wait doubles each time.
const FIRST_RETRY: Duration = Duration::from_secs(30);
const LAST_RETRY: Duration = Duration::from_secs(3600);

pub fn start(daemon: &Arc<Daemon>) -> Result<()> {
    let daemon = Arc::clone(daemon);
    wakeup::spawn("alerts", move || run(&daemon)).map(drop)
}

pub fn reload(daemon: &Daemon) {
    daemon.services.findings.changed.wake();
}

pub fn stop(daemon: &Daemon) {
    daemon.services.findings.changed.stop();
}

/// Sends a trial finding through each channel, and returns their names.
pub fn test(daemon: &Daemon) -> Result<Vec<String>> {
    let settings = daemon.settings();
    let channels = settings.alerts.channels();
    if channels.is_empty() {
        let error = Error::new(Reason::Conflict, "`[alerts]` has neither `command` nor `deliver`");
        return Err(error.remedy(correct_settings(daemon)));
    }
    let trial = [Finding::new("alert_test", Severity::Info, "this is a test; nothing is wrong")];
    for channel in &channels {
        channel.send(daemon, &trial).map_err(|error| {
            error.context(format!("`{}` failed", channel.name())).remedy(correct_settings(daemon))
        })?;
    }
    // What could not be sent before can go now.
    reload(daemon);
    Ok(channels.iter().map(|channel| channel.name().to_owned()).collect())
}

fn run(daemon: &Daemon) {
    let mut sent = Sent::load(daemon.services.root.daemon_dir().join("alerts.json"));
    let mut retry = None;
    loop {
        retry = match send_new(daemon, &mut sent) {
            true => None,
            false => Some(retry.map_or(FIRST_RETRY, |last: Duration| LAST_RETRY.min(2 * last))),
        };
        if !daemon.services.findings.changed.wait(retry.map(|pause| Instant::now() + pause)) {
            return;
        }
    }
}

/// Returns false if something could not be sent.
fn send_new(daemon: &Daemon, sent: &mut Sent) -> bool {
    let settings = daemon.settings();
    let channels = settings.alerts.channels();
    daemon.services.findings.clear_where(|finding| {
        finding.id == FAILED && channels.iter().all(|channel| channel.name() != finding.subject)
    });
    if channels.is_empty() {
        return true;
    }
    let before = daemon.services.findings.all();
    sent.keep_only(&before);
    if !before.is_empty() {
        thread::sleep(SETTLE);
    }
    // One that arose meanwhile has woken this thread again, and settles in the next round.
    let mut findings = daemon.services.findings.all();
    findings.retain(|finding| {
        finding.severity >= settings.alerts.severity
            && before.iter().any(|old| (old.id, &old.subject) == (finding.id, &finding.subject))
    });

    let mut all_sent = true;
    for channel in channels {
        match send_through(daemon, channel, &findings, sent) {
            Ok(()) => daemon.services.findings.clear(FAILED, channel.name()),
            Err(error) if error.reason == Reason::Cancelled => {}
            Err(error) => {
                all_sent = false;
                report(daemon, channel, &error);
            }
        }
    }
    if let Err(error) = sent.save() {
        tracing::warn!(%error, "a restart will send these alerts again");
    }
    all_sent
}

fn send_through(
    daemon: &Daemon,
    channel: Channel<'_>,
    findings: &[Finding],
    sent: &mut Sent,
) -> Result<()> {
    let name = channel.name();
    let own_failure = |finding: &Finding| finding.id == FAILED && finding.subject == name;
    let new: Vec<_> =
        findings.iter().filter(|it| !own_failure(it) && sent.is_new(name, it)).cloned().collect();
    let mut waiting = &new[..];
    while !waiting.is_empty() {
        let (done, rest) = waiting.split_at(channel.send(daemon, waiting)?);
        done.iter().for_each(|finding| sent.record(name, finding));
        waiting = rest;
    }
    Ok(())
}

fn report(daemon: &Daemon, channel: Channel<'_>, error: &Error) {
    // The first cause stands: a new text each time would wake this thread for another try at once.
    if !daemon.services.findings.has(FAILED, channel.name()) {
        let message = format!("findings cannot be sent by `{}`: {error}", channel.name());
        let finding = Finding::new(FAILED, Severity::Warning, message).subject(channel.name());
        daemon.services.findings.raise(finding.remedy(correct_settings(daemon)));
    }
}

fn correct_settings(daemon: &Daemon) -> String {
    format!(
        "See to `[alerts]` in {}, then run `hermesctl daemon reload` and `hermesctl daemon test-alert`.",
        daemon.services.root.settings_file().display()
    )
}
