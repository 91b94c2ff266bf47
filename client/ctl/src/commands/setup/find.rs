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

/// Where to look, besides the root itself and the environments that are known already.
pub enum Search<'a> {
    Named(&'a [PathBuf]),
    UsualPlaces,
    Nowhere,
}

/// Every environment that needs the bridge, the one that `hermes` runs from first. Any that is
/// left out could not write once the fence is up.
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
        for interpreter in usual_places() {
            if let Some(probe) = found.probe(interpreter).await.filter(|probe| probe.has_hermes) {
                found.add(probe.environment);
            }
        }
    }
    // These count even before Hermes is in them: an update restarts the gateway as soon as it is.
    for interpreter in environments::interpreters_inside(root) {
        if let Some(probe) = found.probe(interpreter).await {
            found.add(probe.environment);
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
async fn named(given: &Path) -> Result<Environment> {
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

fn usual_places() -> Vec<PathBuf> {
    let from_env = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let home = env::home_dir().unwrap_or_else(|| "/".into());
    let data = from_env("XDG_DATA_HOME").unwrap_or_else(|| home.join(".local/share"));

    let launchers = launcher::on_path("hermes").into_iter().chain([home.join(".local/bin/hermes")]);
    let tool_folders = [
        from_env("UV_TOOL_DIR").unwrap_or_else(|| data.join("uv/tools")),
        from_env("PIPX_HOME").unwrap_or_else(|| data.join("pipx")).join("venvs"),
        home.join(".local/pipx/venvs"),
        home.join("Library/Application Support/pipx/venvs"),
    ];
    let checkouts = [
        from_env("HERMES_INSTALL_DIR"),
        Some(home.join(".hermes/hermes-agent")),
        Some("/usr/local/lib/hermes-agent".into()),
    ];
    let venvs = (from_env("VIRTUAL_ENV").into_iter())
        .chain(tool_folders.map(|folder| folder.join("hermes-agent")))
        .chain(checkouts.into_iter().flatten().map(|checkout| checkout.join("venv")));
    (launchers.filter_map(|launcher| launcher::interpreter(&launcher)))
        .chain(venvs.map(|venv| venv.join("bin/python")))
        .chain(launcher::on_path("python3").into_iter().take(1))
        .collect()
}
