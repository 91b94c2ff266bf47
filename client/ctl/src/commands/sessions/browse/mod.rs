//! `hermesctl sessions browse`: pick a conversation, and resume it in Hermes.

mod picker;
mod screen;

use std::{
    io::{self, IsTerminal},
    os::unix::process::CommandExt,
    process::Command,
};

use anyhow::Result;
use crossterm::event;
use hermesd_client::{Client, v1};

use self::{
    picker::{Outcome, Picker},
    screen::Screen,
};
use super::common::{list, sessions};
use crate::{
    context::Context,
    exit,
    output::{self, plain, say},
};

const PREVIEW_MESSAGES: u32 = 30;
const PREVIEW_BYTES: u32 = 600;

#[derive(clap::Args)]
pub struct Args {
    /// Only these sources [default: all but tool]
    #[arg(long, value_delimiter = ',')]
    source: Vec<String>,
    /// How many to list
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Print the chosen id rather than resume it; this is the default when output is not a terminal
    #[arg(long)]
    print: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Err(exit::usage(
            "browse needs a terminal",
            "Use `hermesctl sessions list` in a script.",
        ));
    }
    let client = context.connect().await?;
    let request = v1::ListSessionsRequest {
        profile: context.profile.clone(),
        order: v1::SessionOrder::Recent.into(),
        sources: args.source,
        include_totals: true,
        ..Default::default()
    };
    let listed = list(&client, request, args.limit as usize).await?;
    if listed.is_empty() {
        return Err(exit::failed(
            "there are no sessions to browse",
            "Start a chat in Hermes, or leave out --source.",
        ));
    }
    let Some(id) = pick(&client, &context.profile, Picker::new(listed)).await? else {
        return Err(exit::quietly(1));
    };
    if context.json {
        return output::json(&serde_json::json!({ "id": id, "profile": context.profile }));
    }
    if !args.print && io::stdout().is_terminal() {
        resume(context, &id);
    }
    say!("{}", plain(&id));
    Ok(())
}

/// `None` if the user leaves without choosing.
async fn pick(client: &Client, profile: &str, mut picker: Picker) -> Result<Option<String>> {
    let mut screen = Screen::enter()?;
    let (mut previewed, mut preview) = (None, Ok(Vec::new()));
    loop {
        // Keys that are already waiting come first, so that holding one down never lags.
        if !event::poll(std::time::Duration::ZERO)? {
            let selected = picker.selected().map(|session| session.id.clone());
            if let Some(id) = selected.as_ref().filter(|_| selected != previewed) {
                preview = last_messages(client, profile, id).await;
                previewed = selected;
            }
            screen.draw(&picker, &preview)?;
        }
        match picker.handle(&tokio::task::spawn_blocking(event::read).await??, screen.list_rows) {
            Outcome::Continue => {}
            Outcome::Cancelled => return Ok(None),
            Outcome::Chosen(id) => return Ok(Some(id)),
        }
    }
}

async fn last_messages(
    client: &Client,
    profile: &str,
    id: &str,
) -> Result<Vec<v1::Message>, String> {
    let request = v1::ListMessagesRequest {
        profile: profile.to_owned(),
        session_id: id.to_owned(),
        whole_conversation: true,
        from_end: true,
        limit: PREVIEW_MESSAGES,
        max_text_bytes: PREVIEW_BYTES,
        ..Default::default()
    };
    let page = sessions(client).list_messages(request).await;
    page.map(|page| page.into_inner().messages).map_err(|status| status.message().to_owned())
}

/// Becomes Hermes. Returns only if it cannot be started.
fn resume(context: &Context, id: &str) {
    let root = context.endpoint.root();
    let hermes = root.setup().and_then(|setup| setup.hermes).unwrap_or_else(|| "hermes".into());
    let error = Command::new(&hermes)
        .args(["-p", &context.profile, &format!("--resume={id}")])
        .env("HERMES_HOME", root.path())
        .exec();
    output::note(&format!(
        "Cannot start {} ({error}). Pass this id to `hermes --resume`:",
        hermes.display()
    ));
}
