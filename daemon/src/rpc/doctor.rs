//! The `Doctor` service.

use base::Task;
use hermesd_proto::v1 as pb;
use hermesd_proto::v1::run_doctor_response::Event;
use tonic::{Request, Response, Status};

use super::common::{Convert, ConvertFrom};
use super::{ReplyStream, Rpc};
use crate::doctor::holders::Holder;
use crate::doctor::{self, Diagnosis, Doctor, Fix};

#[tonic::async_trait]
impl pb::doctor_server::Doctor for Rpc<Doctor> {
    async fn get_diagnosis(
        &self,
        request: Request<pb::GetDiagnosisRequest>,
    ) -> Result<Response<pb::GetDiagnosisResponse>, Status> {
        let request = request.into_inner();
        self.blocking(move |doctor, cancel| {
            let profile = doctor.profiles.get(&request.profile)?;
            let diagnosis = doctor::examine(doctor, &profile, false, &Task::quiet(cancel))?;
            Ok(pb::GetDiagnosisResponse { diagnosis: Some(diagnosis.convert()) })
        })
        .await
    }

    type RunDoctorStream = ReplyStream<pb::RunDoctorResponse>;

    async fn run_doctor(
        &self,
        request: Request<pb::RunDoctorRequest>,
    ) -> Result<Response<Self::RunDoctorStream>, Status> {
        let request = request.into_inner();
        let reply = |event| pb::RunDoctorResponse { event: Some(event) };
        let progress = move |progress| reply(Event::Progress(progress));
        self.task(progress, move |doctor, task, replies| {
            let profile = doctor.profiles.get(&request.profile)?;
            if !request.python.is_empty() {
                *doctor.python_on_path.lock() = Some(request.python.as_str().into());
            }
            let run = if request.fix { doctor::fix } else { doctor::examine };
            let diagnosis = run(doctor, &profile, request.deep, task)?;
            replies.send(reply(Event::Diagnosis(diagnosis.convert())))
        })
    }
}

impl ConvertFrom<Diagnosis> for pb::Diagnosis {
    fn convert_from(diagnosis: Diagnosis) -> Self {
        let healthy = diagnosis.is_healthy();
        let Diagnosis {
            profile,
            deep,
            findings,
            checks,
            stores,
            kept,
            holders,
            fixes,
            disk_free_bytes,
        } = diagnosis;
        let check =
            |(topic, summary): (&str, _)| pb::DoctorCheck { topic: topic.to_owned(), summary };
        let fix = |Fix { finding, done, message }| pb::DoctorFix {
            finding: finding.to_owned(),
            done,
            message,
        };
        Self {
            profile,
            healthy,
            deep,
            findings: findings.into_iter().map(Convert::convert).collect(),
            checks: checks.into_iter().map(check).collect(),
            databases: (stores.iter().map(|store| store.as_ref().convert()))
                .chain(kept.into_iter().map(Convert::convert))
                .collect(),
            holders: holders.into_iter().map(Convert::convert).collect(),
            fixes: fixes.into_iter().map(fix).collect(),
            disk_free_bytes,
        }
    }
}

impl ConvertFrom<Holder> for pb::DatabaseHolder {
    fn convert_from(
        Holder { database, role, pid, command, locks, activity, transaction_since }: Holder,
    ) -> Self {
        let transaction_seconds = transaction_since.map(|since| since.elapsed().as_secs_f64());
        Self {
            database,
            kind: role.name().to_owned(),
            pid,
            command,
            locks,
            activity,
            transaction_seconds,
        }
    }
}
