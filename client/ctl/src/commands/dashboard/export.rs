//! A conversation as a download, rendered as `hermesctl sessions export` renders it.

use std::io::{self, Write};

use hermesd_client::Client;
use hyper::StatusCode;
use serde::Deserialize;
use serde_json::Value;

use super::reply::{self, Failure, Reply};
use crate::commands::sessions::render::{self, Source, html::Html, markdown::Markdown};

/// The file is made in memory, so that a failure half way is an error and not a short download.
const MAX_BYTES: usize = 512 << 20;

#[derive(Deserialize)]
struct Order {
    profile: String,
    session_ids: Vec<String>,
    format: Format,
    redact: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    Html,
    Md,
    Jsonl,
}

struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_BYTES {
            return Err(io::Error::other(
                "this export is over 512 MiB; use `hermesctl sessions export`",
            ));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub async fn download(client: &Client, request: Value) -> Result<Reply, Failure> {
    let Order { profile, session_ids, format, redact } = serde_json::from_value(request)
        .map_err(|error| Failure::new(StatusCode::BAD_REQUEST, error))?;
    let source = Source { profile, session_ids: Some(session_ids), redact, ..Source::default() };
    let mut file = Bounded(Vec::new());
    let outcome = match format {
        Format::Html => render::render(client, &source, &mut Html::new(&mut file)).await,
        Format::Md => {
            render::render(client, &source, &mut Markdown::new(&mut file, false, "")).await
        }
        Format::Jsonl => render::jsonl(client, &source, &mut file).await,
    };
    match outcome.map_err(anyhow::Error::downcast::<tonic::Status>) {
        // Never as HTML: it must not open as a page of this origin.
        Ok(_) => Ok(reply::whole(StatusCode::OK, "application/octet-stream", file.0)),
        Err(Ok(status)) => Err(hermesd_client::Error::from(status).into()),
        Err(Err(error)) => Err(Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error)),
    }
}
