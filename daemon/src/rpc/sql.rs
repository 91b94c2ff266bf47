//! The `Sql` service.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use base::{Error, Reason};
use format::value::Value;
use hermesd_proto::v1 as pb;
use hermesd_proto::v1::run_sql_request::Action as Wire;
use hermesd_proto::v1::sql_value;
use sql::request::{self, Action, Database, Execute, Misuse, Open, Reply, Resume, Setting, Step};
use sql::{Sql, Stream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::common::{Convert, ConvertFrom};
use super::error::to_status;
use super::{Rpc, peer_pid};

/// A client that leaves this many responses unread loses its stream.
const UNREAD_RESPONSES: usize = 8;

/// How long a transaction gets to finish once the daemon is stopping.
const GRACE: Duration = Duration::from_secs(2);

type Responses = mpsc::Sender<Result<pb::RunSqlResponse, Status>>;

#[tonic::async_trait]
impl pb::sql_server::Sql for Rpc<Sql> {
    type RunSqlStream = ReceiverStream<Result<pb::RunSqlResponse, Status>>;

    async fn run_sql(
        &self,
        request: Request<Streaming<pb::RunSqlRequest>>,
    ) -> Result<Response<Self::RunSqlStream>, Status> {
        let (sql, pid) = (Arc::clone(&self.part), peer_pid(&request));
        let (responses, receiver) = mpsc::channel(UNREAD_RESPONSES);
        self.services.calls.spawn(async move {
            let outcome = tokio::select! {
                outcome = relay(&sql, pid, request.into_inner(), &responses) => outcome,
                () = responses.closed() => Ok(()),
                () = async { sql.services.shutdown.cancelled().await; tokio::time::sleep(GRACE).await } => Err(closed()),
            };
            if let Err(status) = outcome {
                _ = responses.try_send(Err(status));
            }
        });
        Ok(Response::new(ReceiverStream::new(receiver)))
    }

    async fn report_missing_hooks(
        &self,
        request: Request<pb::ReportMissingHooksRequest>,
    ) -> Result<Response<pb::ReportMissingHooksResponse>, Status> {
        let report = request.into_inner();
        let hooks = report.hooks.into_iter().map(|hook| (hook.module, hook.problem)).collect();
        self.part.report_missing_hooks(&report.python, hooks).map_err(to_status)?;
        Ok(Response::new(pb::ReportMissingHooksResponse {}))
    }

    async fn report_damage(
        &self,
        request: Request<pb::ReportDamageRequest>,
    ) -> Result<Response<pb::ReportDamageResponse>, Status> {
        let profile = request.into_inner().profile;
        self.blocking(move |sql, _| {
            sql.upkeep.request_check(&sql.profiles.get(&profile)?.state()?);
            Ok(pb::ReportDamageResponse {})
        })
        .await
    }
}

fn closed() -> Status {
    to_status(Error::new(Reason::Unavailable, "the daemon is stopping, or reopening the store"))
}

/// Passes requests to the stream's thread. It keeps reading while one runs, to see an interrupt.
async fn relay(
    sql: &Arc<Sql>,
    pid: Option<u32>,
    mut requests: Streaming<pb::RunSqlRequest>,
    responses: &Responses,
) -> Result<(), Status> {
    let Some(pb::RunSqlRequest { profile, action: Some(Wire::Open(first)), .. }) =
        requests.message().await?
    else {
        return Err(to_status(Error::invalid("the first request of a stream must be `open`")));
    };
    if sql.services.shutdown.is_cancelled() {
        return Err(closed());
    }
    let sender = responses.clone();
    let send = move |reply: Reply| sender.try_send(Ok(reply.convert())).is_ok();
    let mut stream = Stream::open(sql, pid, open(profile, first).map_err(to_status)?, send)
        .await
        .map_err(to_status)?;
    let (mut ended, mut stopping, mut draining) =
        (pin!(stream.ended()), pin!(sql.services.shutdown.cancelled()), false);
    loop {
        tokio::select! {
            request = requests.message() => match request? {
                Some(request) => pass_on(&mut stream, request).map_err(to_status)?,
                None => break,
            },
            () = &mut ended => {
                stream.finish().await;
                return Err(closed());
            }
            () = &mut stopping, if !draining => {
                draining = true;
                stream.drain().map_err(to_status)?;
            }
        }
    }
    stream.finish().await;
    Ok(())
}

fn pass_on(stream: &mut Stream, request: pb::RunSqlRequest) -> base::Result<()> {
    let pb::RunSqlRequest { sequence, impatient, trace, deletes_on_request, action, .. } = request;
    let action = match action {
        Some(Wire::Execute(execute)) => Action::Execute(Execute {
            sql: execute.sql,
            parameter_sets: execute.parameter_sets.into_iter().map(values).collect(),
            begin: Some(execute.begin).filter(|begin| !begin.is_empty()),
            many: execute.many,
        }),
        Some(Wire::Batch(batch)) => Action::Batch(batch.steps.into_iter().map(step).collect()),
        Some(Wire::Script(script)) => Action::Script(script),
        Some(Wire::Fetch(cursor)) => Action::Fetch(cursor),
        Some(Wire::CloseCursor(cursor)) => return stream.close_cursor(cursor),
        Some(Wire::Interrupt(sequence)) => {
            stream.interrupt(sequence);
            return Ok(());
        }
        Some(Wire::Open(_)) | None => {
            return Err(Error::invalid("the stream is open, and expects a statement"));
        }
    };
    stream.request(request::Request { sequence, impatient, trace, deletes_on_request, action })
}

fn open(profile: String, open: pb::SqlOpen) -> base::Result<Open> {
    let name = match pb::SqlDatabase::try_from(open.database)
        .map_err(|_| Error::invalid("unknown database"))?
    {
        pb::SqlDatabase::Named => open.name.as_str(),
        pb::SqlDatabase::Unspecified | pb::SqlDatabase::State => "state",
        pb::SqlDatabase::CronLedger => "cron",
        pb::SqlDatabase::SharedState => "shared",
    };
    Ok(Open {
        database: match open.path {
            path if path.is_empty() => Database::Named { profile, name: name.to_owned() },
            path => Database::At { path: OsString::from_vec(path).into(), is_board: open.is_board },
        },
        read_only: open.read_only,
        busy_timeout_ms: open.busy_timeout_ms,
        receipt_id: Some(open.receipt_id).filter(|id| !id.is_empty()),
        resume: open.resume.map(|resume| Resume {
            in_transaction: resume.in_transaction,
            unanswered: Some(resume.unanswered).filter(|sequence| *sequence != 0),
            settings: resume
                .settings
                .into_iter()
                .map(|pb::SqlSetting { name, sql }| Setting { name, sql })
                .collect(),
            last_insert_rowid: resume.last_insert_rowid,
            total_changes: resume.total_changes,
        }),
    })
}

fn step(pb::SqlStep { sql, parameters, expected }: pb::SqlStep) -> Step {
    let parameter_sets = vec![values(parameters.unwrap_or_default())];
    let expected = expected.map(|expected| expected.rows.into_iter().map(values).collect());
    Step { execute: Execute { sql, parameter_sets, begin: None, many: false }, expected }
}

fn values(row: pb::SqlRow) -> Vec<Value> {
    let value = |wire: pb::SqlValue| match wire.value {
        None => Value::Null,
        Some(sql_value::Value::Integer(number)) => Value::Integer(number),
        Some(sql_value::Value::Real(number)) => Value::Real(number),
        Some(sql_value::Value::Text(bytes)) => Value::Text(bytes),
        Some(sql_value::Value::Blob(bytes)) => Value::Blob(bytes),
    };
    row.values.into_iter().map(value).collect()
}

fn row(values: Vec<Value>) -> pb::SqlRow {
    let wire = |value| match value {
        Value::Null => None,
        Value::Integer(number) => Some(sql_value::Value::Integer(number)),
        Value::Real(number) => Some(sql_value::Value::Real(number)),
        Value::Text(bytes) => Some(sql_value::Value::Text(bytes)),
        Value::Blob(bytes) => Some(sql_value::Value::Blob(bytes)),
    };
    pb::SqlRow {
        values: values.into_iter().map(|value| pb::SqlValue { value: wire(value) }).collect(),
    }
}

impl ConvertFrom<Reply> for pb::RunSqlResponse {
    fn convert_from(reply: Reply) -> Self {
        let misuse = |misuse| match misuse {
            None => pb::SqlMisuse::Unspecified,
            Some(Misuse::SeveralStatements) => pb::SqlMisuse::SeveralStatements,
            Some(Misuse::ParameterCount) => pb::SqlMisuse::ParameterCount,
            Some(Misuse::NotAWrite) => pb::SqlMisuse::NotAWrite,
        };
        let column =
            |request::Column { name, declared_type }| pb::SqlColumn { name, declared_type };
        Self {
            error: reply.failure.map(|failure| pb::SqlError {
                code: failure.code,
                message: failure.message,
                misuse: misuse(failure.misuse).into(),
            }),
            columns: reply.columns.into_iter().map(column).collect(),
            rows: reply.rows.into_iter().map(row).collect(),
            cursor: reply.cursor.unwrap_or(0),
            changes: reply.changes,
            last_insert_rowid: reply.last_insert_rowid,
            total_changes: reply.total_changes,
            in_transaction: reply.in_transaction,
            holds_write_slot: reply.holds_write_slot,
            parameter_names: reply.parameter_names,
            settings: reply
                .settings
                .into_iter()
                .map(|Setting { name, sql }| pb::SqlSetting { name, sql })
                .collect(),
            trace: reply.trace,
            declined: reply.declined,
            rows_afterwards: (reply.rows_afterwards.into_iter())
                .map(|rows| pb::SqlRows { rows: rows.into_iter().map(row).collect() })
                .collect(),
            takes_batches: true,
        }
    }
}
