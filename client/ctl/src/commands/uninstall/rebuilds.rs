//! Sees index rebuilds through before the daemon goes. Hermes 0.19 cannot finish one, and its search
//! would miss messages for good.

use std::time::Duration;

use anyhow::{Context, Result};
use hermesd_client::{
    Client, Endpoint, stub,
    v1::{
        self, doctor_client::DoctorClient, profiles_client::ProfilesClient,
        run_doctor_response::Event,
    },
};
use hermesd_proto::layout::Root;
use tokio::time::timeout;

use crate::{commands::setup::report::Report, exit, output::Progress};

const REBUILDING: &str = "fts_rebuilding";
const ANSWER_WAIT: Duration = Duration::from_secs(60);

/// A daemon that does not answer is no obstacle, since uninstall is the way out of a broken setup.
pub async fn finish(root: &Root, report: &mut Report) -> Result<()> {
    // Connecting can start the daemon, which a dry run must not.
    if root.owner().is_none() && (report.dry_run || root.setup().is_none()) {
        return Ok(());
    }
    let endpoint = Endpoint::of_root(root.clone());
    let endpoint = if report.dry_run { endpoint.without_starting() } else { endpoint };
    let (client, profiles) = match unfinished(&endpoint).await {
        Ok(found) => found,
        Err(error) => {
            report.warn(format!(
                "cannot tell whether a search index is half rebuilt: {}",
                cause(&error)
            ));
            return Ok(());
        }
    };
    for profile in profiles {
        let index = format!("the search index of profile {profile}");
        if report.intends(format!("finish rebuilding {index}")) {
            mend(&client, profile).await.map_err(|error| {
                exit::failed(
                    format!("{index} is half rebuilt and could not be finished: {}", cause(&error)),
                    "Remove the cause and run this again, or pass --no-wait.",
                )
            })?;
            report.did(format!("Finished rebuilding {index}"));
        }
    }
    Ok(())
}

fn cause(error: &anyhow::Error) -> String {
    let of_call = |status: &tonic::Status| hermesd_client::Error::from(status.clone()).message;
    error.downcast_ref().map_or_else(|| format!("{error:#}"), of_call)
}

/// The profiles whose index is being rebuilt.
async fn unfinished(endpoint: &Endpoint) -> Result<(Client, Vec<String>)> {
    let asking = async {
        let client = endpoint.connect().await?;
        let all = stub!(ProfilesClient, client).list_profiles(v1::ListProfilesRequest {}).await?;
        let mut profiles = Vec::new();
        for profile in all.into_inner().profiles {
            let request = v1::GetDiagnosisRequest { profile: profile.name.clone() };
            let reply = stub!(DoctorClient, client).get_diagnosis(request).await?.into_inner();
            if reply.diagnosis.as_ref().is_some_and(is_rebuilding) {
                profiles.push(profile.name);
            }
        }
        anyhow::Ok((client, profiles))
    };
    timeout(ANSWER_WAIT, asking).await.context("the daemon does not answer")?
}

fn is_rebuilding(diagnosis: &v1::Diagnosis) -> bool {
    diagnosis.findings.iter().any(|finding| finding.id == REBUILDING)
}

async fn mend(client: &Client, profile: String) -> Result<()> {
    let request = v1::RunDoctorRequest { profile, fix: true, ..Default::default() };
    let mut replies = stub!(DoctorClient, client).run_doctor(request).await?.into_inner();
    let mut progress = Progress::default();
    while let Some(reply) = replies.message().await? {
        match reply.event {
            Some(Event::Progress(step)) => progress.update(&step),
            Some(Event::Diagnosis(diagnosis)) if is_rebuilding(&diagnosis) => {
                let failed = diagnosis.fixes.iter().find(|fix| !fix.done);
                anyhow::bail!("{}", failed.map_or("see `hermesctl doctor`", |fix| &fix.message))
            }
            Some(Event::Diagnosis(_)) => return Ok(()),
            None => {}
        }
    }
    anyhow::bail!("the daemon gave no diagnosis")
}
