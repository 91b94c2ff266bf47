//! `hermesctl completions`: shell completions and man pages, from the one command definition.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context as _, Result};
use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use crate::{cli::Cli, context::Context, output};

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Args {
    /// The shell to print completions for
    shell: Option<Shell>,
    /// Write a man page for each command into this folder instead
    #[arg(long, value_name = "DIR")]
    man: Option<PathBuf>,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    if let Some(shell) = args.shell {
        // The generator panics on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Cli::command(), "hermesctl", &mut script);
        if context.json {
            return output::json(
                &json!({ "shell": shell.to_string(), "script": String::from_utf8_lossy(&script) }),
            );
        }
        io::stdout().write_all(&script)?;
    }
    if let Some(folder) = args.man {
        (fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder)))
        .with_context(|| format!("cannot write man pages in {}", folder.display()))?;
        if context.json {
            return output::json(&json!({ "folder": folder.to_string_lossy() }));
        }
    }
    Ok(())
}
