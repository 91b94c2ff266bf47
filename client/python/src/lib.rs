//! `hermesd._native`: the Rust client, as far as the Python package needs it. `_native.pyi` has the API.

mod call;
mod link;
mod pipe;
mod wire;

use std::{
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
};

use hermesd_client::{
    Endpoint, Error,
    layout::{
        self, Root, Setup,
        databases::{self, Claim, Kind, StoreId},
    },
    v1::SqlMisuse,
};
use pyo3::prelude::*;

mod raised {
    pyo3::import_exception!(hermesd.errors, Error);
    pyo3::import_exception!(hermesd.errors, Unavailable);
}

fn raise(error: Error) -> PyErr {
    let (away, arguments) = (error.is_daemon_away(), (error.reason, error.message, error.remedy));
    if away { raised::Unavailable::new_err(arguments) } else { raised::Error::new_err(arguments) }
}

/// `$HERMESD_SOCKET` counts only for the root that the environment names: a process can use several.
fn endpoint(home: Option<&Path>) -> PyResult<Endpoint> {
    let of_environment = Endpoint::locate(None, None);
    let Some(home) = home else { return of_environment.map_err(raise) };
    let root = Root::of(&layout::resolve(home)?);
    Ok(of_environment
        .ok()
        .filter(|endpoint| *endpoint.root() == root)
        .unwrap_or_else(|| Endpoint::of_root(root)))
}

/// A home can be copied to the same path elsewhere. No daemon will come there, so none is waited for.
fn is_of_another_machine(setup: Setup) -> bool {
    let socket_folder = setup.socket.filter(|_| setup.service == "external");
    let socket_folder = socket_folder.and_then(|socket| socket.parent().map(Path::to_path_buf));
    [setup.hermesd, setup.definition, socket_folder].iter().flatten().any(|path| !path.exists())
}

#[pyfunction]
fn is_served(py: Python<'_>, root: PathBuf) -> PyResult<bool> {
    let endpoint = endpoint(Some(&root))?;
    let answers = |socket: &PathBuf| UnixStream::connect(socket).is_ok();
    Ok(py.detach(|| {
        endpoint.root().is_set_up() && !endpoint.root().setup().is_some_and(is_of_another_machine)
            || (endpoint.root().owner().is_some() && endpoint.sockets().iter().any(answers))
    }))
}

#[pyfunction]
fn role(path: &str, in_root: bool) -> Option<(String, bool)> {
    let id = StoreId::at(path).filter(|id| in_root || !id.kind.is_root_only())?;
    Some((id.name(), id.kind.is_auxiliary()))
}

#[pyfunction]
fn places(home: PathBuf, in_root: bool) -> Vec<String> {
    let ids = databases::places_in(&home).into_iter();
    ids.filter(|id| in_root || !id.kind.is_root_only()).map(String::from).collect()
}

#[pyfunction]
fn claimant(database: PathBuf) -> Option<std::ffi::OsString> {
    Some(Claim::root_of(&database)?.path().into())
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(is_served, module)?)?;
    module.add_function(wrap_pyfunction!(role, module)?)?;
    module.add_function(wrap_pyfunction!(places, module)?)?;
    module.add_function(wrap_pyfunction!(claimant, module)?)?;
    let names = Kind::all().filter_map(|kind| kind.file().rsplit('/').next());
    module.add("DATABASE_NAMES", names.collect::<Vec<_>>())?;
    module.add_class::<call::Call>()?;
    module.add_class::<link::Link>()?;
    module.add_class::<wire::Reply>()?;
    module.add_class::<wire::Request>()?;
    module.add("MISUSE_SEVERAL_STATEMENTS", SqlMisuse::SeveralStatements as i32)?;
    module.add("MISUSE_PARAMETER_COUNT", SqlMisuse::ParameterCount as i32)?;
    module.add("MISUSE_NOT_A_WRITE", SqlMisuse::NotAWrite as i32)?;
    module.add("DESCRIPTORS", hermesd_proto::DESCRIPTORS)
}
