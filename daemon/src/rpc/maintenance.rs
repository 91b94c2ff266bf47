//! The `Maintenance` service.

use std::sync::Arc;

use base::{Error, Reason, Result, files};
use care::upkeep::usage::{self, Share, Text};
use care::upkeep::{self, Operation, Outcome, Upkeep, journal, room, shrink};
use cron::Cron;
use hermesd_proto::v1 as pb;
use sql::Sql;
use store::{Store, checks};
use tonic::{Request, Response, Status};

use super::{ReplyStream, Rpc, who};
use crate::doctor::checkpoint::{self, Verdict};
use crate::metrics;

/// Upkeep never creates a database.
pub struct Parts {
    pub upkeep: Arc<Upkeep>,
    pub sql: Arc<Sql>,
    pub cron: Arc<Cron>,
}

fn find(parts: &Parts, profile: &str, database: &str) -> Result<Arc<Store>> {
    let (profile, id) = parts.upkeep.profiles.named(profile, database)?;
    profile.store_if_present(&id)?.ok_or_else(|| {
        Error::new(Reason::NotFound, format!("profile {} has no {} yet", profile.name, id.path()))
    })
}

fn path(store: &Store) -> String {
    store.path.display().to_string()
}

/// Streams a task as the given response type, whose `Event` lives in the given module.
macro_rules! stream_task {
    ($rpc:expr, $request:ident, $database:expr, $operation:expr, $response:ident, $module:ident) => {{
        use pb::$module::Event;
        let reply = |event| pb::$response { event: Some(event) };
        let progress = move |progress| reply(Event::Progress(progress));
        $rpc.task(progress, move |parts, task, replies| {
            let store = find(parts, &$request.profile, $database)?;
            let outcome = upkeep::perform(&parts.upkeep, &store, $operation, task)?;
            replies.send(reply(Event::Result(result(&store, outcome))))
        })
    }};
}

fn result(store: &Store, outcome: Outcome) -> pb::MaintenanceResult {
    let Outcome {
        bytes_before,
        bytes_after,
        free_bytes,
        vacuumed,
        rebuilt,
        segments_before,
        segments_after,
        seconds,
        notes,
    } = outcome;
    let path = path(store);
    pb::MaintenanceResult {
        path,
        bytes_before,
        bytes_after,
        free_bytes,
        vacuumed,
        rebuilt,
        segments_before,
        segments_after,
        seconds,
        notes,
    }
}

#[tonic::async_trait]
impl pb::maintenance_server::Maintenance for Rpc<Parts> {
    async fn get_database_usage(
        &self,
        request: Request<pb::GetDatabaseUsageRequest>,
    ) -> Result<Response<pb::GetDatabaseUsageResponse>, Status> {
        let request = request.into_inner();
        self.blocking(move |parts, cancel| {
            let store = find(parts, &request.profile, &request.database)?;
            let usage = checks::long_read(&store, "measuring usage", cancel, |conn| {
                Ok(usage::measure(conn))
            })??;
            let share = |Share { name, category, bytes }| pb::UsageShare {
                name,
                bytes,
                category: category.to_owned(),
            };
            let source = |Text { source, sessions, messages, bytes, .. }| pb::SourceUsage {
                source,
                sessions,
                messages,
                text_bytes: bytes,
            };
            let session = |Text { session, source, messages, bytes, .. }| pb::SessionUsage {
                id: session,
                source,
                messages,
                text_bytes: bytes,
            };
            Ok(pb::GetDatabaseUsageResponse {
                path: path(&store),
                database_bytes: usage.pages.total_bytes,
                wal_bytes: store.info().wal_bytes,
                free_bytes: usage.pages.free_bytes,
                disk_free_bytes: files::free_space(&room::folder(&store))?,
                categories: usage.categories.into_iter().map(share).collect(),
                objects: usage.objects.into_iter().map(share).collect(),
                sources: usage.sources.into_iter().map(source).collect(),
                largest_sessions: usage.largest_sessions.into_iter().map(session).collect(),
            })
        })
        .await
    }

    async fn checkpoint_database(
        &self,
        request: Request<pb::CheckpointDatabaseRequest>,
    ) -> Result<Response<pb::CheckpointDatabaseResponse>, Status> {
        let request = request.into_inner();
        self.blocking(move |parts, _| {
            let store = find(parts, &request.profile, &request.database)?;
            let checkpoint::Report { wal_bytes_before, wal_bytes_after, verdict } =
                checkpoint::run(&parts.sql, &store)?;
            let (outcome, reason) = match verdict {
                Verdict::Done => ("done", String::new()),
                Verdict::Blocked(reason) => ("blocked", reason),
                Verdict::Skipped(reason) => ("skipped", reason),
            };
            Ok(pb::CheckpointDatabaseResponse {
                path: path(&store),
                wal_bytes_before,
                wal_bytes_after,
                outcome: outcome.to_owned(),
                reason,
            })
        })
        .await
    }

