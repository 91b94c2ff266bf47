//! Finds the Python environments that Hermes runs from.

use std::{
    env,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result};
use hermesd_proto::{
    environments::{self, Environment},
    launcher,
    layout::Root,
};

use super::python;
use crate::exit;

/// Where to look, besides the generation that Hermes has selected and the environments on record.
pub enum Search<'a> {
    Named(&'a [PathBuf]),
    UsualPlaces,
    Nowhere,
}

/// The environments to give a `hermesd.pth`, first the one that `hermes` runs from, which then runs
/// the jobs. One that is left out is still bridged by the loader.
pub async fn environments(
    root: &Root,
    known: &[Environment],
    search: Search<'_>,
) -> Result<Vec<Environment>> {
    let mut found = Found::default();
    if let Search::Named(paths) = search {
        for path in paths {
            found.add(named(path).await?);
        }
    }
    let known = known.iter().map(|environment| environment.python.clone());
    for interpreter in environments::selected_interpreters(root).into_iter().chain(known) {
        if let Some(probe) = found.probe(interpreter).await {
            found.add(probe.environment);
        }
    }
    if let Search::UsualPlaces = search {
        for interpreter in usual_places(root) {
            if let Some(probe) = found.probe(interpreter).await.filter(|probe| probe.has_hermes) {
                found.add(probe.environment);
            }
        }
    }
    Ok(found.environments)
}

#[derive(Default)]
struct Found {
    environments: Vec<Environment>,
}

impl Found {
    async fn probe(&self, interpreter: PathBuf) -> Option<python::Probe> {
        let is_known = self.environments.iter().any(|known| known.python == interpreter);
        if is_known || !launcher::is_executable(&interpreter) {
            return None;
        }
        // In a virtual environment that is half built or half removed, the base Python answers.
        let prefix = interpreter.parent()?.parent()?.canonicalize().ok()?;
        let probe = python::probe(&interpreter).await.ok()?;
        (probe.has_hermes || probe.environment.site_packages.starts_with(prefix)).then_some(probe)
    }

    fn add(&mut self, environment: Environment) {
        if self.environments.iter().all(|known| known.site_packages != environment.site_packages) {
            self.environments.push(environment);
        }
    }
}

/// `--python` takes an interpreter, a virtual environment's folder or a `hermes` command.
pub async fn named(given: &Path) -> Result<Environment> {
    let bare = given.components().count() == 1 && !given.exists();
    let on_path =
        bare.then(|| launcher::on_path(&given.to_string_lossy()).into_iter().next()).flatten();
    let path = on_path.map_or_else(|| path::absolute(given), Ok)?;
    let interpreter = match path {
        folder if folder.is_dir() => folder.join("bin/python"),
        command if command.ends_with("hermes") => {
            launcher::interpreter(&command).unwrap_or(command)
        }
        interpreter => interpreter,
    };
    let probe = python::probe(&interpreter)
        .await
        .with_context(|| format!("--python {} is not a working Python", given.display()))?;
    if !probe.has_hermes {
        let remedy = "Pass the Python that the `hermes` command starts, or that command itself.";
        return Err(exit::failed(
            format!("Hermes is not installed for {}", interpreter.display()),
            remedy,
        ));
    }
    Ok(probe.environment)
}

/// pip, pipx, uv and Hermes's installer all put a `hermes` command on `PATH` or in `~/.local/bin`.
fn usual_places(root: &Root) -> Vec<PathBuf> {
    let own = env::home_dir().map(|home| home.join(".local/bin/hermes"));
    let launchers = launcher::on_path("hermes").into_iter().chain(own);
    let checkout = ["venv", ".venv"].map(|venv| format!("hermes-agent/{venv}/bin/python"));
    (launchers.filter_map(|launcher| launcher::interpreter(&launcher)))
        .chain(checkout.map(|python| root.path().join(python)))
        .collect()
}
