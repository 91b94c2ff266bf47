//! `hermesctl dump`: the doctor's report and the versions around it, safe to paste in public.

use std::{env, sync::LazyLock};

use anyhow::Result;
use regex::Regex;
use serde_json::Value;

use super::doctor;
use crate::{
    context::Context,
    output::{self, plain, say},
};

/// The user and password in a URL.
static CREDENTIALS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"://[^/\s]+@").expect("a valid pattern"));

#[derive(clap::Args)]
pub struct Args {}

/// Succeeds whatever the report says: a broken set-up is what it is for.
pub async fn run(_args: Args, context: &Context) -> Result<()> {
    let mut examination = doctor::examine(&doctor::Args::default(), context).await?;
    withhold_arguments(&mut examination.diagnosis);
    // These name jobs, and a job is named after its prompt unless it is given a name.
    for finding in examination.diagnosis.findings.iter_mut().filter(|it| it.id.starts_with("cron_"))
    {
        finding.message = "(left out; `hermesctl doctor` shows it)".to_owned();
    }
    let system = rustix::system::uname();
    let system = [system.sysname(), system.release(), system.machine()]
        .map(|word| word.to_string_lossy())
        .join(" ");
    let root = context.endpoint.root();
    let facts = [
        ("hermesctl", hermesd_client::VERSION.to_owned()),
        (
            "sqlite",
            examination
                .daemon
                .as_ref()
                .map_or("unknown".to_owned(), |daemon| daemon.sqlite_version.clone()),
        ),
        ("system", system),
        ("root", root.path().display().to_string()),
        ("service", root.setup().map_or("not set up".to_owned(), |setup| setup.service)),
    ];

    if context.json {
        let mut report = doctor::json(&examination);
        report["environment"] = facts.into_iter().collect();
        return output::json(&scrub_all(report));
    }
    let facts = facts.map(|(name, value)| format!("{name:<10} {}", plain(&value)));
    let report = doctor::text(&examination, |text, _| text.to_owned());
    say!("{}", scrub(&format!("{}\n\n{}", facts.join("\n"), report.join("\n"))));
    Ok(())
}

/// An argument can be a prompt or a key, so only the program and the script that it runs are kept.
fn withhold_arguments(diagnosis: &mut hermesd_client::v1::Diagnosis) {
    for holder in &mut diagnosis.holders {
        let words: Vec<_> = holder.command.split(' ').collect();
        let kept = match words[..] {
            [program, "-m", _, ..] if program.contains("python") => 3,
            [program, _, ..] if program.contains("python") => 2,
            _ => 1,
        };
        let short = words[..kept].join(" ");
        if short != holder.command {
            for finding in &mut diagnosis.findings {
                finding.message = finding.message.replace(&holder.command, &short);
            }
            holder.command = short;
        }
    }
}

fn scrub(text: &str) -> String {
    let text = CREDENTIALS.replace_all(text, "://…@");
    match env::home_dir().filter(|home| home.parent().is_some()) {
        Some(home) => text.replace(&format!("{}/", home.display()), "~/"),
        None => text.into_owned(),
    }
}

fn scrub_all(value: Value) -> Value {
    match value {
        Value::String(text) => scrub(&text).into(),
        Value::Array(items) => items.into_iter().map(scrub_all).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(name, field)| (name, scrub_all(field))).collect()
        }
        other => other,
    }
}
