//! The `Cron` service.

mod convert;

use std::sync::Arc;
use std::time::Duration;

use base::{Error, Reason, Result};
use cron::jobs::Receipt;
use cron::jobs::failures::Failure;
use cron::scheduler::Adoption;
use cron::{Cron, Scheduler, time};
use hermesd_proto::v1 as pb;
use jiff::tz::TimeZone;
use tonic::{Request, Response, Status};

use super::common::Convert;
use super::error::to_status;
use super::{ReplyStream, Rpc, peer_pid};
use crate::app::App;

type Reply<T> = Result<Response<T>, Status>;

/// Job records are streamed in pieces of about this size.
const RECORDS_BYTES: usize = 512 << 10;

/// Runs the body on a thread, with the scheduler of the request's profile.
macro_rules! with_scheduler {
    ($rpc:expr, $request:ident, |$cron:ident| $body:expr) => {{
        let $request = $request.into_inner();
        $rpc.blocking(move |all, _| {
            let $cron: Arc<Scheduler> = all.scheduler(&$request.profile)?;
            $body
        })
        .await
    }};
}

/// The daemon follows a run by its process.
fn visible_pid<T>(request: &Request<T>) -> Result<u32> {
    peer_pid(request).ok_or_else(|| {
        Error::new(Reason::Unsupported, "a process in another pid namespace cannot take runs")
    })
}

pub struct Parts {
    cron: Arc<Cron>,
    sync: Arc<sync::Sync>,
}

impl Parts {
    pub fn of(app: &App) -> Self {
        Self { cron: Arc::clone(&app.cron), sync: Arc::clone(&app.sync) }
    }
}

impl std::ops::Deref for Parts {
    type Target = Arc<Cron>;

    fn deref(&self) -> &Arc<Cron> {
        &self.cron
    }
}

#[tonic::async_trait]
impl pb::cron_server::Cron for Rpc<Parts> {
    async fn list_jobs(
        &self,
        request: Request<pb::ListJobsRequest>,
    ) -> Reply<pb::ListJobsResponse> {
        with_scheduler!(self, request, |cron| {
            let (from, limit) =
                (convert::cursor(&request.cursor)?, convert::limit(request.limit, 500, 1000));
            let (jobs, next) = cron.list(request.include_disabled, from, limit as usize);
            let status = cron.status();
            Ok(pb::ListJobsResponse {
                jobs: convert::page(jobs, &status),
                next_cursor: next
                    .map(|next| serde_json::json!(next).to_string())
                    .unwrap_or_default(),
                health: Some(convert::health(&status)),
            })
        })
    }

    async fn get_job(&self, request: Request<pb::GetJobRequest>) -> Reply<pb::GetJobResponse> {
        with_scheduler!(self, request, |cron| Ok(convert::outlook(&cron, cron.get(&request.job)?)))
    }

    async fn create_job(
        &self,
        request: Request<pb::CreateJobRequest>,
    ) -> Reply<pb::CreateJobResponse> {
        with_scheduler!(self, request, |cron| {
            let edited = cron.create(
                &Receipt::new(&request.request_id, &request)?,
                &convert::fields(request.fields),
                request.paused,
            )?;
            let pb::GetJobResponse { job, next_runs, health } =
                convert::outlook(&cron, edited.listed);
            Ok(pb::CreateJobResponse { job, next_runs, health, notes: edited.notes })
        })
    }

    async fn update_job(
        &self,
        request: Request<pb::UpdateJobRequest>,
    ) -> Reply<pb::UpdateJobResponse> {
        with_scheduler!(self, request, |cron| {
            let edited = cron.update(
                &Receipt::new(&request.request_id, &request)?,
                &request.job,
                &convert::fields(request.fields),
            )?;
            let pb::GetJobResponse { job, next_runs, health } =
                convert::outlook(&cron, edited.listed);
            Ok(pb::UpdateJobResponse { job, next_runs, health, notes: edited.notes })
        })
    }

    async fn pause_job(
        &self,
        request: Request<pb::PauseJobRequest>,
    ) -> Reply<pb::PauseJobResponse> {
        with_scheduler!(self, request, |cron| {
            Ok(pb::PauseJobResponse {
                job: Some(convert::listed(
                    cron.pause(
                        &Receipt::new(&request.request_id, &request)?,
                        &request.job,
                        &request.reason,
                    )?,
                    None,
                )),
            })
        })
    }

