//! Compares what is installed with what setup recorded.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use base::findings::{Finding, Severity};
use layout::environments::{self, LOADER};
use layout::{Root, Setup};

pub const BRIDGE_MISSING: &str = "bridge_missing";
pub const SERVICE_STALE: &str = "service_stale";

/// The record, if its paths mean something here. Those of an `external` service are another container's.
pub fn own_setup(root: &Root) -> Option<Setup> {
    root.setup().filter(|setup| setup.service != "external")
}

/// The homes in which Hermes would start without the bridge.
pub fn unbridged_homes(root: &Root) -> Vec<PathBuf> {
    let has_package = environments::has_package(root);
    let mut homes = environments::homes(root);
    homes.retain(|home| !has_package || !home.join(LOADER).is_file());
    homes
}

pub fn needs_restoring(root: &Root) -> bool {
    is_installed(root) && !unbridged_homes(root).is_empty()
}

/// Whether the programs were replaced after the bridge was installed, with no setup since.
pub fn is_bridge_older(root: &Root) -> bool {
    let changed = |path: &Path| path.metadata().ok().map(|file| (file.ctime(), file.ctime_nsec()));
    let program = root.setup().and_then(|setup| changed(&setup.hermesctl?));
    program > changed(&environments::bridge_entry(root))
}

/// Whether setup has been here. Every record of its making names a service.
pub fn is_installed(root: &Root) -> bool {
    root.setup().is_some_and(|setup| !setup.service.is_empty())
}

/// `failure` is why the bridge could not be put back. Until that has been tried, nothing is wrong.
pub fn findings(root: &Root, failure: Option<&str>) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(failure) = failure.filter(|_| is_installed(root)) {
        findings.extend(unbridged_homes(root).iter().map(|home| {
            let message = format!(
                "a Hermes that starts in {} may get no bridge; putting it back failed: {failure}",
                home.display()
            );
            Finding::new(BRIDGE_MISSING, Severity::Error, message)
                .subject(home.to_string_lossy())
                .remedy("Run `hermesctl setup`, then restart the Hermes processes that it names.")
        }));
    }
    let Some(setup) = own_setup(root) else { return findings };
    let again = format!(
        "Run `{}`",
        if setup.service == "systemd-system" {
            "sudo hermesctl setup --system"
        } else {
            "hermesctl setup"
        }
    );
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
    let is_escaped = |c: char| c.is_control() || "%$\"'\\&<>".contains(c);
    let names_it = program.split(is_escaped).all(|part| definition.contains(part));
    (!names_it).then(|| format!("{} does not name {program}", path.display()))
}
