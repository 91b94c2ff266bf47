//! The secret in backups. One that holds it is unpacked, masked, searched again, and stored under its old id.

use std::path::Path;

use base::{Error, Reason, Result};
use store::profiles::Profile;

use super::files::{mask_copy, mask_home_files, search_copy};
use super::{Erasure, Kind};
use crate::backup::create::Request;
use crate::backup::manifest::{self, Description};
use crate::backup::target::changes::ChangeFiles;
use crate::backup::{self, Catalog, Part, Stored, archive, changes, keys, stream};

impl Erasure<'_> {
    /// `profile` is None for one that has been deleted.
    pub(super) fn mask_backups(&mut self, profile: Option<&Profile>) -> Result<()> {
        let (settings, target) = (&self.task.settings, self.recovery.backups.target().to_string());
        let catalog = Catalog::read(&self.lock.area, self.profile, None, settings);
        let Some(catalog) = self.attempt(Kind::Backup, &target, catalog)? else { return Ok(()) };
        self.attempt(Kind::Backup, &target, catalog.target_error.clone().map_or(Ok(()), Err))?;
        let mut stuck = Vec::new();
        for backup in &catalog.backups {
            let outcome = self.mask_archive(backup).and_then(|()| self.mask_changes(backup));
            match outcome {
                // Its key is missing, or it is damaged. Any other failure may pass.
                Err(error)
                    if matches!(error.reason, Reason::InvalidArgument | Reason::Conflict)
                        || backup::dbfile::is_damage(&error) =>
                {
                    stuck.push((backup, error))
                }
                outcome => _ = self.attempt(Kind::Backup, &backup.id, outcome)?,
            }
        }
        let files = self.mask_rescued()?;
        let mut may_delete = self.request.delete_unreadable && !self.request.dry_run;
        if let Some(profile) =
            profile.filter(|_| may_delete && !(stuck.is_empty() && files.is_empty()))
        {
            let outcome = self.back_up(profile);
            may_delete = self.attempt(Kind::Backup, &target, outcome)?.is_some();
        }
        for (backup, error) in stuck {
            if !may_delete {
                let key =
                    if backup.encrypted { "Pass its key with --identity, or" } else { "Pass" };
                self.left(
                    Kind::Backup,
                    &backup.id,
                    &format!("{error}. {key} --delete-unreadable to delete it."),
                );
            } else if self.attempt(Kind::Backup, &backup.id, backup.remove(settings))?.is_some() {
                let place = self.place(Kind::Backup, &backup.id, &error.message);
                self.report.deleted.push(place);
            }
        }
        files.iter().try_for_each(|(path, why)| self.give_up_on_file(path, why, may_delete))
    }

    /// Nothing is deleted before there is a backup of the masked profile.
    fn back_up(&self, profile: &Profile) -> Result<()> {
        let backups = &self.recovery.backups;
        if self
            .report
            .left
            .iter()
            .any(|place| place.profile == profile.name && place.kind == Kind::Store)
        {
            return Err(Error::new(
                Reason::Conflict,
                "no backup was deleted, since a new one could hold it too",
            )
            .remedy("See to the store first."));
        }
        let request = Request {
            kind: backup::Kind::Manual,
            label: "after an erase".to_owned(),
            target: backups.target(),
            recipients: self.task.settings.recipients.clone(),
            if_changed: false,
        };
        backups.back_up(profile, None, self.lock, &request, self.task).map(drop)
    }

    fn mask_archive(&mut self, backup: &Stored) -> Result<()> {
        let (secret, task, settings) = (self.secret, self.task, &self.task.settings);
        let (target, scratch) = (backup.target(settings)?, self.lock.scratch()?);
        let (folder, packed) = (&scratch.path().join("files"), &scratch.path().join("archive"));
        base::files::create_dirs(folder)?;
        let identities = || {
            keys::identities(
                self.request.identity_file.as_deref(),
                settings.identity_file.as_deref(),
            )
        };
        let mut manifest =
            archive::unpack(&target.fetch(backup, packed, task)?, Some(folder), identities, task)?;
        stream::remove(packed)?;

        let mut holders = Vec::new();
        for entry in &manifest.files {
            task.step(&format!("Searching backup {}", backup.id), 0, 0)?;
            let path = folder.join(&entry.path);
            if !is_inside(&entry.path) || !path.is_file() {
                return Err(manifest::damaged(format!(
                    "this hermesd does not know its {}",
                    entry.path
                )));
            }
            holders.extend(search_copy(&path, secret, task)?.map(|_| entry.path.clone()));
        }
        let label = secret.mask(manifest.label.as_bytes());
        if holders.is_empty() && label.is_none() {
            return Ok(());
        }
        self.found(Kind::Backup, &backup.id, &holders.join(", "));
        if self.request.dry_run {
            return Ok(());
        }

        manifest.label =
            label.map_or(manifest.label, |it| String::from_utf8_lossy(&it).into_owned());
        for entry in manifest.files.iter_mut().filter(|entry| holders.contains(&entry.path)) {
            task.step(&format!("Masking it in backup {}", backup.id), 0, 0)?;
            let path = folder.join(&entry.path);
            let is_tar = entry.path == Part::Files.path();
            let mask = if is_tar { mask_home_files } else { mask_copy };
            mask(&path, secret, task).map_err(|error| error.context(&entry.path))?;
            (entry.size_bytes, entry.sha256) =
                (base::files::size(&path), stream::sha256(&path, task)?);
        }
        let recipients = if backup.encrypted { self.recipients(backup)? } else { Vec::new() };
        archive::pack(&manifest, folder, packed, &recipients, task)?;
        let description = Description {
            manifest,
            archive_size_bytes: base::files::size(packed),
            archive_sha256: stream::sha256(packed, task)?,
            recipients: recipients.iter().map(ToString::to_string).collect(),
            stamp: String::new(),
        };
        target.replace(backup, packed, description, task)
    }

    fn recipients(&self, backup: &Stored) -> Result<Vec<keys::Recipient>> {
        let named =
            backup.description.as_ref().map(|it| it.recipients.as_slice()).unwrap_or_default();
        let recipients = changes::recipients(named, &self.task.settings)?;
        if recipients.is_empty() {
            return Err(Error::invalid("nothing tells which keys to encrypt it to again"));
        }
        Ok(recipients)
    }

    fn mask_changes(&mut self, backup: &Stored) -> Result<()> {
        let (secret, settings) = (self.secret, &self.task.settings);
        let files = ChangeFiles::beside(backup, settings)?;
        let (numbers, mut holders) = (files.numbers()?, 0);
        let masked = |sealed: Vec<u8>| {
            let plain = changes::unseal(sealed, self.request.identity_file.as_deref(), settings)?;
            history::changes::masked(&plain, secret)
        };
        for (done, &number) in numbers.iter().enumerate() {
            self.task.step(
                "Searching the changes beside a backup",
                done as u64,
                numbers.len() as u64,
            )?;
            let sealed = files.read(number)?;
            let is_sealed = changes::is_sealed(&sealed);
            let Some(plain) = masked(sealed)? else { continue };
            holders += 1;
            if self.request.dry_run {
                continue;
            }
            let recipients = if is_sealed { self.recipients(backup)? } else { Vec::new() };
            files.write(number, changes::seal(plain, &recipients)?)?;
            if masked(files.read(number)?)?.is_some() {
                return Err(Error::new(Reason::Conflict, "it is still in the changes beside it"));
            }
        }
        if holders > 0 {
            self.found(
                Kind::Backup,
                &format!("{}.changes", backup.id),
                &format!("files: {holders}"),
            );
        }
        Ok(())
    }
}

/// Whether a path from a manifest stays within the folder that it is joined to.
fn is_inside(path: &str) -> bool {
    Path::new(path).components().all(|part| matches!(part, std::path::Component::Normal(_)))
}
