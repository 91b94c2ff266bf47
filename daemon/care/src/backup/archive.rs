//! A backup's archive: tar, then zstd, then optionally age. The manifest comes first.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;

use base::{At, Result};
use sha2::{Digest, Sha256};

use super::BackupTask;
use super::keys::{self, AGE_MAGIC, Identity, Recipient};
use super::manifest::{self, Manifest, damaged};
use super::part::Part;
use super::stream::{self, Output};

const ZSTD_MAGIC: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
const MAX_MANIFEST: u64 = 1 << 20;
const TAR_BLOCK: u64 = 512;
const NAME_BYTES: usize = 100;

pub fn looks_like_one(start: &[u8]) -> bool {
    start.starts_with(AGE_MAGIC) || start.starts_with(ZSTD_MAGIC)
}

/// Packs the manifest's files from `folder` into `archive`, then reads the archive back.
pub fn pack(
    manifest: &Manifest,
    folder: &Path,
    archive: &Path,
    recipients: &[Recipient],
    task: &BackupTask,
) -> Result<()> {
    let file = stream::Synced::new(stream::create(archive)?);
    let mut identities: Vec<Identity> = Vec::new();
    if recipients.is_empty() {
        compress(manifest, folder, file, archive, task)?;
    } else {
        let (encryptor, own) = keys::encryptor(recipients)?;
        identities.push(own);
        let writer = encryptor.wrap_output(file).at(archive)?;
        compress(manifest, folder, writer, archive, task)?.finish().at(archive)?;
    }
    stream::sync(archive)?;
    unpack(archive, None, || Ok(identities), task).map(drop)
}

fn compress<W: Write>(
    manifest: &Manifest,
    folder: &Path,
    sink: W,
    archive: &Path,
    task: &BackupTask,
) -> Result<W> {
    let mut zstd = zstd::Encoder::new(sink, zstd::DEFAULT_COMPRESSION_LEVEL)?;
    zstd.include_checksum(true)?;
    let mut tar = tar::Builder::new(zstd);
    let header = |path: &str, size: u64| -> Result<tar::Header> {
        let mut header = tar::Header::new_gnu();
        // A longer one is in an entry of its own, before this.
        let name = &path.as_bytes()[..path.len().min(NAME_BYTES)];
        header.as_old_mut().name[..name.len()].copy_from_slice(name);
        header.set_size(size);
        header.set_mode(0o600);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(manifest.created_at as u64);
        header.set_cksum();
        Ok(header)
    };
    let text = serde_json::to_vec_pretty(manifest)?;
    tar.append(&header(manifest::NAME, text.len() as u64)?, text.as_slice()).at(archive)?;
    for entry in &manifest.files {
        if entry.path.len() > NAME_BYTES {
            let mut long_name = header("././@LongLink", entry.path.len() as u64 + 1)?;
            long_name.set_entry_type(tar::EntryType::GNULongName);
            long_name.set_cksum();
            tar.append(&long_name, entry.path.as_bytes().chain(&[0][..])).at(archive)?;
        }
        // Written by hand, in chunks: `append` could be neither cancelled nor stopped at a full disk.
        let out = tar.get_mut();
        out.write_all(header(&entry.path, entry.size_bytes)?.as_bytes()).at(archive)?;
        stream::file_chunks(&folder.join(&entry.path), "Compressing", task, |chunk| {
            task.need_room(archive, chunk.len() as u64)?;
            out.write_all(chunk).at(archive)
        })?;
        let padding = entry.size_bytes.next_multiple_of(TAR_BLOCK) - entry.size_bytes;
        out.write_all(&vec![0; padding as usize]).at(archive)?;
    }
    tar.into_inner().and_then(zstd::Encoder::finish).at(archive)
}

/// Checks an archive against its manifest, and writes the files it knows into `folder`, if given.
/// `identities` is called only if the archive is encrypted.
pub fn unpack(
    archive: &Path,
    folder: Option<&Path>,
    identities: impl FnOnce() -> Result<Vec<Identity>>,
    task: &BackupTask,
) -> Result<Manifest> {
    let mut file = BufReader::new(File::open(archive).at(archive)?);
    let plain: Box<dyn Read> = if file.fill_buf().at(archive)?.starts_with(AGE_MAGIC) {
        Box::new(keys::decrypt(file, &identities()?)?)
    } else {
        Box::new(file)
    };
    let mut tar = tar::Archive::new(zstd::Decoder::new(plain)?);
    let mut entries = tar.entries().map_err(damaged)?;
    let mut text = Vec::new();
    let first = entries.next().ok_or_else(|| damaged("it is empty"))?.map_err(damaged)?;
    first.take(MAX_MANIFEST).read_to_end(&mut text).map_err(damaged)?;
    let manifest = Manifest::parse(&text)?;

    let total = manifest.files.iter().fold(0, |sum: u64, file| sum.saturating_add(file.size_bytes));
    folder.map(|folder| task.need_room(folder, total)).transpose()?;
    let mut done = 0;
    for expected in &manifest.files {
        let entry = entries
            .next()
            .ok_or_else(|| damaged(format!("{} is missing", expected.path)))?
            .map_err(damaged)?;
        if *entry.path_bytes() != *expected.path.as_bytes() || entry.size() != expected.size_bytes {
            return Err(damaged(format!("{} is not as the manifest lists it", expected.path)));
        }
        // Only known names reach the disk, so no path in an archive can lead outside the folder.
        let path = Part::at(&expected.path).and(folder).map(|folder| folder.join(&expected.path));
        let mut output = path.as_deref().map(|path| Output::create(path, task)).transpose()?;
        let mut hash = Sha256::new();
        stream::chunks(entry, damaged, |chunk| {
            done += chunk.len() as u64;
            task.step(
                if folder.is_some() { "Unpacking" } else { "Verifying the archive" },
                done,
                total,
            )?;
            hash.update(chunk);
            output.as_mut().map_or(Ok(()), |output| output.put(chunk))
        })?;
        if hex::encode(hash.finalize()) != expected.sha256 {
            return Err(damaged(format!("{} does not match its checksum", expected.path)));
        }
    }
    // Reaching the end is what makes zstd and age check that nothing was cut off.
    stream::chunks(tar.into_inner().take(MAX_MANIFEST), damaged, |_| Ok(()))?;
    Ok(manifest)
}
