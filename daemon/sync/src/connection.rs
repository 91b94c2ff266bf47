//! A blocking connection to PostgreSQL. It has a runtime of its own, so a slow server and its encryption never
//! take time from the daemon's.
//!
//! Each call is one unnamed statement outside any transaction. That works behind PgBouncer in every mode, and
//! a machine that drops off the network holds no lock.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use base::{Cancel, Error, Reason, Result};
use tokio::runtime::{self, Runtime};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSqlOwned, ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Row};

use crate::address::Address;

/// Names every error that comes from the server, or from the way there.
const FROM_SERVER: &str = "SYNC_SERVER";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A call may take this long, and as much more as its bytes take on a very slow line.
const CALL_TIMEOUT: Duration = Duration::from_secs(20);
const SLOWEST_BYTES_PER_SECOND: u64 = 20_000;

pub struct Connection {
    client: Client,
    /// Only `Drop` takes it.
    runtime: Option<Runtime>,
    /// Told of each notification, and of the connection's end.
    news: Arc<Notify>,
    pub cancel: Cancel,
    pub shown: String,
}

/// A value that knows its type in SQL.
pub trait Parameter: ToSql + Sync {
    fn typed(&self) -> (&(dyn ToSql + Sync), Type);
}

macro_rules! parameters {
    ($($rust:ty => $sql:ident),*) => {$(
        impl Parameter for $rust {
            fn typed(&self) -> (&(dyn ToSql + Sync), Type) {
                (self, Type::$sql)
            }
        }
    )*};
}
parameters!(bool => BOOL, i64 => INT8, String => TEXT, Vec<u8> => BYTEA, Vec<bool> => BOOL_ARRAY,
    Vec<i64> => INT8_ARRAY, Vec<&[u8]> => BYTEA_ARRAY);

pub fn column<T: FromSqlOwned>(row: &Row, index: usize) -> Result<T> {
    row.try_get(index)
        .map_err(|_| server_error("the server's tables are not as hermesd made them".into()))
}

pub fn server_error(message: String) -> Error {
    Error::new(Reason::Io, message)
        .named(FROM_SERVER)
        .remedy("Check the server, the network and the URL. Sessions are saved here meanwhile.")
}

pub fn is_from_server(error: &Error) -> bool {
    error.name() == FROM_SERVER
}

impl Connection {
    pub fn open(address: &Address, cancel: &Cancel) -> Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let (tls, shown) = (address.trust.connector()?, address.shown());
        let connecting = address.config.connect(tls);
        let (client, mut connection) =
            match wait(&runtime, cancel, &shown, CONNECT_TIMEOUT, connecting) {
                Ok(connected) => connected,
                Err(error) => {
                    // A lookup of the host's name may still hang.
                    runtime.shutdown_background();
                    return Err(error);
                }
            };
        let news = Arc::new(Notify::new());
        let tell = Arc::clone(&news);
        runtime.spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await
            {
                if matches!(message, AsyncMessage::Notification(_)) {
                    tell.notify_one();
                }
            }
            tell.notify_one();
        });
        Ok(Self { client, runtime: Some(runtime), news, cancel: cancel.clone(), shown })
    }

    fn runtime(&self) -> Result<&Runtime> {
        self.runtime.as_ref().ok_or_else(Error::cancelled)
    }

    /// `bytes` is about how much is sent or fetched.
    pub fn query(&self, sql: &str, parameters: &[&dyn Parameter], bytes: u64) -> Result<Vec<Row>> {
        let typed: Vec<_> = parameters.iter().map(|parameter| parameter.typed()).collect();
        let limit = CALL_TIMEOUT + Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND);
        wait(
            self.runtime()?,
            &self.cancel,
            &self.shown,
            limit,
            self.client.query_typed(sql, &typed),
        )
    }

    /// Runs several statements as one transaction.
    pub fn script(&self, sql: &str) -> Result<()> {
        wait(
            self.runtime()?,
            &self.cancel,
            &self.shown,
            CALL_TIMEOUT,
            self.client.batch_execute(sql),
        )
    }

    /// Sleeps until the server has news, `wake` is told, or `limit` has passed. Returns whether it was the server.
    pub fn sleep(&self, limit: Duration, wake: &Notify) -> Result<bool> {
        self.runtime()?.block_on(async {
            tokio::select! {
                () = self.news.notified() => Ok(true),
                () = wake.notified() => Ok(false),
                () = tokio::time::sleep(limit) => Ok(false),
                () = self.cancel.cancelled() => Err(Error::cancelled()),
            }
        })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn wait<T>(
    runtime: &Runtime,
    cancel: &Cancel,
    server: &str,
    limit: Duration,
    call: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T> {
    match runtime.block_on(async { cancel.run_until_cancelled(timeout(limit, call)).await }) {
        None => Err(Error::cancelled()),
        Some(Err(_)) => Err(server_error(format!("{server} does not answer in time"))),
        Some(Ok(outcome)) => outcome.map_err(|error| explain(server, &error)),
    }
}

fn explain(server: &str, error: &tokio_postgres::Error) -> Error {
    let cause = match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    };
    let remedy = match error.code() {
        Some(&SqlState::INVALID_PASSWORD | &SqlState::INVALID_AUTHORIZATION_SPECIFICATION) => {
            "Check the user and the password, which can be given in $PGPASSWORD. \
             If they have changed, run `hermesctl sync join URL` again."
        }
        Some(&SqlState::INVALID_CATALOG_NAME) => {
            "Create the database, or correct its name in the URL."
        }
        Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
            "Let the user create a schema in the database, or own the schema `hermesd`."
        }
        Some(&SqlState::UNDEFINED_TABLE | &SqlState::INVALID_SCHEMA_NAME) => {
            return not_set_up(server);
        }
        Some(&SqlState::DISK_FULL) => {
            "Free some space on the server. Sync then catches up by itself."
        }
        None if cause.contains("certificate") => {
            "Add ?sslrootcert=/path/to/server.crt to the URL, and use the host name that is in the certificate."
        }
        None if cause.contains("does not support TLS") => {
            "Turn TLS on in the server. Inside a tunnel or a VPN, you can add ?sslmode=disable to the URL instead."
        }
        None if cause.contains("password missing") => "Give the password in $PGPASSWORD.",
        _ => return server_error(format!("{server}: {cause}")),
    };
    server_error(format!("{server}: {cause}")).remedy(remedy)
}

pub fn not_set_up(server: &str) -> Error {
    server_error(format!("{server} has no history of this profile")).remedy(
        "Check the URL, or run `hermesctl sync init URL` on one machine. If that one has synced before, the key stays the same.",
    )
}
