//! `hermesctl doctor`.

mod offline;
mod on_path;
mod other_profiles;
mod report;

use anyhow::Result;
use hermesd_client::{
    Error, stub,
    v1::{self, doctor_client::DoctorClient, run_doctor_response::Event},
};
pub use report::{json, text};

use crate::{
    commands::daemon,
    context::Context,
    exit,
    output::{self, Progress, say},
};

/// A daemon that accepts a connection and then says nothing for this long is taken to be stuck.
const GREETING_WAIT: std::time::Duration = std::time::Duration::from_secs(10);

#[derive(clap::Args, Default)]
pub struct Args {
    /// Also apply the fixes that lose nothing, such as rebuilding the search index
    #[arg(long)]
    fix: bool,
    /// Check every page and row; writes go on meanwhile
    #[arg(long)]
    deep: bool,
}

pub struct Examination {
    /// `None` if it does not answer.
    pub daemon: Option<v1::DaemonInfo>,
    pub diagnosis: v1::Diagnosis,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let mut examination = examine(&args, context).await?;
    on_path::examine(context.endpoint.root(), &mut examination.diagnosis).await;
    if examination.daemon.is_some() {
        other_profiles::examine(context, &mut examination.diagnosis).await?;
    }
    for finding in &mut examination.diagnosis.findings {
        finding.remedy = context.aim(&finding.remedy);
    }
    if context.json {
        output::json(&json(&examination))?;
    } else {
        say!("{}", text(&examination, output::paint).join("\n"));
    }
    match examination {
        Examination { daemon: None, .. } => Err(exit::quietly(3)),
        Examination { diagnosis, .. } if !diagnosis.healthy => Err(exit::quietly(1)),
        _ => Ok(()),
    }
}

/// Never starts the daemon: that it is down is something to report.
pub async fn examine(args: &Args, context: &Context) -> Result<Examination> {
    let endpoint = context.endpoint.clone().without_starting();
    let daemon = match tokio::time::timeout(GREETING_WAIT, daemon::describe(&endpoint)).await {
        Ok(Ok(daemon)) => daemon,
        Ok(Err(error)) => {
            let of_call = error.downcast_ref::<tonic::Status>().cloned().map(Error::from);
            return match of_call.or_else(|| error.downcast_ref::<Error>().cloned()) {
                Some(away) if away.is_daemon_away() => {
                    Ok(offline::examine(context, offline::down(&away)))
                }
                _ => Err(error),
            };
        }
        Err(_) => return Ok(offline::examine(context, offline::stuck(context, GREETING_WAIT))),
    };

    let request = v1::RunDoctorRequest {
        profile: context.profile.clone(),
        deep: args.deep,
        fix: args.fix,
        python: on_path::python().unwrap_or_default(),
    };
    let mut replies =
        stub!(DoctorClient, endpoint.connect().await?).run_doctor(request).await?.into_inner();
    let mut progress = Progress::new("Examining");
    while let Some(reply) = replies.message().await? {
        match reply.event {
            Some(Event::Progress(step)) => progress.update(&step),
            Some(Event::Diagnosis(diagnosis)) => {
                return Ok(Examination { daemon: Some(daemon), diagnosis });
            }
            None => {}
        }
    }
    Err(exit::failed("the daemon gave no diagnosis", "Run it again."))
}
