//! `hermesctl daemon`.

mod lifecycle;
mod metrics;

use anyhow::Result;
use hermesd_client::{
    stub,
    v1::{self, daemon_client::DaemonClient},
};
pub use lifecycle::{describe, start, stop};
use serde_json::json;

use crate::{
    context::Context,
    output::{self, plain, say, wire},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Say whether the daemon is running, and which one
    Status,
    /// Start it the way that setup arranged
    Start,
    /// Stop it, and wait until it has let go of the files
    Stop,
    /// Stop it and start it again, as is needed after an upgrade
    Restart,
    /// Have it read its settings again
    Reload,
    /// Send a trial message in the ways that [alerts] in config.toml names
    TestAlert,
    /// Print metrics in Prometheus's text format
    Metrics(metrics::Args),
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let endpoint = &context.endpoint;
    let running = match args.command {
        Command::Metrics(args) => return metrics::run(args, context).await,
        Command::TestAlert => return test_alert(context).await,
        Command::Reload => {
            stub!(DaemonClient, context.connect().await?)
                .reload_daemon(v1::ReloadDaemonRequest {})
                .await?;
            return done(context, "reloaded", "Settings reloaded.");
        }
        Command::Stop => {
            return match stop(endpoint).await? {
                true => done(context, "stopped", "hermesd has stopped."),
                false => done(context, "not_running", "hermesd is not running."),
            };
        }
        Command::Status => lifecycle::describe(&endpoint.clone().without_starting()).await?,
        Command::Start => start(endpoint).await?,
        Command::Restart => lifecycle::restart(endpoint).await?,
    };
    if context.json {
        return output::json(&wire::daemon(&running));
    }
    let up = output::duration(output::now() - running.started_at);
    say!("hermesd {} is running: pid {}, up {up}", running.version, running.pid);
    say!("  root    {}\n  socket  {}", plain(&running.root), plain(&running.socket));
    if running.version != hermesd_client::VERSION {
        output::warn(&format!(
            "hermesctl is {}; `hermesctl daemon restart` starts the installed daemon",
            hermesd_client::VERSION
        ));
    }
    Ok(())
}

async fn test_alert(context: &Context) -> Result<()> {
    let mut daemon = stub!(DaemonClient, context.connect().await?);
    let channels = daemon.send_test_alert(v1::SendTestAlertRequest {}).await?.into_inner().channels;
    if context.json {
        return output::json(&json!({ "channels": channels }));
    }
    say!("A trial alert was sent by `{}`.", channels.join("` and `"));
    Ok(())
}

fn done(context: &Context, status: &str, sentence: &str) -> Result<()> {
    if context.json {
        return output::json(&json!({ "status": status }));
    }
    say!("{sentence}");
    Ok(())
}
