//! Compares what is installed with what setup recorded.

use std::{fs, path::PathBuf};

use hermesd_proto::{
    environments,
    layout::{Root, Setup},
};

use crate::findings::{Finding, Severity};

pub const BRIDGE_MISSING: &str = "bridge_missing";
pub const SERVICE_STALE: &str = "service_stale";

/// The record, if its paths mean something here. Those of an `external` service are another container's.
pub fn own_setup(root: &Root) -> Option<Setup> {
    root.setup().filter(|setup| setup.service != "external")
}

/// The interpreters from which Hermes would start without the bridge.
fn unbridged(root: &Root, setup: &Setup) -> Vec<PathBuf> {
    let recorded = &setup.environments;
    let lost = recorded
        .iter()
        .filter(|environment| !environment.has_bridge())
        .map(|environment| environment.python.clone());
    let mut new = environments::interpreters_inside(root);
    new.retain(|python| {
        recorded.iter().all(|environment| environment.python.parent() != python.parent())
    });
    lost.chain(new).filter(|python| python.exists()).collect()
}

/// The record, if there is a bridge to put back or Hermes has switched to another interpreter.
pub fn needs_restoring(root: &Root) -> Option<Setup> {
    own_setup(root).filter(|setup| setup.hermesctl.is_some()).filter(|setup| {
        let selected =
            environments::selected_interpreters(root).into_iter().find(|python| python.exists());
        !unbridged(root, setup).is_empty()
            || selected.is_some_and(|python| setup.python != Some(python))
    })
}

pub fn findings(root: &Root, failure: Option<&str>) -> Vec<Finding> {
    let Some(setup) = own_setup(root) else { return Vec::new() };
    let again = format!(
        "Run `{}`",
        if setup.service == "systemd-system" {
            "sudo hermesctl setup --system"
        } else {
            "hermesctl setup"
        }
    );
    let mut findings = Vec::new();

    for python in unbridged(root, &setup) {
        let state = failure.map_or("it is being put back".to_owned(), |failure| {
            format!("putting it back failed: {failure}")
        });
        let message = format!(
            "a Hermes started with {} has no bridge and cannot save its turns; {state}",
            python.display()
        );
        let finding = Finding::new(BRIDGE_MISSING, Severity::Error, message)
            .subject(python.to_string_lossy());
        findings.push(
            finding
                .remedy("Run `hermesctl setup`, then restart the Hermes processes that it names."),
        );
    }
    if let Some(python) = &setup.python
        && !setup.environments.is_empty()
        && setup.environments.iter().all(|environment| !environment.python.exists())
    {
        let message = format!(
            "Hermes's Python, {}, is gone; a Hermes installed elsewhere has no bridge",
            python.display()
        );
        let finding = Finding::new(BRIDGE_MISSING, Severity::Warning, message)
            .subject(python.to_string_lossy());
        findings.push(finding.remedy("Run `hermesctl setup` once Hermes is installed again."));
    }
    if let Some(problem) = staleness(&setup) {
        let message = format!(
            "the service definition is stale: {problem}, so the daemon may not start again"
        );
        findings.push(
            Finding::new(SERVICE_STALE, Severity::Warning, message)
                .remedy(format!("{again} again.")),
        );
    }
    findings
}

fn staleness(setup: &Setup) -> Option<String> {
    let hermesd = setup.hermesd.as_ref()?;
    if !hermesd.exists() {
        return Some(format!("it names {}, which is gone", hermesd.display()));
    }
    let path = setup.definition.as_ref()?;
    let Ok(definition) = fs::read_to_string(path) else {
        return Some(format!("{} is gone", path.display()));
    };
    // Units and property lists escape these characters, each in its own way.
    let program = hermesd.to_string_lossy();
    let names_it =
        program.split(['%', '"', '\\', '&', '<', '>']).all(|part| definition.contains(part));
    (!names_it).then(|| format!("{} does not name {program}", path.display()))
}
