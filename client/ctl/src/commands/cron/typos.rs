//! Refuses a job's name, delivery target or skill that is most likely a mistake.
//!
//! Hermes takes any of them, and the job then fails to deliver or runs without its skill.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use hermesd_client::{Error, layout, v1};
use regex::Regex;

use super::Cron;
use crate::{context::Context, exit, output};

/// The targets that are built into a Hermes release, or into a plugin that comes with one.
const TARGETS: &str = "local origin all bot-chat a2a bluebubbles buzz dingtalk discord email feishu \
    google_chat homeassistant irc line matrix mattermost ntfy photon qqbot raft signal simplex slack sms \
    teams telegram webhook wecom wecom_callback weixin whatsapp whatsapp_cloud yuanbao";

/// How deep skills and plugins are looked for, which also ends a loop of links.
const DEEPEST: usize = 6;

/// Checks what `fields` would change in `job`, which is blank for a new one.
pub async fn refuse(
    fields: &v1::CronJobFields,
    job: &v1::CronJob,
    cron: &mut Cron,
    context: &Context,
) -> Result<()> {
    if let Some(name) = fields.name.as_deref().map(str::trim) {
        check_name(name, job, cron).await?;
    }
    if let Some(skill) = fields.remove_skills.iter().find(|skill| !has_skill(job, skill)) {
        return Err(unknown(format!("the job has no skill `{skill}`"), skill, &job.skills));
    }
    let profile = layout::profile_name(&context.profile).unwrap_or_default();
    let home = context.endpoint.root().home_of(&profile);
    // The daemon refuses an unknown profile. Behind `--socket`, the home may be out of sight.
    if profile.is_empty() || !home.is_dir() {
        return Ok(());
    }
    if let Some(deliver) = fields.deliver.as_deref().filter(|deliver| *deliver != job.deliver) {
        check_targets(deliver, &home)?;
    }
    let mut added = fields.add_skills.iter().filter(|skill| !has_skill(job, skill));
    added.try_for_each(|skill| check_skill(skill.trim(), &home))
}

fn has_skill(job: &v1::CronJob, skill: &str) -> bool {
    skill.trim().is_empty() || job.skills.iter().any(|own| own == skill.trim())
}

async fn check_name(name: &str, job: &v1::CronJob, cron: &mut Cron) -> Result<()> {
    if name.is_empty() || name.to_lowercase() == job.name.to_lowercase() {
        return Ok(());
    }
    let message = match cron.find(name).await.map_err(Error::from) {
        Ok(other) if other.id == job.id => return Ok(()),
        Ok(other) => format!("the job {} is named `{}` already", other.id, other.name),
        Err(error) if error.reason == "AMBIGUOUS" => error.message,
        Err(error) if error.reason == "NOT_FOUND" => return Ok(()),
        Err(error) => return Err(error.into()),
    };
    let remedy = "Choose another name, or change that job with `hermesctl cron edit`. \
                  With --force they share the name, and only their ids tell them apart.";
    Err(exit::failed(message, remedy))
}

fn check_targets(deliver: &str, home: &Path) -> Result<()> {
    let mut known: BTreeSet<_> = TARGETS.split(' ').map(str::to_owned).collect();
    let plugins = names_in(&home.join("plugins"), "plugin.yaml");
    known.extend(plugins.iter().map(|name| name.trim_end_matches("-platform").to_lowercase()));
    for target in deliver.split(',').map(str::trim).filter(|target| !target.is_empty()) {
        let platform = target.split(':').next().unwrap_or_default().to_lowercase();
        // Hermes takes a platform in any letter case, but these two only as they are.
        let is_misspelt = ["local", "origin"].contains(&&*platform) && platform != target;
        if is_misspelt || !known.contains(&platform) {
            return Err(unknown(format!("`{target}` is not a known target"), &platform, &known));
        }
    }
    Ok(())
}

fn check_skill(skill: &str, home: &Path) -> Result<()> {
    let folder = home.join("skills");
    let known = names_in(&folder, "SKILL.md");
    let path = skill.replace(':', "/");
    let is_at_path =
        ["/SKILL.md", ".md"].iter().any(|end| folder.join(format!("{path}{end}")).is_file());
    let slug = |name: &str| name.trim_start_matches('/').to_lowercase().replace([' ', '_'], "-");
    let bundles = files_in(&home.join("skill-bundles"), 0);
    let is_bundle = || {
        bundles
            .iter()
            .flat_map(|file| [stem(file), declared_name(file)])
            .flatten()
            .any(|name| slug(&name) == slug(skill))
    };
    if known.contains(skill) || is_at_path || is_bundle() {
        return Ok(());
    }
    let message = format!("there is no skill `{skill}` in {}", folder.display());
    // `PLUGIN:SKILL`, and these settings if they have a value, lead to places that only Hermes knows.
    let config = fs::read_to_string(home.join("config.yaml")).unwrap_or_default();
    let has_other_folders = Regex::new(
        r#"(?m)^[^#\n]*(external_dirs|create_dir|trusted_project_dirs):(\s*-|\s*\[\s*[^\]\s]| +['"]?[/~$.])"#,
    )?;
    if skill.contains(':') || has_other_folders.is_match(&config) {
        output::warn(&format!(
            "{message}. Unless Hermes finds it elsewhere, the job runs without it."
        ));
        return Ok(());
    }
    Err(unknown(message, skill, &known))
}

fn unknown<'a>(
    message: String,
    typed: &str,
    known: impl IntoIterator<Item = &'a String>,
) -> anyhow::Error {
    let distances = known.into_iter().map(|name| (strsim::osa_distance(typed, name), name));
    let guess = distances.min().filter(|(distance, _)| *distance <= 2);
    let guess = guess.map(|(_, name)| format!("Did you mean `{name}`? ")).unwrap_or_default();
    exit::failed(message, format!("{guess}Correct it, or pass --force if it is right."))
}

/// What the skills or plugins below `folder` go by: the folder of each `manifest`, the name that it
/// declares, and the name of each other file of its type.
fn names_in(folder: &Path, manifest: &str) -> BTreeSet<String> {
    let names = |file: PathBuf| match file.ends_with(manifest) {
        true => [
            file.parent().and_then(Path::file_name).map(|name| name.display().to_string()),
            declared_name(&file),
        ],
        false => [stem(&file), None],
    };
    let files = files_in(folder, DEEPEST).into_iter();
    files
        .filter(|file| file.extension() == Path::new(manifest).extension())
        .flat_map(names)
        .flatten()
        .collect()
}

fn files_in(folder: &Path, depth: usize) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let (path, name) = (entry.path(), entry.file_name());
        if path.is_file() {
            files.push(path);
        } else if depth > 0 && name != "node_modules" && !name.as_encoded_bytes().starts_with(b".")
        {
            files.extend(files_in(&path, depth - 1));
        }
    }
    files
}

fn stem(file: &Path) -> Option<String> {
    Some(file.file_stem()?.display().to_string())
}

/// The `name` in a YAML file or in front matter.
fn declared_name(file: &Path) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let name =
        text.trim_start_matches('\u{feff}').lines().find_map(|line| line.strip_prefix("name:"))?;
    Some(name.trim().trim_matches(['"', '\'']).to_owned())
}
