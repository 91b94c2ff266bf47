//! The environment variables that the daemon and its jobs start from, whoever starts them.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    path::{Path, PathBuf},
};

/// What `hermesctl setup` notes of the user's shell, as `hermes gateway install` does. None is a secret.
const RECORDED: [&str; 6] = ["HOME", "PATH", "LANG", "LC_ALL", "TZ", "LD_LIBRARY_PATH"];

/// Hermes sets at least one of these for every command that it runs.
const SIGNS_OF_HERMES: [&str; 6] = [
    "HERMES_INTERACTIVE",
    "HERMES_SESSION_ID",
    "HERMES_REAL_HOME",
    "HERMES_CRON_SESSION",
    "HERMES_EXEC_ASK",
    "_HERMES_GATEWAY",
];

/// Whether this process descends from a Hermes, and so has one profile's `.env` and one chat's switches.
pub fn inside_hermes() -> bool {
    SIGNS_OF_HERMES.into_iter().any(|name| env::var_os(name).is_some())
}

/// This process's values of the variables that setup records.
pub fn to_record() -> BTreeMap<String, String> {
    let value = |name: &str| match name {
        // Hermes can give its commands a home folder inside the profile.
        "HOME" => env::var("HERMES_REAL_HOME").or_else(|_| env::var(name)).ok(),
        "PATH" => env::var(name).ok(),
        _ => env::var(name).ok().filter(|_| !inside_hermes()),
    };
    RECORDED.into_iter().filter_map(|name| Some((name.to_owned(), value(name)?))).collect()
}

/// The `PATH` of the daemon. Hermes links its tools into the first folder.
pub fn search_path(home: &Path) -> OsString {
    let mut path = home.join(".local/bin").into_os_string();
    path.push(if Path::new("/opt/homebrew/bin").is_dir() { ":/opt/homebrew/bin" } else { "" });
    path.push(":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    path
}

/// A `PATH` of these folders, each once. One that would depend on the working folder is left out.
pub fn path_of(folders: impl IntoIterator<Item = PathBuf>) -> OsString {
    let mut kept = Vec::new();
    for folder in folders {
        if folder.is_absolute() && !kept.contains(&folder) && env::join_paths([&folder]).is_ok() {
            kept.push(folder);
        }
    }
    env::join_paths(kept).unwrap_or_default()
}
