//! Writes the few files that setup owns. None of them is Hermes's state.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

pub fn holds(path: &Path, bytes: &[u8]) -> bool {
    fs::read(path).is_ok_and(|present| present == bytes)
}

/// Replaces a file whole, unless it holds these bytes already. Returns whether it wrote.
pub fn put(path: &Path, bytes: &[u8], mode: u32) -> io::Result<bool> {
    if holds(path, bytes) {
        return Ok(false);
    }
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.write_all(bytes)?;
    hermesd_proto::layout::sync::all(file.as_file())?;
    file.persist(path)?;
    hermesd_proto::layout::sync::all(&File::open(folder)?)?;
    Ok(true)
}

/// For a removal: a file that is not there is no failure.
pub fn if_present(result: io::Result<()>) -> io::Result<()> {
    result
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
