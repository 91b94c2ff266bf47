//! Which of a home's files, other than the owned databases, go into a backup. It goes by their paths alone.
//!
//! A pattern names a file, or a folder with all that is in it. `*` is any one name.

use layout::databases::{Claim, KNOWN_KEPT, StoreId};

/// What it takes to carry on after the disk is lost.
const SAVED: [&str; 16] = [
    "config.yaml",
    "profile.yaml",
    "SOUL.md",
    "channel_aliases.json",
    "channel_directory.json",
    "memories",
    "skills",
    "skill-bundles",
    "scripts",
    "hooks",
    "plugins",
    "skins",
    "kanban/current",
    "kanban/boards/*/board.json",
    "kanban/attachments",
    "kanban/boards/*/attachments",
];

const CREDENTIALS: [&str; 21] = [
    ".env",
    ".anthropic_oauth.json",
    "auth",
    "auth.json",
    "credentials",
    "feishu_comment_pairing.json",
    "google_chat_user_client_secret.json",
    "google_chat_user_tokens",
    "google_client_secret.json",
    "google_token.json",
    "honcho.json",
    "matrix",
    "mcp-tokens",
    "mem0.json",
    "pairing",
    "platforms",
    "slack_tokens.json",
    "vault.json.enc",
    "vault.key",
    "webhook_subscriptions.json",
    "whatsapp",
];

/// Not searched for databases either: programs, caches, earlier copies, and where agents do their work.
const SKIPPED: [&str; 26] = [
    "backups",
    "bin",
    "browser-profile",
    "browser-profiles",
    "browser_auth",
    "browser_profiles",
    "cache",
    "checkpoints",
    "cron/output",
    "environments",
    "hermes-agent",
    "home",
    "installs",
    "kanban/boards/*/workspaces",
    "kanban/boards/_archived/*/workspaces",
    "kanban/workspaces",
    "logs",
    "lsp",
    "mcp-installs",
    "models",
    "node",
    "runtimes",
    "sandboxes",
    "state-snapshots",
    "tmp",
    "tools",
];

/// The same, at any depth.
const SKIPPED_NAMES: [&str; 7] =
    [".cache", ".curator_backups", ".git", ".venv", "node_modules", "site-packages", "venv"];

/// Has a backup of its own, is another part of this one, or is made again by itself.
const UNNAMED: [&str; 7] = [
    "profiles",
    "hermesd",
    "lost+found",
    "cron/jobs.json",
    "cron/admissions",
    "plugins/model-providers/hermesd",
    "gateway_state.json",
];

/// Links that are followed, since people put these on other disks or among their dotfiles.
const FOLLOWED: [&str; 4] = ["kanban", "kanban/boards", "kanban/boards/*", "plugin-data"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Treatment {
    Saved,
    /// Saved, but only in an encrypted backup.
    Credential,
    /// Only databases are saved.
    Searched,
    Skipped,
    /// Skipped, and not worth a mention.
    Unnamed,
}

pub fn treatment(path: &str) -> Treatment {
    let is_in = |patterns: &[&str]| patterns.iter().any(|pattern| is_within(pattern, path));
    let is_unnamed = |name: &str| name == "__pycache__" || name.starts_with(".hermesd-");
    if is_in(&UNNAMED) || path.split('/').any(is_unnamed) || path.ends_with(Claim::SUFFIX) {
        Treatment::Unnamed
    } else if is_in(&SKIPPED) || path.split('/').any(|name| SKIPPED_NAMES.contains(&name)) {
        Treatment::Skipped
    } else if is_in(&CREDENTIALS) || is_in(&SAVED) && is_named_like_a_credential(path) {
        Treatment::Credential
    } else if is_in(&SAVED) {
        Treatment::Saved
    } else {
        Treatment::Searched
    }
}

pub fn is_credential(path: &str) -> bool {
    treatment(path) == Treatment::Credential
}

/// Such as a skill's own `.env`.
fn is_named_like_a_credential(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path).to_ascii_lowercase();
    let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
    let words = [
        "auth",
        "oauth",
        "credential",
        "credentials",
        "secret",
        "secrets",
        "token",
        "tokens",
        "cookies",
    ];
    let is_example = matches!(extension, "example" | "sample" | "template");
    name.starts_with(".env") && !is_example
        || matches!(extension, "env" | "pem" | "key" | "p12" | "pfx" | "netrc" | "npmrc")
        || matches!(name.as_str(), "id_rsa" | "id_ecdsa" | "id_ed25519")
        || matches!(extension, "json" | "yaml" | "yml" | "toml" | "txt")
            && stem.split(['.', '_', '-']).any(|word| words.contains(&word))
}

pub fn is_followed(link: &str) -> bool {
    let is_top_level = !link.contains('/');
    is_top_level && (treatment(link) != Treatment::Searched || link == "cron")
        || FOLLOWED.iter().chain(&KNOWN_KEPT).any(|pattern| is_exactly(pattern, link))
}

pub fn is_known_database(path: &str) -> bool {
    KNOWN_KEPT.iter().any(|pattern| is_exactly(pattern, path))
}

/// Whether a database with this path would be a kept one. Hermes's copies of a damaged file are not.
pub fn may_be_kept(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    is_inside_home(path)
        && !matches!(treatment(path), Treatment::Skipped | Treatment::Unnamed)
        && StoreId::at(path).is_none()
        && !is_side_file(name)
        && !name.contains(".db.")
        && !name.ends_with(".bak")
        && !name.ends_with(".tmp")
}

/// Whether a file that is no database would be saved with this path.
pub fn may_be_saved(path: &str) -> bool {
    is_inside_home(path) && matches!(treatment(path), Treatment::Saved | Treatment::Credential)
}

pub fn is_side_file(path: &str) -> bool {
    let main = ["-wal", "-shm", "-journal"].iter().find_map(|suffix| path.strip_suffix(suffix));
    main.is_some_and(has_database_extension)
}

pub fn has_database_extension(path: &str) -> bool {
    [".db", ".sqlite", ".sqlite3", ".db3"].iter().any(|extension| path.ends_with(extension))
}

fn is_inside_home(path: &str) -> bool {
    path.split('/').all(|name| !matches!(name, "" | "." | "..") && !name.contains('\0'))
}

/// Whether `path` is what the pattern names, or is below that.
pub fn is_within(pattern: &str, path: &str) -> bool {
    let mut names = path.split('/');
    pattern
        .split('/')
        .all(|wanted| names.next().is_some_and(|name| wanted == "*" || wanted == name))
}

fn is_exactly(pattern: &str, path: &str) -> bool {
    is_within(pattern, path) && pattern.split('/').count() == path.split('/').count()
}
