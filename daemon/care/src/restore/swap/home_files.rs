//! Puts a backup's plain files in place. Those that it lacks stay.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use base::{At, Result, files};

use crate::backup::Part;
use crate::backup::home_files::{self, HomeFile, Packer};
use crate::restore::journal::Journal;
use crate::restore::{Context, copy};

/// Returns the folder that has the old files with credentials, which the plain `pre-restore` backup may not.
pub fn swap(
    Context { profile, lock, task, .. }: Context,
    journal: &mut Journal,
) -> Result<Option<PathBuf>> {
    task.step("Restoring files", 0, 0)?;
    let new = journal.new_file(&Part::Files);
    let (mut packer, mut credentials) = (Packer::new(&journal.draft()), None);
    home_files::for_each(&new, |new| match HomeFile::read(&profile.home, &new.path)? {
        Some(old) if old.has_credentials() => write(
            credentials.get_or_insert_with(|| copy::credentials_folder(lock, &profile.name)),
            &old,
        ),
        Some(old) => packer.add(&old.masked(), task),
        None => Ok(()),
    })?;
    if packer.finish()? {
        journal.keep(&Part::Files)?;
    }
    task.pass_point_of_no_return();
    journal.update(|plan| plan.begun = true)?;
    home_files::for_each(&new, |file| {
        task.need_room(&profile.home, file.bytes.len() as u64)?;
        write(&profile.home, &file)
    })?;
    Ok(credentials)
}

/// A link stays one, and a file that is there keeps who may read it.
fn write(folder: &Path, file: &HomeFile) -> Result<()> {
    let place = layout::resolve(&folder.join(&file.path))?;
    files::create_dirs(files::parent(&place))?;
    let mut staged = files::stage(&place)?;
    let mode = place.metadata().map_or(0, |old| old.permissions().mode() & 0o777) | file.mode();
    staged.write_all(&file.bytes).at(&place)?;
    staged.as_file().set_permissions(Permissions::from_mode(mode)).at(&place)?;
    files::commit(staged, &place)
}
