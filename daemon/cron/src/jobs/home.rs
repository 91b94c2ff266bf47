//! Which home a job belongs to. Each job carries its home's stamp, and rests in any other home, so
//! that a cloned profile or a copied home does not run it a second time.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::{env, fs};

use base::sys::{self, FilesystemClass};
use jiff::Timestamp;
use layout::{DEFAULT_PROFILE, Root};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use store::profiles;

use super::{Document, Job, set};

const FIELD: &str = "hermesd_home";
/// Marks a machine that the user has named with `HERMESD_MACHINE`.
const NAMED: &str = "named-";
const GIVEN_AWAY: &str = "sync";
/// Two jobs that agree in these fields are one job and its copy.
const DEFINITION: [&str; 6] = ["created_at", "schedule", "prompt", "script", "skills", "deliver"];

/// Empty on a system that has no id.
static MACHINE: LazyLock<String> =
    LazyLock::new(|| match env::var_os("HERMESD_MACHINE").filter(|name| !name.is_empty()) {
        Some(name) => format!("{NAMED}{}", digest(name.as_bytes())),
        None => sys::machine_id().map(digest).unwrap_or_default(),
    });

/// All but the profile's name are hashes, since jobs travel in exports.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct HomeStamp {
    profile: String,
    machine: String,
    path: String,
    /// Of the folder's inode and time of birth, which a rename keeps and a copy does not.
    folder: String,
}

/// A profile's home as it is at this moment.
pub struct Home<'a> {
    root: &'a Root,
    path: PathBuf,
    born: Option<Timestamp>,
    stamp: HomeStamp,
    /// The stamp as jobs carry it.
    written: Value,
}

impl<'a> Home<'a> {
    pub fn of(root: &'a Root, profile: &str) -> Self {
        let path = root.home_of(profile);
        let born = sys::birth_time(&path).and_then(|at| at.try_into().ok());
        let folder = |folder: fs::Metadata| {
            digest(format!("{} {}", folder.ino(), born.map_or(0, Timestamp::as_nanosecond)))
        };
        let stamp = HomeStamp {
            profile: profile.to_owned(),
            machine: MACHINE.clone(),
            path: digest(path.as_os_str().as_bytes()),
            folder: path.metadata().map(folder).unwrap_or_default(),
        };
        let written = serde_json::to_value(&stamp).unwrap_or_default();
        Self { root, path, born, stamp, written }
    }

    /// Stamps the jobs that are this home's, and marks the others as foreign, so that they rest.
    pub fn mark_jobs(&self, document: &mut Document) {
        let mut older_homes = None;
        let class = LazyLock::new(|| sys::filesystem(&self.path).class);
        // An entry that cannot run is kept exactly as it was written.
        for job in document.jobs.iter_mut().filter(|job| job.problem().is_none()) {
            if job.value()[FIELD] == self.written && !job.is_foreign() {
                continue;
            }
            match stamp_of(job) {
                Some(stamp) if self.owns(&stamp, || *class) => *job = Arc::new(self.adopt(job)),
                Some(_) if job.is_foreign() => {}
                Some(_) => *job = Arc::new(job.with(|_| ()).foreign(true)),
                None => {
                    let older_homes = older_homes.get_or_insert_with(|| self.older_homes());
                    let source =
                        older_homes.iter().find(|(_, jobs)| self.is_copied_from(job, jobs));
                    let owner = source.map_or(self, |(home, _)| home);
                    *job = Arc::new(owner.adopt(job).foreign(source.is_some()));
                }
            }
        }
    }

    /// The job with this home's stamp.
    pub fn adopt(&self, job: &Job) -> Job {
        job.with(|record| set(record, FIELD, self.written.clone())).foreign(false)
    }

    /// Either the folder or its place may change, but not both: a profile is renamed, a container
    /// gets a new machine id at each start, or a home is put back where it was from a backup.
    fn owns(&self, stamp: &HomeStamp, filesystem: impl Fn() -> FilesystemClass) -> bool {
        let here = &self.stamp;
        let same_machine = stamp.machine == here.machine;
        if !same_machine && stamp.machine.starts_with(NAMED) && here.machine.starts_with(NAMED) {
            return false;
        }
        if stamp.folder == here.folder {
            return true;
        }
        stamp.path == here.path
            && match filesystem() {
                FilesystemClass::Native => same_machine && !here.machine.is_empty(),
                // Inodes may change at each mount, so with no machine id the path alone must do.
                FilesystemClass::Network | FilesystemClass::Fuse => same_machine,
                // A new container on a desktop can have new inodes and a new machine id at once.
                FilesystemClass::CrossVm => true,
            }
    }

    /// The root's older profiles with their jobs, oldest first. This one may be a clone of any.
    fn older_homes(&self) -> Vec<(Self, Document)> {
        let rank = |home: &Self| (home.stamp.profile != DEFAULT_PROFILE, home.born);
        let names = profiles::folder_names(self.root).into_iter().chain([DEFAULT_PROFILE.into()]);
        let mut homes: Vec<_> = names.map(|name| Self::of(self.root, &name)).collect();
        homes.retain(|home| rank(home) < rank(self));
        homes.sort_by_key(rank);
        homes.into_iter().filter_map(|home| home.saved_jobs().map(|jobs| (home, jobs))).collect()
    }

    /// Whether a job without a stamp came with a clone, and has been neither changed nor run since.
    fn is_copied_from(&self, job: &Job, older: &Document) -> bool {
        let (Some(born), Some(original)) = (self.born, older.get(job.field("id"))) else {
            return false;
        };
        // A hand-written job has no time of creation, but a clone keeps the time of its file.
        let written = || self.jobs_file().metadata().ok()?.modified().ok()?.try_into().ok();
        original.enabled()
            && DEFINITION.iter().all(|name| job.value()[name] == original.value()[name])
            && (job.flag("created_at") || written().is_some_and(|at: Timestamp| at <= born))
            && job.time("last_run_at").is_none_or(|ran| ran < born)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The jobs that can be read from the home's file.
    pub fn saved_jobs(&self) -> Option<Document> {
        let bytes = super::file::read(&self.jobs_file()).ok()??;
        Some(Document::parse(&bytes).unwrap_or_else(|_| Document::salvage(&bytes)))
    }

    fn jobs_file(&self) -> PathBuf {
        self.path.join("cron/jobs.json")
    }
}

/// The job with a stamp that no home has, for when another machine of the sync runs it.
pub fn give_away(job: &Job, profile: &str) -> Job {
    let [machine, path, folder] = [GIVEN_AWAY; 3].map(str::to_owned);
    let stamp =
        serde_json::to_value(HomeStamp { profile: profile.to_owned(), machine, path, folder });
    job.with(|record| set(record, FIELD, stamp.unwrap_or_default())).foreign(true)
}

pub fn was_given_away(job: &Job) -> bool {
    stamp_of(job).is_some_and(|stamp| stamp.path == GIVEN_AWAY)
}

/// The other profile that a job in `profile` was cloned from. `None` if it has always been in a
/// profile of this name, as in a home that was copied or moved whole.
pub fn cloned_from(job: &Job, profile: &str) -> Option<String> {
    let source = layout::profile_name(&stamp_of(job)?.profile)?;
    (source != profile).then_some(source)
}

fn stamp_of(job: &Job) -> Option<HomeStamp> {
    HomeStamp::deserialize(&job.value()[FIELD]).ok().filter(|stamp| !stamp.path.is_empty())
}

fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::new_with_prefix("hermesd home ").chain_update(bytes).finalize()[..8])
}
