//! The files in `cron/admissions/`. Schema 32's cron writes one for each run that it hands to the
//! gateway, and removes it once the result is delivered.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use base::{At, Result};

use super::part::Part;
use super::{BackupTask, stream};

/// More would not fit in a manifest.
const MAX_FILES: usize = 4000;

/// Their paths below `home`, in order.
pub fn list(home: &Path) -> Result<Vec<String>> {
    let folder = home.join(Part::Admissions.path());
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let mut paths = Vec::new();
    for entry in fs::read_dir(&folder).at(&folder)? {
        let name = entry.at(&folder)?.file_name();
        paths.push(format!("{}/{}", Part::Admissions.path(), name.display()));
    }
    paths.retain(|path| Part::at(path).is_some() && home.join(path).is_file());
    paths.sort();
    Ok(paths)
}

/// Copies them from one home to another. Returns a note if some were left out.
pub fn copy(from: &Path, to: &Path, task: &BackupTask) -> Result<Option<String>> {
    let paths = list(from)?;
    for path in paths.iter().take(MAX_FILES) {
        let (from, to) = (from.join(path), to.join(path));
        match fs::read(&from) {
            // Its run has ended meanwhile.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            read => stream::Output::create(&to, task)?.put(&read.at(&from)?)?,
        }
    }
    Ok((paths.len() > MAX_FILES).then(|| {
        format!(
            "Only {MAX_FILES} of the {} files in {} are stored.",
            paths.len(),
            Part::Admissions.path()
        )
    }))
}
