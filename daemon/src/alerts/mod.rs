//! Tells the user of each new finding, in the ways that `[alerts]` names.

mod channel;
mod sent;
mod settings;

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use base::findings::{Finding, Severity};
use base::{Error, Reason, Result, Services, wakeup};
use cron::Cron;
use parking_lot::Mutex;
use store::profiles::Profiles;

use self::channel::Channel;
use self::sent::Sent;
pub use self::settings::Settings;

const FAILED: &str = "alert_failed";

/// A finding that ends sooner is not sent, and those that arise together share a message.
const SETTLE: Duration = Duration::from_secs(2);

/// After a failure. The wait doubles each time.
const FIRST_RETRY: Duration = Duration::from_secs(30);
const LAST_RETRY: Duration = Duration::from_secs(3600);

pub struct Alerts {
    services: Arc<Services>,
    profiles: Arc<Profiles>,
    /// Knows the Hermes that delivers messages.
    cron: Arc<Cron>,
    settings: Mutex<Settings>,
}

impl Alerts {
    pub fn new(profiles: &Arc<Profiles>, cron: &Arc<Cron>, settings: &Settings) -> Arc<Self> {
        let (services, settings) = (Arc::clone(&profiles.services), Mutex::new(settings.clone()));
        Arc::new(Self {
            services,
            profiles: Arc::clone(profiles),
            cron: Arc::clone(cron),
            settings,
        })
    }

    pub fn start(self: &Arc<Self>) -> Result<()> {
        let this = Arc::clone(self);
        wakeup::spawn("alerts", move || run(&this)).map(drop)
    }

    pub fn reload(&self, settings: &Settings) {
        *self.settings.lock() = settings.clone();
        self.services.findings.changed.wake();
    }

    pub fn stop(&self) {
        self.services.findings.changed.stop();
    }

    /// Sends a trial finding through each channel, and returns their names.
    pub fn test(&self) -> Result<Vec<String>> {
        let settings = self.settings.lock().clone();
        let channels = settings.channels();
        if channels.is_empty() {
            let error =
                Error::new(Reason::Conflict, "`[alerts]` has neither `command` nor `deliver`");
            return Err(error.remedy(correct_settings(self)));
        }
        let trial =
            [Finding::new("alert_test", Severity::Info, "this is a test; nothing is wrong")];
        for channel in &channels {
            channel.send(self, &trial).map_err(|error| {
                error.context(format!("`{}` failed", channel.name())).remedy(correct_settings(self))
            })?;
        }
        // What could not be sent before can go now.
        self.services.findings.changed.wake();
        Ok(channels.iter().map(|channel| channel.name().to_owned()).collect())
    }
}

fn run(alerts: &Alerts) {
    let mut sent = Sent::load(alerts.services.root.daemon_dir().join("alerts.json"));
    let mut retry = None;
    loop {
        retry = match send_new(alerts, &mut sent) {
            true => None,
            false => Some(retry.map_or(FIRST_RETRY, |last: Duration| LAST_RETRY.min(2 * last))),
        };
        if !alerts.services.findings.changed.wait(retry.map(|pause| Instant::now() + pause)) {
            return;
        }
    }
}

/// Returns false if something could not be sent.
fn send_new(alerts: &Alerts, sent: &mut Sent) -> bool {
    let settings = alerts.settings.lock().clone();
    let channels = settings.channels();
    alerts.services.findings.clear_where(|finding| {
        finding.id == FAILED && channels.iter().all(|channel| channel.name() != finding.subject)
    });
    if channels.is_empty() {
        return true;
    }
    let before = alerts.services.findings.all();
    sent.keep_only(&before);
    if !before.is_empty() {
        thread::sleep(SETTLE);
    }
    // One that arose meanwhile has woken this thread again, and settles in the next round.
    let mut findings = alerts.services.findings.all();
    findings.retain(|finding| {
        finding.severity >= settings.severity
            && before.iter().any(|old| (old.id, &old.subject) == (finding.id, &finding.subject))
    });

    let mut all_sent = true;
    for channel in channels {
        match send_through(alerts, channel, &findings, sent) {
            Ok(()) => alerts.services.findings.clear(FAILED, channel.name()),
            Err(error) if error.reason == Reason::Cancelled => {}
            Err(error) => {
                all_sent = false;
                report(alerts, channel, &error);
            }
        }
    }
    if let Err(error) = sent.save() {
        tracing::warn!(%error, "a restart will send these alerts again");
    }
    all_sent
}

fn send_through(
    alerts: &Alerts,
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
        let (done, rest) = waiting.split_at(channel.send(alerts, waiting)?);
        done.iter().for_each(|finding| sent.record(name, finding));
        waiting = rest;
    }
    Ok(())
}

fn report(alerts: &Alerts, channel: Channel<'_>, error: &Error) {
    // The first cause stands: a new text each time would wake this thread for another try at once.
    if !alerts.services.findings.has(FAILED, channel.name()) {
        let message = format!("findings cannot be sent by `{}`: {error}", channel.name());
        let finding = Finding::new(FAILED, Severity::Warning, message).subject(channel.name());
        alerts.services.findings.raise(finding.remedy(correct_settings(alerts)));
    }
}

fn correct_settings(alerts: &Alerts) -> String {
    format!(
        "See to `[alerts]` in {}, then run `hermesctl daemon reload` and `hermesctl daemon test-alert`.",
        alerts.services.root.settings_file().display()
    )
}
