//! A profile's kept databases, for `status` and doctor, and the finding about one that is damaged.

use std::path::PathBuf;

use base::findings::{Finding, Severity, hermesctl};
use base::{Result, Task};
use layout::text::shell_word;
use store::JournalMode;
use store::profiles::Profile;

use super::inventory::{Found, Inventory};
use super::kept::{self, Check, Start};

const DAMAGED: &str = "kept_damaged";
/// Even a quick examination reads every page of a file up to this size.
const SMALL_BYTES: u64 = 8 << 20;

pub struct Kept {
    pub profile: String,
    /// Below the root.
    pub name: String,
    /// Below the profile's home.
    pub in_home: String,
    pub path: PathBuf,
    pub journal_mode: Option<JournalMode>,
    pub size_bytes: u64,
    pub wal_bytes: u64,
    pub problem: Option<String>,
}

/// It reads only their headers. Other damage is known from the last [`check`].
pub fn list(profile: &Profile) -> Vec<Kept> {
    let (root, findings) = (&profile.services.root, &profile.services.findings);
    let mut known = findings.all();
    known.retain(|finding| finding.id == DAMAGED && finding.profile == profile.name);
    let describe = |Found { path: in_home, metadata }| {
        let path = profile.home.join(&in_home);
        let name = path.strip_prefix(root.path()).unwrap_or(&path).display().to_string();
        let start = Start::of(&path, &metadata);
        let earlier = known.iter().find(|finding| finding.subject == name).map(|finding| {
            finding
                .message
                .strip_prefix(&format!("{name}: "))
                .unwrap_or(&finding.message)
                .to_owned()
        });
        let (journal_mode, problem) = match start {
            Some(Start::Database(mode)) => (Some(mode), earlier.filter(|it| it != NO_HEADER)),
            Some(Start::Headless | Start::Other) => (None, Some(NO_HEADER.to_owned())),
            None => (None, earlier),
        };
        let (size_bytes, wal_bytes) = (metadata.len(), kept::wal_bytes(&path));
        Kept {
            profile: profile.name.clone(),
            name,
            in_home,
            path,
            journal_mode,
            size_bytes,
            wal_bytes,
            problem,
        }
    };
    let all: Vec<_> = Inventory::take(root, &profile.name).kept.into_iter().map(describe).collect();
    let is_of_profile =
        |finding: &Finding| finding.id == DAMAGED && finding.profile == profile.name;
    findings.replace(is_of_profile, all.iter().filter_map(finding).collect());
    all
}

const NO_HEADER: &str = "its header is damaged";

/// Brings `kept.problem` and its finding up to date, and says in a few words what was seen.
pub fn check(profile: &Profile, kept: &mut Kept, deep: bool, task: &Task) -> Result<&'static str> {
    if kept.problem.as_deref() == Some(NO_HEADER) {
        return Ok("damaged");
    }
    let mut conn = kept::Kept::read_only(&kept.path)?;
    task.make_interruptible(&mut conn)?;
    let (check, verdict) = match conn.may_be_read_whole() {
        true if deep || kept.problem.is_some() => (Check::PagesAndIndexes, "every page is sound"),
        true if kept.size_bytes <= SMALL_BYTES => (Check::Pages, "every page is sound"),
        true => (Check::Schema, "no damage seen at a glance; --deep checks every page"),
        false => {
            (Check::Schema, "no damage seen at a glance; each backup checks every page of its copy")
        }
    };
    kept.problem = kept::damage(&conn, check)?;
    match finding(kept) {
        Some(finding) => profile.services.findings.raise(finding),
        None => profile.services.findings.clear(DAMAGED, &kept.name),
    }
    Ok(if kept.problem.is_some() { "damaged" } else { verdict })
}

/// The paths, below the home, of those that are damaged. One that cannot be checked is not among them.
pub fn damaged(profile: &Profile, deep: bool, task: &Task) -> Vec<String> {
    let mut all = list(profile);
    all.retain_mut(|kept| check(profile, kept, deep, task).is_ok() && kept.problem.is_some());
    all.into_iter().map(|kept| kept.in_home).collect()
}

fn finding(kept: &Kept) -> Option<Finding> {
    let message = format!("{}: {}", kept.name, kept.problem.as_ref()?);
    let remedy = format!(
        "Stop whatever uses it, and run `{} backup restore --only {}`. Or delete it, to start it afresh.",
        hermesctl(&kept.profile),
        shell_word(&kept.in_home)
    );
    let finding = Finding::new(DAMAGED, Severity::Error, message).remedy(remedy);
    Some(finding.subject(&kept.name).profile(&kept.profile))
}
