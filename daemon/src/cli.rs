//! The command line of `hermesd`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use base::{Result, sys};
use care::backup;
use clap::Parser;
use layout::Root;
use store::{Kind, profiles};

use crate::settings::Settings;
use crate::{install, server};

/// The only writer of Hermes Agent's state. Runs in the foreground, and is ready once its socket answers.
#[derive(Parser)]
#[command(version)]
struct Args {
    /// The Hermes home; all profiles of its root are served [default: $HERMES_HOME, else ~/.hermes]
    #[arg(long, value_name = "DIR")]
    home: Option<PathBuf>,
    /// Where to listen [default: /tmp/hermesd-UID/HASH.sock]
    #[arg(long, value_name = "PATH", env = "HERMESD_SOCKET")]
    socket: Option<PathBuf>,
    /// Refuse other writers at once, even if one of them has a database open
    #[arg(long)]
    force: bool,
    /// Print who holds each database as JSON, without opening any, and exit
    #[arg(long, conflicts_with = "backup")]
    holders: bool,
    /// Back up every profile without taking ownership, and exit
    #[arg(long)]
    backup: bool,
    /// Switch the databases that the daemon put in WAL mode back, and exit
    #[arg(long, conflicts_with_all = ["holders", "backup"])]
    hand_back: bool,
    /// Print the enabled cron jobs that no gateway is running as JSON, changing nothing, and exit
    #[arg(long, conflicts_with_all = ["holders", "backup", "hand_back"])]
    dormant_jobs: bool,
}

pub fn main() -> ExitCode {
    match start(Args::parse()) {
        Ok(status) => status,
        Err(error) => {
            _ = writeln!(
                std::io::stderr(),
                "hermesd: {}\n{}",
                plain(&error.message),
                error.what_to_do()
            );
            ExitCode::FAILURE
        }
    }
}

fn start(args: Args) -> Result<ExitCode> {
    match sys::init::supervise()? {
        Some(status) => Ok(status),
        None => run(args).map(|()| ExitCode::SUCCESS),
    }
}

fn run(args: Args) -> Result<()> {
    let root = Root::of(&layout::home(args.home.as_deref())?);
    if args.holders {
        print_holders(&root)
    } else if args.backup {
        let settings = Settings::load(&root.settings_file())?;
        backup::once(&root, &settings.backup, |line| {
            Ok(writeln!(std::io::stdout(), "{}", plain(line))?)
        })
    } else if args.hand_back {
        install::hand_back(&root)
    } else if args.dormant_jobs {
        let settings = Settings::load(&root.settings_file())?;
        Ok(writeln!(std::io::stdout(), "{}", cron::dormant::list(&root, &settings.cron))?)
    } else {
        server::run(root, args.socket, args.force)
    }
}

/// An array of `{profile, name, path, holders}`, one for each database that exists.
fn print_holders(root: &Root) -> Result<()> {
    let mut databases = Vec::new();
    for profile in
        [layout::DEFAULT_PROFILE.to_owned()].into_iter().chain(profiles::folder_names(root))
    {
        for path in Kind::ALL.map(|kind| root.home_of(&profile).join(kind.file())) {
            let Ok(real_path) = path.canonicalize() else { continue };
            databases.push(serde_json::json!({
                "profile": profile,
                "name": path.strip_prefix(root.path()).unwrap_or(&path).to_string_lossy(),
                "path": path.to_string_lossy(),
                "holders": sys::holders(&real_path),
            }));
        }
    }
    Ok(writeln!(std::io::stdout(), "{}", serde_json::Value::from(databases))?)
}

/// SQLite's errors quote a damaged schema, whose bytes a terminal must not obey.
fn plain(text: &str) -> String {
    let shown = |character: char| match character.is_control() && character != '\n' {
        true => character.escape_default().to_string(),
        false => character.to_string(),
    };
    text.chars().map(shown).collect()
}
