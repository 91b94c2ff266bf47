//! The steps that put the bridge in place and take it away, as setup and uninstall report them.

use std::io;

use anyhow::{Context, Result};
use hermesd_proto::{
    environments::{self, Environment, LOADER},
    layout::Root,
};

use super::{
    bridge::{self, Bridge},
    python, record,
    report::Report,
};
use crate::exit;

/// Installs whatever is missing or different.
pub fn install(root: &Root, environments: &[Environment], report: &mut Report) -> Result<()> {
    name_pythons(environments, report);
    let (carried, package) = (Bridge::load()?, environments::package(root));
    let place = package.display();
    if !carried.is_at(&package) && report.intends(format!("install the bridge in {place}")) {
        carried
            .install(&package)
            .with_context(|| format!("cannot install the bridge in {place}"))?;
        report.did(format!("Installed the bridge in {place}"));
    }

    for home in environments::homes(root).iter().filter(|home| !bridge::has_loader(home)) {
        let loader = home.join(LOADER);
        if report.intends(format!("add the loader {}", loader.display())) {
            match bridge::put_loader(home) {
                Ok(()) => report.did(format!("Added the loader {}", loader.display())),
                // Nix and its like manage `plugins` themselves. Doctor says whether that matters.
                Err(error) => report.warn(format!("cannot write {}: {error}", loader.display())),
            }
        }
    }

    for environment in environments {
        let site = environment.site_packages.display();
        if bridge::has_hook(environment, root)
            || !report.intends(format!("add hermesd.pth to {site}"))
        {
            continue;
        }
        match bridge::set_hook(environment, root, true) {
            Ok(()) => report.did(format!("Added hermesd.pth to {site}")),
            Err(error) if is_refusal(&error) => {
                report
                    .note(format!("Left {site} alone: it is read-only, and the loader bridges it"));
            }
            Err(error) => return Err(error).with_context(|| format!("cannot write in {site}")),
        }
    }
    Ok(())
}

/// For `--bridge-only`: gives each environment a bridge of its own, and checks that it loads.
pub async fn copy_into(environments: &[Environment], report: &mut Report) -> Result<()> {
    name_pythons(environments, report);
    let carried = Bridge::load()?;
    for environment in environments.iter().filter(|found| !carried.is_copied_into(found)) {
        let site = environment.site_packages.display();
        if !report.intends(format!("install the bridge in {site}")) {
            continue;
        }
        carried
            .copy_into(environment)
            .with_context(|| format!("cannot install the bridge in {site}"))?;
        if let Err(error) = python::check_bridge(environment).await {
            bridge::remove_copy(environment)?;
            let remedy = "It needs CPython 3.11 or later, built for the same system as hermesctl.";
            return Err(exit::failed(format!("the bridge does not load: {error:#}"), remedy));
        }
        report.did(format!("Installed the bridge in {site}"));
    }
    Ok(())
}

/// What cannot be removed is harmless: the bridge leaves a home alone that is not set up.
pub fn remove(root: &Root, environments: &[Environment], report: &mut Report) {
    let others = record::others(root);
    let needed_by = |environment: &Environment| {
        let shares = |other: &Environment| other.site_packages == environment.site_packages;
        others.iter().find(|(_, setup)| setup.environments.iter().any(shares))
    };
    for environment in environments {
        let site = environment.site_packages.display();
        if bridge::has_hook(environment, root) {
            let what = format!("this home from hermesd.pth in {site}");
            take_out(&what, report, || bridge::set_hook(environment, root, false));
        }
        if !bridge::has_copy(environment) {
            continue;
        }
        match needed_by(environment).filter(|(other, _)| !bridge::has_hook(environment, other)) {
            Some((other, _)) => report.note(format!(
                "Kept the bridge in {site}, which {} still needs",
                other.path().display()
            )),
            None => {
                take_out(&format!("the bridge from {site}"), report, || {
                    bridge::remove_copy(environment)
                });
            }
        }
    }
    for home in environments::homes(root).iter().filter(|home| home.join(LOADER).exists()) {
        let what = format!("the loader from {}", home.display());
        take_out(&what, report, || bridge::remove_loader(home));
    }
    let package = environments::package(root);
    if package.exists() {
        take_out(&package.display().to_string(), report, || bridge::remove_package(root));
    }
}

pub fn take_out(what: &str, report: &mut Report, remove: impl FnOnce() -> io::Result<()>) {
    if report.intends(format!("remove {what}")) {
        match remove() {
            Ok(()) => report.did(format!("Removed {what}")),
            Err(error) => {
                report
                    .warn(format!("cannot remove {what} ({error}); it leaves this home alone now"));
            }
        }
    }
}

fn name_pythons(environments: &[Environment], report: &mut Report) {
    report.pythons =
        environments.iter().map(|environment| environment.python.display().to_string()).collect();
}

fn is_refusal(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem)
}
