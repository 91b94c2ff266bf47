//! The page's files from `client/dashboard/assets`, inside the binary.

use hyper::StatusCode;

use super::reply::{self, Reply};

macro_rules! text_of {
    ($name:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../dashboard/assets/", $name))
    };
}

macro_rules! files {
    ($($name:literal,)*) => {
        &[$(($name, text_of!($name))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "cron/history.js",
    "cron/job.js",
    "cron/view.js",
    "header.js",
    "health/backups.js",
    "health/diagnosis.js",
    "health/processes.js",
    "health/storage.js",
    "health/sync.js",
    "health/view.js",
    "icon.svg",
    "insights/chart.js",
    "insights/usage.js",
    "insights/view.js",
    "lib/api.js",
    "lib/commands.js",
    "lib/dialog.js",
    "lib/dom.js",
    "lib/feed.js",
    "lib/format.js",
    "lib/icons.js",
    "lib/keys.js",
    "lib/markdown.js",
    "lib/panel.js",
    "lib/presses.js",
    "lib/refresher.js",
    "lib/router.js",
    "lib/theme.js",
    "lib/widgets.js",
    "main.js",
    "sessions/actions.js",
    "sessions/conversation.js",
    "sessions/filters.js",
    "sessions/list.js",
    "sessions/message.js",
    "sessions/rows.js",
    "sessions/stretch.js",
    "sessions/target.js",
    "sessions/transcript.js",
    "sessions/view.js",
    "styles/base.css",
    "styles/controls.css",
    "styles/pages.css",
    "styles/sessions.css",
    "styles/transcript.css",
    "trash/restore.js",
    "trash/view.js",
];

pub fn find(path: &str) -> Option<Reply> {
    let wanted = path.strip_prefix("/assets/")?;
    let (name, content) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let content_type = match name.rsplit_once('.')?.1 {
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some(reply::whole(StatusCode::OK, content_type, *content))
}

/// `profile` must have passed `layout::profile_name`, which leaves nothing to escape.
pub fn page(profile: &str, token_accepted: bool) -> String {
    let token = if token_accepted { "accepted" } else { "absent" };
    text_of!("index.html").replace("{token}", token).replace("{profile}", profile)
}
