//! Walks a home, to find its kept databases, the plain files to save, and what a backup is going to lack.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use base::files;
use layout::databases::StoreId;
use layout::{DEFAULT_PROFILE, Root};
use store::profiles;

use super::kept;
use super::manifest::{LeftOut, Why};
use super::rules::{self, Treatment};

const MAX_DEPTH: usize = 16;
/// Below each entry of the home itself, so that one huge folder hides nothing else.
const MAX_ENTRIES: usize = 50_000;
const MAX_KEPT: usize = 1000;
/// A folder that has one of these is a browser's profile, whose databases hold its logins.
const BROWSER_MARKS: [&str; 2] = ["Local State", "cookies.sqlite"];

pub struct Found {
    /// Below the home.
    pub path: String,
    pub metadata: Metadata,
}

#[derive(Default)]
pub struct Inventory {
    pub kept: Vec<Found>,
    pub files: Vec<Found>,
    pub left_out: Vec<LeftOut>,
}

struct Walk<'a> {
    profile: &'a str,
    home: PathBuf,
    /// The device and inode of each owned database and its `-shm`. Closing a descriptor on one of those, by
    /// whichever name, would drop SQLite's locks.
    owned: BTreeSet<(u64, u64)>,
    entries_left: usize,
    found: Inventory,
}

impl Inventory {
    /// Everything is in the order of its path.
    pub fn take(root: &Root, profile: &str) -> Self {
        let names = profiles::folder_names(root).into_iter().chain([DEFAULT_PROFILE.to_owned()]);
        let owned = names
            .flat_map(|name| root.databases(&name))
            .filter_map(|(_, place)| place.canonicalize().ok())
            .flat_map(|real| [files::sidecar(&real, "-shm"), real])
            .filter_map(|path| path.metadata().ok().map(|file| (file.dev(), file.ino())));
        let (home, owned) = (root.home_of(profile), owned.collect());
        let mut walk = Walk { profile, home, owned, entries_left: 0, found: Self::default() };
        walk.folder("", 0);
        walk.found
    }

    /// Moves the credentials to what is left out.
    pub fn without_credentials(mut self) -> Self {
        for list in [&mut self.kept, &mut self.files] {
            let credentials = list.extract_if(.., |found| rules::is_credential(&found.path));
            self.left_out.extend(
                credentials.map(|it| LeftOut::new(credential_entry(&it.path), Why::Credentials)),
            );
        }
        self.left_out.dedup();
        self
    }
}

/// The outermost folder that holds nothing but credentials, or else the file.
fn credential_entry(path: &str) -> &str {
    path.split('/').next().filter(|top| rules::is_credential(top)).unwrap_or(path)
}

impl Walk<'_> {
    fn leave_out(&mut self, path: &str, why: Why) {
        self.found.left_out.push(LeftOut::new(path, why));
    }

    /// Returns whether a backup holds anything of it.
    fn folder(&mut self, folder: &str, depth: usize) -> bool {
        let Ok(entries) = fs::read_dir(self.home.join(folder)) else {
            self.leave_out(folder, Why::Unreadable);
            return false;
        };
        let mut names: Vec<_> = entries.flatten().map(|entry| entry.file_name()).collect();
        names.sort();
        if depth > 0 && names.iter().any(|name| BROWSER_MARKS.iter().any(|mark| name == mark)) {
            self.leave_out(folder, Why::Other);
            return false;
        }
        let (mut holds_any, before) = (false, self.found.left_out.len());
        for name in names {
            if depth == 0 {
                self.entries_left = MAX_ENTRIES;
            } else if self.entries_left == 0 || depth > MAX_DEPTH {
                self.leave_out(folder, Why::TooLarge);
                break;
            }
            self.entries_left -= 1;
            let path = Path::new(folder).join(name);
            match path.to_str() {
                Some(path) => holds_any |= self.entry(path, depth),
                None => self.leave_out(&path.to_string_lossy(), Why::Unreadable),
            }
        }
        // A folder of which nothing is wanted is named once.
        let inside = &self.found.left_out[before..];
        if depth > 0
            && !holds_any
            && !inside.is_empty()
            && inside.iter().all(|it| it.is(Why::Other))
        {
            self.found.left_out.truncate(before);
            self.leave_out(folder, Why::Other);
        }
        holds_any
    }

    fn entry(&mut self, path: &str, depth: usize) -> bool {
        let (place, treatment) = (self.home.join(path), rules::treatment(path));
        let is_owned = StoreId::at(path).is_some_and(|id| id.suits(self.profile));
        if is_owned || treatment == Treatment::Unnamed || rules::is_side_file(path) {
            return is_owned || path == "cron/jobs.json";
        }
        if treatment == Treatment::Skipped {
            // Hermes makes many of these before it has anything to put in them.
            if fs::read_dir(&place).is_ok_and(|mut entries| entries.next().is_some()) {
                self.leave_out(path, Why::Other);
            }
            return false;
        }
        if place.is_symlink() && !rules::is_followed(path) {
            self.leave_out(path, Why::Link);
            return false;
        }
        // It has gone meanwhile, or is a link that leads nowhere.
        let Ok(metadata) = place.metadata() else { return false };
        if metadata.is_dir() {
            return self.folder(path, depth + 1);
        }
        let is_lock = path.ends_with(".pid")
            || path.ends_with(".lock") && (metadata.len() == 0 || treatment == Treatment::Searched);
        if !metadata.is_file() || is_lock || self.owned.contains(&(metadata.dev(), metadata.ino()))
        {
            return false;
        }
        let is_database = kept::is_database(path, &place, &metadata);
        let found = Found { path: path.to_owned(), metadata };
        match (is_database, treatment) {
            (true, _) if self.found.kept.len() >= MAX_KEPT => self.leave_out(path, Why::TooLarge),
            (true, _) if rules::may_be_kept(path) => {
                self.found.kept.push(found);
                return true;
            }
            (false, Treatment::Saved | Treatment::Credential) => {
                self.found.files.push(found);
                return true;
            }
            _ => self.leave_out(path, Why::Other),
        }
        false
    }
}