    type VacuumDatabaseStream = ReplyStream<pb::VacuumDatabaseResponse>;

    async fn vacuum_database(
        &self,
        request: Request<pb::VacuumDatabaseRequest>,
    ) -> Result<Response<Self::VacuumDatabaseStream>, Status> {
        let request = request.into_inner();
        stream_task!(
            self,
            request,
            &request.database,
            Operation::Vacuum,
            VacuumDatabaseResponse,
            vacuum_database_response
        )
    }

    async fn set_journal_mode(
        &self,
        request: Request<pb::SetJournalModeRequest>,
    ) -> Result<Response<pb::SetJournalModeResponse>, Status> {
        let (who, request) = (who(&request, "changing the journal mode"), request.into_inner());
        self.blocking(move |parts, cancel| {
            let store = find(parts, &request.profile, &request.database)?;
            let journal::Change { previous, mode, notes } =
                journal::set(&parts.upkeep, &store, &who, &request.mode, cancel)?;
            Ok(pb::SetJournalModeResponse {
                path: path(&store),
                previous_mode: previous.name().to_owned(),
                mode: mode.name().to_owned(),
                notes,
            })
        })
        .await
    }

    type OptimizeIndexStream = ReplyStream<pb::OptimizeIndexResponse>;

    async fn optimize_index(
        &self,
        request: Request<pb::OptimizeIndexRequest>,
    ) -> Result<Response<Self::OptimizeIndexStream>, Status> {
        let request = request.into_inner();
        let vacuum = request.vacuum;
        let operation = if request.rebuild {
            Operation::Rebuild { vacuum }
        } else {
            Operation::Merge { vacuum }
        };
        stream_task!(
            self,
            request,
            "state",
            operation,
            OptimizeIndexResponse,
            optimize_index_response
        )
    }

    type OptimizeStorageStream = ReplyStream<pb::OptimizeStorageResponse>;

    async fn optimize_storage(
        &self,
        request: Request<pb::OptimizeStorageRequest>,
    ) -> Result<Response<Self::OptimizeStorageStream>, Status> {
        let request = request.into_inner();
        let operation = Operation::Compact { vacuum: !request.no_vacuum };
        stream_task!(
            self,
            request,
            "state",
            operation,
            OptimizeStorageResponse,
            optimize_storage_response
        )
    }

    type ShrinkDatabaseStream = ReplyStream<pb::ShrinkDatabaseResponse>;

    async fn shrink_database(
        &self,
        request: Request<pb::ShrinkDatabaseRequest>,
    ) -> Result<Response<Self::ShrinkDatabaseStream>, Status> {
        let pb::ShrinkDatabaseRequest { profile, dry_run, keep_search } = request.into_inner();
        use pb::shrink_database_response::Event;
        let reply = |event| pb::ShrinkDatabaseResponse { event: Some(event) };
        self.task(
            move |progress| reply(Event::Progress(progress)),
            move |parts, task, replies| {
                let store = find(parts, &profile, "state")?;
                let shrink::Shrunk { steps, bytes_before, bytes_after } =
                    shrink::run(&parts.upkeep, &store, keep_search, dry_run, task)?;
                let step = |shrink::Step { name, description, bytes, cost }| pb::ShrinkStep {
                    name: name.to_owned(),
                    description: description.to_owned(),
                    bytes,
                    cost: cost.to_owned(),
                };
                let steps = steps.into_iter().map(step).collect();
                replies.send(reply(Event::Result(pb::ShrunkDatabase {
                    dry_run,
                    steps,
                    bytes_before,
                    bytes_after,
                })))
            },
        )
    }

    async fn catch_up_index(
        &self,
        request: Request<pb::CatchUpIndexRequest>,
    ) -> Result<Response<pb::CatchUpIndexResponse>, Status> {
        let profile = request.into_inner().profile;
        self.blocking(move |parts, cancel| {
            find(parts, &profile, "state")?.index_now(cancel).map(|()| pb::CatchUpIndexResponse {})
        })
        .await
    }

    async fn get_metrics(
        &self,
        _: Request<pb::GetMetricsRequest>,
    ) -> Result<Response<pb::GetMetricsResponse>, Status> {
        self.blocking(|parts, _| {
            Ok(pb::GetMetricsResponse { text: metrics::render(&parts.sql, &parts.cron)? })
        })
        .await
    }
}