    async fn resume_job(
        &self,
        request: Request<pb::ResumeJobRequest>,
    ) -> Reply<pb::ResumeJobResponse> {
        with_scheduler!(self, request, |cron| {
            let pb::GetJobResponse { job, next_runs, health } = convert::outlook(
                &cron,
                cron.resume(&Receipt::new(&request.request_id, &request)?, &request.job)?,
            );
            Ok(pb::ResumeJobResponse { job, next_runs, health })
        })
    }

    async fn adopt_jobs(
        &self,
        request: Request<pb::AdoptJobsRequest>,
    ) -> Reply<pb::AdoptJobsResponse> {
        let request = request.into_inner();
        self.blocking(move |parts, cancel| {
            let cron = parts.scheduler(&request.profile)?;
            let adoption = match (&request.jobs[..], request.all) {
                ([], true) => Adoption::All { with_clones: !request.without_clones },
                (jobs @ [_, ..], false) => Adoption::Named(jobs),
                _ => return Err(Error::invalid("give either `jobs` or `all`")),
            };
            parts.sync.take_jobs(
                &request.profile,
                &cron.adoptable(adoption)?,
                request.force,
                cancel,
            )?;
            let adopted = cron.adopt(adoption)?;
            Ok(pb::AdoptJobsResponse {
                count: adopted.len() as u32,
                jobs: adopted
                    .iter()
                    .take(convert::LISTED)
                    .map(|job| convert::summary(job))
                    .collect(),
                health: Some(convert::health(&cron.status())),
            })
        })
        .await
    }

    async fn run_job(&self, request: Request<pb::RunJobRequest>) -> Reply<pb::RunJobResponse> {
        with_scheduler!(self, request, |cron| {
            let run = cron.run_now(&Receipt::new(&request.request_id, &request)?, &request.job)?;
            Ok(pb::RunJobResponse { run: convert::runs([run], &cron.jobs()).pop() })
        })
    }

    async fn remove_job(
        &self,
        request: Request<pb::RemoveJobRequest>,
    ) -> Reply<pb::RemoveJobResponse> {
        with_scheduler!(self, request, |cron| {
            let job = cron.remove(&Receipt::new(&request.request_id, &request)?, &request.job)?;
            Ok(pb::RemoveJobResponse { job: Some(convert::job(&job)) })
        })
    }

    async fn list_runs(
        &self,
        request: Request<pb::ListRunsRequest>,
    ) -> Reply<pb::ListRunsResponse> {
        with_scheduler!(self, request, |cron| {
            let limit = convert::limit(request.limit, 20, 500);
            let runs = cron.history(
                &request.job,
                convert::cursor(&request.cursor)?.unwrap_or(i64::MAX),
                limit + 1,
            )?;
            let last = runs.get(limit as usize - 1).filter(|_| runs.len() > limit as usize);
            let next_cursor = last.map(|run| run.row.to_string()).unwrap_or_default();
            Ok(pb::ListRunsResponse {
                runs: convert::runs(runs.into_iter().take(limit as usize), &cron.jobs()),
                next_cursor,
            })
        })
    }

    async fn get_run(&self, request: Request<pb::GetRunRequest>) -> Reply<pb::GetRunResponse> {
        let wait = Duration::try_from_secs_f64(request.get_ref().wait_seconds.min(60.0))
            .unwrap_or_default();
        let (deadline, mut changes) =
            (tokio::time::Instant::now() + wait, self.services.feed.subscribe());
        loop {
            let again = Request::new(request.get_ref().clone());
            let reply = with_scheduler!(self, again, |cron| {
                let (run, output) = cron.run(&again.run_id)?;
                let run = convert::runs([run], &cron.jobs()).pop();
                Ok(pb::GetRunResponse {
                    run,
                    output_path: output
                        .as_ref()
                        .map(|output| output.path.display().to_string())
                        .unwrap_or_default(),
                    output_truncated: output.as_ref().is_some_and(|output| output.truncated),
                    output: output.map(|output| output.text),
                })
            })?;
            if !reply
                .get_ref()
                .run
                .as_ref()
                .is_some_and(|run| matches!(run.status.as_str(), "claimed" | "running"))
            {
                return Ok(reply);
            }
            tokio::select! {
                biased;
                () = tokio::time::sleep_until(deadline) => return Ok(reply),
                () = self.services.shutdown.cancelled() => return Ok(reply),
                _ = changes.changed() => {}
            }
        }
    }

    async fn get_cron_status(
        &self,
        request: Request<pb::GetCronStatusRequest>,
    ) -> Reply<pb::GetCronStatusResponse> {
        with_scheduler!(self, request, |cron| Ok(cron.status().convert()))
    }

