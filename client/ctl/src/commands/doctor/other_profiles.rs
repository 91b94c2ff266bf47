//! Keeps doctor from saying "Healthy." while a profile that it did not examine has a problem.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use hermesd_client::{
    stub,
    v1::{self, Severity, daemon_client::DaemonClient},
};

use super::offline::finding;
use crate::context::Context;

pub async fn examine(context: &Context, diagnosis: &mut v1::Diagnosis) -> Result<()> {
    let mut daemon = stub!(DaemonClient, context.connect().await?);
    let open = daemon.list_findings(v1::ListFindingsRequest {}).await?.into_inner().findings;
    let mut problems = BTreeMap::<_, BTreeSet<_>>::new();
    for found in &open {
        let elsewhere = !found.profile.is_empty() && found.profile != diagnosis.profile;
        if elsewhere && found.severity() > Severity::Info {
            problems.entry(&found.profile).or_default().insert(found.id.as_str());
        }
    }
    for (profile, ids) in problems {
        let message = format!("profile {profile} has findings: {}", Vec::from_iter(ids).join(", "));
        // A deleted profile cannot be examined, but its losses still wait to be dismissed.
        let remedy = match context.endpoint.root().home_of(profile).is_dir() {
            true => format!("Run `hermesctl -p {profile} doctor`."),
            false => {
                format!("See `hermesctl status`, then run `hermesctl -p {profile} dismiss --all`.")
            }
        };
        let found = finding("other_profile", Severity::Warning, message, &remedy);
        diagnosis.findings.push(v1::Finding { subject: profile.clone(), ..found });
    }
    diagnosis.findings.sort_by_key(|found| std::cmp::Reverse(found.severity()));
    Ok(())
}
