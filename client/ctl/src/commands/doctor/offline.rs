//! What can be said without the daemon: that it is away, and who has the databases open.
//! No database is opened; `hermesd --holders` asks the kernel.

use std::{env, path::PathBuf, process::Command, time::Duration};

use anyhow::{Context as _, Result, ensure};
use hermesd_client::{Error, layout, v1};
use serde::Deserialize;

use super::Examination;
use crate::{context::Context, output};

#[derive(Deserialize)]
struct Database {
    profile: String,
    name: String,
    path: PathBuf,
    holders: Vec<Holder>,
}

#[derive(Deserialize)]
struct Holder {
    pid: Option<u32>,
    command: String,
    writable: bool,
    locks: Vec<String>,
}

pub fn down(cause: &Error) -> v1::Finding {
    let message = format!("the daemon is not running or cannot be reached: {}", cause.message);
    finding("daemon_down", v1::Severity::Error, message, &cause.remedy)
}

pub fn stuck(context: &Context, waited: Duration) -> v1::Finding {
    let pid = context
        .endpoint
        .root()
        .owner()
        .map_or(String::new(), |owner| format!(" (pid {})", owner.pid));
    let message = format!("the daemon{pid} has not answered for {waited:?}");
    let remedy = "Look whether its disk is stalled. Killing it loses no acknowledged write; then run `hermesctl daemon start`.";
    finding("daemon_stuck", v1::Severity::Error, message, remedy)
}

pub fn finding(id: &str, severity: v1::Severity, message: String, remedy: &str) -> v1::Finding {
    let (id, remedy) = (id.to_owned(), remedy.to_owned());
    v1::Finding {
        id,
        severity: severity.into(),
        message,
        remedy,
        since: output::now(),
        ..Default::default()
    }
}

pub fn examine(context: &Context, absence: v1::Finding) -> Examination {
    let profile = layout::profile_name(&context.profile).unwrap_or_else(|| context.profile.clone());
    let mut diagnosis = v1::Diagnosis { profile, findings: vec![absence], ..Default::default() };
    let databases = databases(context).unwrap_or_else(|error| {
        let message = format!("holders could not be listed, so there may be some: {error:#}");
        let remedy = "Put hermesd beside hermesctl, or on PATH.";
        diagnosis.findings.push(finding("check_failed", v1::Severity::Warning, message, remedy));
        Vec::new()
    });
    for Database { name, path, holders, .. } in
        databases.into_iter().filter(|database| database.profile == diagnosis.profile)
    {
        let size = |suffix: &str| {
            let mut file = path.canonicalize().unwrap_or_default().into_os_string();
            file.push(suffix);
            output::bytes(PathBuf::from(file).metadata().map_or(0, |metadata| metadata.len()))
        };
        let summary = format!("{name}: not opened ({}, WAL {})", size(""), size("-wal"));
        diagnosis.checks.push(v1::DoctorCheck { topic: "database".to_owned(), summary });
        diagnosis.holders.extend(holders.into_iter().map(|holder| describe(&name, holder)));
    }
    Examination { daemon: None, diagnosis }
}

fn describe(
    database: &str,
    Holder { pid, command, writable, locks }: Holder,
) -> v1::DatabaseHolder {
    let (kind, activity) = match pid {
        None => ("unknown", "holds a lock for which the kernel gives no pid"),
        Some(_) if writable => ("outside", "has it open for writing"),
        Some(_) => ("outside", "has it open for reading"),
    };
    let (database, kind, activity) = (database.to_owned(), kind.to_owned(), activity.to_owned());
    v1::DatabaseHolder { database, kind, pid, command, locks, activity, transaction_seconds: None }
}

fn databases(context: &Context) -> Result<Vec<Database>> {
    let root = context.endpoint.root();
    let beside = env::current_exe().ok().map(|program| program.with_file_name("hermesd"));
    let recorded = root.setup().and_then(|setup| setup.hermesd);
    let program = beside
        .into_iter()
        .chain(recorded)
        .find(|path| path.is_file())
        .unwrap_or_else(|| "hermesd".into());
    let done = Command::new(&program).arg("--holders").arg("--home").arg(root.path()).output();
    let done = done.with_context(|| program.display().to_string())?;
    ensure!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr).trim());
    Ok(serde_json::from_slice(&done.stdout)?)
}
