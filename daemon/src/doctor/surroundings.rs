//! Examines what stands around a profile's stores: backups, the bridge, the service and cron.
//! Those parts raise their own findings; this adds what only an examination can say.

use std::{collections::BTreeSet, sync::Arc};

use super::Diagnosis;
use crate::{
    Daemon, Result,
    findings::{Finding, Severity},
    profiles::Profile,
};

pub fn examine(daemon: &Arc<Daemon>, _profile: &Profile, diagnosis: &mut Diagnosis) -> Result<()> {
    installation(daemon, diagnosis);
    Ok(())
}

fn installation(daemon: &Daemon, diagnosis: &mut Diagnosis) {
    let problems = crate::install::check(daemon);
    let users = daemon.sql.streams().iter().map(|stream| stream.pid).collect::<BTreeSet<_>>().len();
    let in_use = format!("processes with a SQL connection: {users}");
    let Some(setup) = daemon.root.setup() else {
        diagnosis.checked("bridge", format!("not installed by setup; {in_use}"));
        diagnosis.checked("service", "none; the daemon was started by hand".to_owned());
        let message = "this home is not set up: nothing restarts the daemon, and a Hermes without the bridge cannot write";
        diagnosis.findings.push(Finding::new("not_set_up", Severity::Info, message).remedy("Run `hermesctl setup`."));
        return;
    };
    let has = |id| problems.iter().any(|problem| problem.id == id);
    let bridge = match &setup.python {
        _ if has("bridge_missing") => "missing".to_owned(),
        Some(python) => format!("installed for {}", python.display()),
        None => "setup found no Hermes to install it in".to_owned(),
    };
    diagnosis.checked("bridge", format!("{bridge}; {in_use}"));
    diagnosis.checked("service", format!("{}{}", setup.service, if has("service_stale") { ", stale" } else { "" }));
}