    async fn run_due_jobs(
        &self,
        request: Request<pb::RunDueJobsRequest>,
    ) -> Reply<pb::RunDueJobsResponse> {
        with_scheduler!(self, request, |cron| {
            Ok(pb::RunDueJobsResponse {
                run_ids: cron.run_due()?.into_iter().map(|run| run.id).collect(),
            })
        })
    }

    async fn preview_schedule(
        &self,
        request: Request<pb::PreviewScheduleRequest>,
    ) -> Reply<pb::PreviewScheduleResponse> {
        with_scheduler!(self, request, |cron| {
            let zone = match request.time_zone.as_str() {
                "" => cron.zone(),
                name => TimeZone::get(name)
                    .map_err(|_| Error::invalid("`time_zone` is not a known time zone"))?,
            };
            let after = request.after.map_or(Some(time::now()), time::from_unix);
            let after = after.ok_or_else(|| Error::invalid("`after` is out of range"))?;
            let (record, times) = cron.preview(
                &request.schedule,
                after,
                &zone,
                convert::limit(request.count, 3, 1000) as usize,
            )?;
            let text = |name: &str| record[name].as_str().unwrap_or_default().to_owned();
            Ok(pb::PreviewScheduleResponse {
                schedule_kind: text("kind"),
                schedule_display: text("display"),
                next_runs: convert::times(times),
                time_zone: time::zone_name(&zone),
            })
        })
    }

    type ReadJobRecordsStream = ReplyStream<pb::ReadJobRecordsResponse>;

    async fn read_job_records(
        &self,
        request: Request<pb::ReadJobRecordsRequest>,
    ) -> Reply<Self::ReadJobRecordsStream> {
        let request = request.into_inner();
        self.streaming(move |cron, _, replies| {
            let document = cron.scheduler(&request.profile)?.jobs();
            let wanted = document
                .by_id()
                .filter(|(id, _)| request.job_id.is_empty() || *id == request.job_id)
                .filter(|(_, job)| !(request.without_resting && job.rests()));
            let mut texts = wanted.map(|(_, job)| job.text()).peekable();
            while texts.peek().is_some() {
                let (mut piece, mut bytes) = (Vec::new(), 0);
                while let Some(text) = texts.next_if(|_| bytes < RECORDS_BYTES) {
                    bytes += text.len();
                    piece.push(text);
                }
                replies.send(pb::ReadJobRecordsResponse {
                    records_json: format!("[{}]", piece.join(",")),
                })?;
            }
            Ok(())
        })
    }

    async fn merge_job_records(
        &self,
        request: Request<pb::MergeJobRecordsRequest>,
    ) -> Reply<pb::MergeJobRecordsResponse> {
        with_scheduler!(self, request, |cron| {
            let changes: Vec<_> =
                request.changes.iter().map(convert::change).collect::<Result<_>>()?;
            let failure = Failure::new(&request.run_error, &request.delivery_error);
            cron.merge(&changes, request.bookkeeping, failure)
                .map(|()| pb::MergeJobRecordsResponse {})
        })
    }

    type ListenForRunsStream = ReplyStream<pb::ListenForRunsResponse>;

    async fn listen_for_runs(
        &self,
        request: Request<pb::ListenForRunsRequest>,
    ) -> Reply<Self::ListenForRunsStream> {
        let pid = visible_pid(&request).map_err(to_status)?;
        let mut offers = with_scheduler!(self, request, |cron| Ok(cron.listen(pid)))?.into_inner();
        let (replies, stream) = self.channel();
        tokio::spawn(async move {
            let mut offer = Some(String::new());
            while let Some(run_id) = offer.take() {
                if replies.send_async(pb::ListenForRunsResponse { run_id }).await.is_ok() {
                    tokio::select! {
                        next = offers.recv() => offer = next,
                        () = replies.ended() => {}
                    }
                }
            }
        });
        Ok(Response::new(stream))
    }

    async fn take_run(&self, request: Request<pb::TakeRunRequest>) -> Reply<pb::TakeRunResponse> {
        let pid = visible_pid(&request).map_err(to_status)?;
        with_scheduler!(self, request, |cron| {
            let job = cron.take_run(&request.run_id, &request.process_id, pid, request.decline)?;
            Ok(pb::TakeRunResponse { job_json: job.map(|job| job.to_string()).unwrap_or_default() })
        })
    }

    async fn release_run(
        &self,
        request: Request<pb::ReleaseRunRequest>,
    ) -> Reply<pb::ReleaseRunResponse> {
        with_scheduler!(self, request, |cron| {
            cron.release_run(&request.run_id, &request.process_id, &request.error)
                .map(|()| pb::ReleaseRunResponse {})
        })
    }
}
