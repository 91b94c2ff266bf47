//! Every profile that the area has known, and the names under which it had its backups.
//!
//! A profile is recognised by the inode and birth time of its folder. A rename keeps both, and a new
//! profile of an old name has others, whether or not the daemon saw that happen.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use base::{Result, files, sys};
use layout::{DEFAULT_PROFILE, Root};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::area::Area;

static SAVING: Mutex<()> = Mutex::new(());

/// A stored format: `.profiles.json` in the area.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Names {
    /// The identity of `profiles/`. It changes when the home is copied, as that of each profile does.
    parent: String,
    /// Oldest first.
    pub profiles: Vec<Known>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Known {
    /// The identity of its folder, or empty.
    folder: String,
    pub name: Name,
    pub former: Vec<Name>,
    pub deleted: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Name {
    /// Also the name of the folder, in each target, that has the backups taken under it.
    pub name: String,
    /// Their `profile_id`. Empty for the first profile of this name.
    pub id: String,
}

impl Known {
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.former.iter().chain([&self.name])
    }
}

impl Names {
    /// What was saved, brought up to date with the folders that there are now.
    pub fn current(area: &Area) -> Self {
        Self::read(area).updated(area)
    }

    /// Saves [`Names::current`]. Without an area there are no backups to tell apart.
    pub fn save(area: &Area) -> Result<()> {
        Self::change(area, |_| Ok(()))
    }

    /// Makes the folder of a profile that is being restored, which is then the deleted one of that name.
    pub fn recreate(area: &Area, name: &str) -> Result<()> {
        Self::change(area, |names| {
            let home = area.root.home_of(name);
            files::create_dirs(files::parent(&home))?;
            files::create_dir(&home)?;
            files::remove(&tombstone(&area.root, name))?;
            if let Some(known) = names.profiles.iter_mut().rfind(|it| it.name.name == name) {
                (known.folder, known.deleted) = (identity(&home), false);
            }
            Ok(())
        })
    }

    /// The profile of this name or, if there is none, the last one that was deleted.
    pub fn find(&self, name: &str) -> Known {
        let named = self.profiles.iter().filter(|it| it.name.name == name);
        let found = named.max_by_key(|it| !it.deleted).cloned();
        found.unwrap_or_else(|| Known { name: self.new_name(name, ""), ..Known::default() })
    }

    fn read(area: &Area) -> Self {
        let bytes = fs::read(file(area)).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    fn change(area: &Area, change: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let _saving = SAVING.lock();
        let saved = Self::read(area);
        let mut names = saved.clone().updated(area);
        change(&mut names)?;
        if names != saved && area.path().is_dir() {
            files::replace(&file(area), &serde_json::to_vec_pretty(&names)?)?;
        }
        Ok(())
    }

    fn updated(mut self, area: &Area) -> Self {
        let root = &area.root;
        let parent = identity(&root.profiles_dir());
        let is_copy = std::mem::replace(&mut self.parent, parent) != self.parent;
        let mut present = names_in(&root.profiles_dir());
        present.retain(|name| name != DEFAULT_PROFILE && !tombstone(root, name).exists());
        present.insert(0, DEFAULT_PROFILE.to_owned());

        let mut seen = Vec::new();
        for name in &present {
            let home = root.home_of(name);
            let folder = identity(&home);
            let is_named = |it: &Known| it.name.name == *name;
            // Two links can lead to one folder, so its old name must no longer do so.
            let same_folder = |it: &Known| {
                !folder.is_empty()
                    && it.folder == folder
                    && (is_named(it)
                        || it.deleted
                        || identity(&root.home_of(&it.name.name)) != folder)
            };
            // A link can lead to a drive that is not mounted, or whose inodes change with each mount.
            let by_name =
                is_copy || folder.is_empty() || name == DEFAULT_PROFILE || home.is_symlink();
            let same_name =
                |it: &Known| (by_name || it.folder.is_empty()) && is_named(it) && !it.deleted;
            let position = |test: &dyn Fn(&Known) -> bool| {
                (0..self.profiles.len()).find(|at| !seen.contains(at) && test(&self.profiles[*at]))
            };
            let (found, new_name) =
                (position(&same_folder).or(position(&same_name)), self.new_name(name, &folder));
            let at = found.unwrap_or_else(|| {
                self.profiles.push(Known { name: new_name.clone(), ..Known::default() });
                self.profiles.len() - 1
            });
            let known = &mut self.profiles[at];
            if !is_named(known) {
                known.former.push(std::mem::replace(&mut known.name, new_name));
            }
            known.folder = folder;
            seen.push(at);
        }
        // Backups can be older than this file, and so can the end of their profile.
        for name in
            names_in(area.path()).into_iter().filter(|name| !self.has_had(name)).collect::<Vec<_>>()
        {
            self.profiles.push(Known { name: self.new_name(&name, ""), ..Known::default() });
        }
        for (at, known) in self.profiles.iter_mut().enumerate() {
            known.deleted = !seen.contains(&at);
        }
        self
    }

    fn has_had(&self, name: &str) -> bool {
        self.profiles.iter().flat_map(Known::names).any(|known| known.name == name)
    }

    fn new_name(&self, name: &str, folder: &str) -> Name {
        let id = match folder {
            _ if !self.has_had(name) => String::new(),
            "" => uuid::Uuid::new_v4().simple().to_string(),
            // `hermesd --backup` and a daemon beside it then choose the same.
            folder => folder.to_owned(),
        };
        Name { name: name.to_owned(), id }
    }
}

fn file(area: &Area) -> PathBuf {
    area.path().join(".profiles.json")
}

/// Newer Hermes leaves this file for a deleted profile, and takes no folder of that name for one.
fn tombstone(root: &Root, name: &str) -> PathBuf {
    root.profiles_dir().join(".deleted").join(name)
}

/// Empty where the filesystem records no birth time: an inode alone is soon used again.
fn identity(folder: &Path) -> String {
    let born = sys::birth_time(folder).and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let both = born.zip(folder.metadata().ok());
    both.map_or_else(String::new, |(born, folder)| {
        format!("{:x}-{:x}", folder.ino(), born.as_nanos())
    })
}

/// The folders and links in `folder` that have a profile's name, in order.
fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_file()))
        .filter_map(|entry| entry.file_name().into_string().ok())
        .filter(|name| layout::profile_name(name).as_ref() == Some(name))
        .collect();
    names.sort();
    names
}
