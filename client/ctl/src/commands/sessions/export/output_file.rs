//! Where an export goes. A file appears whole or not at all, readable by its owner only.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Read, Write},
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use anyhow::Result;
use tempfile::TempPath;

use crate::exit;

pub struct OutputFile {
    out: BufWriter<File>,
    /// The temporary name, and the one that it gets at the end.
    names: Option<(TempPath, PathBuf)>,
}

impl OutputFile {
    /// `None` is standard output.
    pub fn create(path: Option<&Path>) -> Result<Self> {
        let direct = |file| Self { out: BufWriter::new(file), names: None };
        // `Stdout` would look for line ends in every byte.
        let Some(path) = path else {
            return Ok(direct(io::stdout().as_fd().try_clone_to_owned()?.into()));
        };
        let unwritable = |error: io::Error| {
            exit::failed(
                format!("cannot write {}: {}", path.display(), error.kind()),
                "Name a file in a folder that exists and that you can write to.",
            )
        };
        // A pipe or a device is written to, not replaced. So is a file behind `/dev/stdout` or `/dev/fd/N`,
        // which the shell may have opened with `>>`.
        let is_descriptor = path.parent() == Some(Path::new("/dev")) || path.starts_with("/dev/fd");
        if is_descriptor || fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            return File::options().append(true).open(path).map(direct).map_err(unwritable);
        }
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        if is_database(&path) {
            return Err(exit::usage(
                format!("{} belongs to a database", path.display()),
                "Name another file.",
            ));
        }
        let folder = path.parent().unwrap_or(&path);
        let (file, temporary) = tempfile::Builder::new()
            .prefix(".export-")
            .tempfile_in(folder)
            .map_err(unwritable)?
            .into_parts();
        Ok(Self { names: Some((temporary, path)), ..direct(file) })
    }

    /// The file whose contents [`OutputFile::keep`] would replace, if it has any.
    pub fn replaces(&self) -> Option<&Path> {
        let (_, path) = self.names.as_ref()?;
        fs::metadata(path).is_ok_and(|found| found.len() > 0).then_some(path.as_path())
    }

    /// Whether a file that is going to get a name has had nothing written to it.
    pub fn is_empty(&self) -> bool {
        self.out.buffer().is_empty() && self.out.get_ref().metadata().is_ok_and(|it| it.len() == 0)
    }

    /// Gives the file its name; if `durably`, on stable storage.
    pub fn keep(mut self, durably: bool) -> Result<()> {
        self.out.flush()?;
        let Some((temporary, path)) = self.names else { return Ok(()) };
        if durably {
            hermesd_proto::layout::sync::all(self.out.get_ref())?;
        }
        temporary.persist(&path)?;
        if let Some(folder) = path.parent().filter(|_| durably) {
            hermesd_proto::layout::sync::all(&File::open(folder)?)?;
        }
        Ok(())
    }
}

/// `export state.db` reads like "export from state.db", and would replace it.
fn is_database(path: &Path) -> bool {
    let name = path.to_string_lossy();
    let main = ["-wal", "-shm", "-journal"]
        .iter()
        .find_map(|suffix| name.strip_suffix(suffix))
        .map_or(path, Path::new);
    let mut header = [0; 16];
    File::open(main).and_then(|mut file| file.read_exact(&mut header)).is_ok()
        && &header == b"SQLite format 3\0"
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
