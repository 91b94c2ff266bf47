//! The command line of `hermesd`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use base::{Cancel, Result, Task, sys};
use care::backup;
use clap::Parser;
use layout::Root;
use layout::text::{plain, plain_json, plain_lines};
use store::profiles;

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
    /// For `hermesctl setup`: also print `[step, done, total]` lines as the backup goes.
    #[arg(long, hide = true, requires = "backup")]
    progress: bool,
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
                plain_lines(&error.message),
                plain_lines(error.what_to_do())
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
        let report = |step: &str, done: u64, total: u64| {
            if args.progress {
                _ = writeln!(std::io::stdout(), "{}", serde_json::json!([step, done, total]));
            }
        };
        backup::once(&root, &settings.backup, &Task::new(&Cancel::new(), &report), |line| {
            Ok(writeln!(std::io::stdout(), "{}", plain(line))?)
        })
    } else if args.hand_back {
        install::hand_back(&root)
    } else if args.dormant_jobs {
        let settings = Settings::load(&root.settings_file())?;
        Ok(writeln!(
            std::io::stdout(),
            "{}",
            plain_json(&cron::dormant::list(&root, &settings.cron).to_string())
        )?)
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
        for (_, path) in root.databases(&profile) {
            let Ok(real_path) = path.canonicalize() else { continue };
            databases.push(serde_json::json!({
                "profile": profile,
                "name": path.strip_prefix(root.path()).unwrap_or(&path).to_string_lossy(),
                "path": path.to_string_lossy(),
                "holders": sys::holders(&real_path),
            }));
        }
    }
    Ok(writeln!(
        std::io::stdout(),
        "{}",
        plain_json(&serde_json::Value::from(databases).to_string())
    )?)
}
