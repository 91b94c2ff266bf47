//! `hermesctl sync`.

mod server;
mod status;

use anyhow::Result;
use hermesd_client::{
    Client, stub,
    v1::{self, sync_client::SyncClient},
};
use serde_json::json;

use self::server::Server;
use super::backup::{next_result, no_result};
use crate::{
    context::Context,
    exit, hidden_input,
    output::{self, plain, say},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// On the first machine: set the server up, print the key, and send your sessions
    Init(Server),
    /// On each other machine: read the key from standard input, and merge the sessions
    Join(Server),
    /// Show each machine, how far behind it is, and any conflict
    Status,
    /// Sync at once, and wait for it. The daemon does this by itself
    Now,
    /// Print the key, for another machine
    Key,
    /// Check every session on the server, and replace those that are damaged there
    Resend,
    /// Stop syncing this profile. Its sessions stay
    Leave {
        /// It asks nothing. The flag is accepted for scripts that pass it to every command
        #[arg(short, long, hide = true)]
        yes: bool,
    },
    /// Remove a machine that is gone for good
    Forget {
        /// Its name or id
        machine: String,
        /// It asks nothing. The flag is accepted for scripts that pass it to every command
        #[arg(short, long, hide = true)]
        yes: bool,
    },
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let server = match &args.command {
        Command::Init(server) | Command::Join(server) => Some(server.for_daemon()?),
        _ => None,
    };
    let (client, profile) = (&context.connect().await?, context.profile.clone());
    let mut sync = stub!(SyncClient, client);
    match args.command {
        Command::Init(_) => {
            let key =
                sync.init_sync(v1::InitSyncRequest { profile, server }).await?.into_inner().key;
            if !context.json {
                say!("Your sync key:\n\n  {key}\n");
                say!(
                    "Keep it in your password manager. Each other machine needs it for `hermesctl sync join URL`,"
                );
                say!("and nobody can read the server's copy without it.\n");
            }
            first_sync(client, context, Some(key)).await
        }
        Command::Join(_) => {
            sync.join_sync(v1::JoinSyncRequest {
                profile,
                server,
                key: hidden_input::read("sync key")?,
            })
            .await?;
            first_sync(client, context, None).await
        }
        Command::Status => {
            let status =
                sync.get_sync_status(v1::GetSyncStatusRequest { profile }).await?.into_inner();
            status::show(context, &status, None)?;
            if status.error.is_empty() && status.held.is_empty() {
                Ok(())
            } else {
                Err(exit::quietly(1))
            }
        }
        Command::Now | Command::Resend => {
            let status = sync_now(client, context, matches!(args.command, Command::Resend)).await?;
            status::show(context, &status, None)?;
            if status.held.is_empty() { Ok(()) } else { Err(exit::quietly(1)) }
        }
        Command::Key => {
            let key = sync.get_sync_key(v1::GetSyncKeyRequest { profile }).await?.into_inner().key;
            answer(context, json!({ "key": key }), &key)
        }
        Command::Leave { .. } => {
            let error =
                sync.leave_sync(v1::LeaveSyncRequest { profile }).await?.into_inner().server_error;
            if !error.is_empty() {
                output::warn(&format!(
                    "the server was not told ({error}). Run `hermesctl sync forget` on another machine."
                ));
            }
            let text = "This profile no longer syncs. Its sessions stay here, and on the server.";
            answer(context, json!({ "left": true, "server_error": error }), text)
        }
        Command::Forget { machine, .. } => {
            let name = sync
                .forget_machine(v1::ForgetMachineRequest { profile, machine })
                .await?
                .into_inner()
                .name;
            let text = format!(
                "Forgot {name}. It still has the key and the password, so change the password if it is in other hands."
            );
            answer(context, json!({ "forgotten": name }), &text)
        }
    }
}

fn answer(context: &Context, value: serde_json::Value, text: &str) -> Result<()> {
    if context.json {
        return output::json(&value);
    }
    say!("{}", plain(text));
    Ok(())
}

async fn sync_now(
    client: &Client,
    context: &Context,
    resend: bool,
) -> Result<v1::GetSyncStatusResponse> {
    let request = v1::SyncNowRequest { profile: context.profile.clone(), resend };
    let mut stream = stub!(SyncClient, client).sync_now(request).await?.into_inner();
    next_result!(stream, sync_now_response).ok_or_else(no_result)
}

/// The profile syncs whatever happens here, so a failure is part of the status, and the key is not lost with it.
async fn first_sync(client: &Client, context: &Context, key: Option<String>) -> Result<()> {
    let status =
        sync_now(client, context, false).await.unwrap_or_else(|error| v1::GetSyncStatusResponse {
            enabled: true,
            error: error.to_string(),
            remedy: "The daemon keeps trying. See `hermesctl sync status`.".to_owned(),
            ..Default::default()
        });
    status::show(context, &status, key)
}
