//! An examination as JSON, and as lines of text.

use hermesd_client::v1;
use serde_json::{Value, json};

use super::Examination;
use crate::output::{self, Style, plain, wire};

pub fn json(Examination { daemon, diagnosis }: &Examination) -> Value {
    json!({
        "healthy": diagnosis.healthy,
        "profile": diagnosis.profile,
        "deep": diagnosis.deep,
        "daemon": daemon.as_ref().map(wire::daemon),
        "findings": Value::from_iter(diagnosis.findings.iter().map(wire::finding)),
        "holders": wire::array!(diagnosis.holders;
            pid, command, locks, kind, database, activity, transaction_seconds
        ),
        "databases": Value::from_iter(diagnosis.databases.iter().map(wire::store)),
        "disk_free_bytes": daemon.as_ref().map(|_| diagnosis.disk_free_bytes),
        "checks": wire::array!(diagnosis.checks; topic, summary),
        "fixes": wire::array!(diagnosis.fixes; finding, done, message),
    })
}

pub fn text(
    Examination { daemon, diagnosis }: &Examination,
    paint: fn(&str, Style) -> String,
) -> Vec<String> {
    let profile = plain(&diagnosis.profile);
    let mut lines = vec![match daemon {
        Some(daemon) => {
            let up = output::duration(output::now() - daemon.started_at);
            format!("hermesd {}, pid {}, up {up}; profile {profile}", daemon.version, daemon.pid)
        }
        None => format!("hermesd does not answer; profile {profile}"),
    }];
    let mut section = |title: &str, body: Vec<String>| {
        if !body.is_empty() {
            lines.extend([String::new(), paint(title, Style::Bold)]);
            lines.extend(body.into_iter().map(|line| format!("  {line}")));
        }
    };

    let check = |check: &v1::DoctorCheck| plain(&format!("{:<10} {}", check.topic, check.summary));
    section("Checks", diagnosis.checks.iter().map(check).collect());
    for holders in diagnosis.holders.chunk_by(|a, b| a.database == b.database) {
        section(
            &format!("Holders of {}", plain(&holders[0].database)),
            holders.iter().map(holder).collect(),
        );
    }
    let fix = |fix: &v1::DoctorFix| {
        let (word, style) =
            if fix.done { ("fixed", Style::Green) } else { ("not fixed", Style::Yellow) };
        format!("{}: {}", paint(word, style), plain(&fix.message))
    };
    section("Fixes", diagnosis.fixes.iter().map(fix).collect());
    section(
        "Findings",
        diagnosis.findings.iter().flat_map(|found| finding(found, paint)).collect(),
    );

    let count =
        |severity| diagnosis.findings.iter().filter(|found| found.severity() == severity).count();
    let verdict = match (count(v1::Severity::Error), count(v1::Severity::Warning)) {
        (0, 0) => paint("Healthy.", Style::Green),
        (0, warnings) => paint(&format!("Working, with warnings: {warnings}."), Style::Yellow),
        (errors, warnings) => {
            paint(&format!("Not healthy. Errors: {errors}, warnings: {warnings}."), Style::Red)
        }
    };
    lines.extend([String::new(), verdict]);
    lines
}

fn holder(holder: &v1::DatabaseHolder) -> String {
    let pid = holder.pid.map_or("no pid".to_owned(), |pid| format!("pid {pid}"));
    let mut line = format!("{:<8} {pid:<11} {}: {}", holder.kind, holder.command, holder.activity);
    if let Some(seconds) = holder.transaction_seconds {
        line += &format!(", transaction open for {}", output::duration(seconds));
    }
    if !holder.locks.is_empty() {
        line += &format!("; locks: {}", holder.locks.join(", "));
    }
    plain(&line)
}

fn finding(finding: &v1::Finding, paint: fn(&str, Style) -> String) -> Vec<String> {
    let style = match finding.severity() {
        v1::Severity::Error => Style::Red,
        v1::Severity::Warning => Style::Yellow,
        _ => Style::Dim,
    };
    let heading = paint(&format!("{} [{}]", wire::severity(finding), plain(&finding.id)), style);
    let mut lines = vec![format!("{heading} {}", plain(&wire::message(finding)))];
    lines.extend((!finding.remedy.is_empty()).then(|| format!("    {}", plain(&finding.remedy))));
    lines
}
