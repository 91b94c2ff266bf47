//! `hermesctl erase` for the profiles that sync: here, on the server, and then on every other machine.

use std::time::{Duration, Instant};

use base::{Reason, Result, Task};
use care::erase::{self, Kind, Place, Report, Request};

use crate::connection::column;
use crate::server::Server;
use crate::{Sync, erasures};

/// How long a machine gets to begin, and then to finish.
const TO_BEGIN: Duration = Duration::from_secs(8);
const TO_FINISH: Duration = Duration::from_secs(1800);

const SERVER: &str = "the sync server";

impl Sync {
    /// [`erase::run`], and its part in the sync. `text` is what the request's secret was made of.
    pub fn erase(&self, request: &Request, text: &str, task: &Task) -> Result<Report> {
        let mut workers: Vec<_> = match &request.profile {
            Some(profile) => self.find(profile)?.1.into_iter().collect(),
            None => self.workers.lock().values().cloned().collect(),
        };
        workers.sort_by(|a, b| a.profile.cmp(&b.profile));
        // No fetch brings the secret back in between.
        let paused = workers.iter().filter(|_| !request.dry_run).map(|worker| worker.turn(task));
        let turns = paused.collect::<Result<Vec<_>>>()?;
        let recovery = &self.parts.recovery;
        let mut report =
            erase::run(recovery, &self.parts.history, request, &recovery.backups.task(task))?;
        let mut ordered = Vec::new();
        for profile in workers.iter().map(|worker| &worker.profile) {
            if request.dry_run {
                report.found.push(place(
                    profile,
                    SERVER,
                    "it and the other machines will be searched too",
                ));
                continue;
            }
            let outcome = self.order(profile, request, text.trim(), task, &mut report);
            ordered.extend(
                unless_failed(outcome, profile, &mut report)?.map(|order| (profile, order)),
            );
        }
        drop(turns);
        workers.iter().for_each(|worker| worker.wake());
        for (profile, (server, seq)) in ordered {
            let left = unless_failed(wait_for_machines(&server, seq, task), profile, &mut report)?;
            report
                .left
                .extend(left.into_iter().flatten().map(|(name, why)| place(profile, &name, why)));
        }
        Ok(report)
    }

    fn order(
        &self,
        profile: &str,
        request: &Request,
        text: &str,
        task: &Task,
        report: &mut Report,
    ) -> Result<(Server, i64)> {
        let server = self.parts.connect(profile, task.cancel())?;
        server.standing()?;
        let seq = erasures::post(&server, text)?;
        let searched = erasures::mask_server(&server, seq, &request.secret, task)?;
        erasures::report(&server, seq, report.left.iter().all(|place| place.profile != profile))?;
        if searched.masked > 0 {
            report.found.push(place(profile, SERVER, &format!("sessions: {}", searched.masked)));
        }
        if searched.unreadable > 0 {
            let why = format!(
                "{} of its sessions cannot be read or masked. Run `hermesctl sync resend`, and erase again.",
                searched.unreadable
            );
            report.left.push(place(profile, SERVER, &why));
        }
        Ok((server, seq))
    }
}

fn place(profile: &str, name: &str, detail: &str) -> Place {
    Place {
        profile: profile.to_owned(),
        kind: Kind::Sync,
        name: name.to_owned(),
        detail: detail.to_owned(),
    }
}

fn unless_failed<T>(outcome: Result<T>, profile: &str, report: &mut Report) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.reason != Reason::Cancelled => {
            report.left.push(place(
                profile,
                SERVER,
                &format!("{error}. Erase again once `hermesctl sync now` works."),
            ));
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

/// Returns the other machines on which the secret may be left, each with the reason.
fn wait_for_machines(
    server: &Server,
    seq: i64,
    task: &Task,
) -> Result<Vec<(String, &'static str)>> {
    let sql = "SELECT name, erased_seq >= $3, erasing_seq > erased_seq FROM hermesd.machines
         WHERE profile = $1 AND machine <> $2 AND NOT is_forgotten AND (erased_seq < $3 OR failed_erasure_seq = $3)";
    let began = Instant::now();
    loop {
        let (mut left, mut is_worth_waiting) = (Vec::new(), false);
        for row in server.query(sql, &[&seq])? {
            let (has_reported, is_working): (bool, bool) = (column(&row, 1)?, column(&row, 2)?);
            is_worth_waiting |=
                !has_reported && began.elapsed() < if is_working { TO_FINISH } else { TO_BEGIN };
            let why = match has_reported {
                true => "something is left there. Run `hermesctl erase` on that machine.",
                false => {
                    "it will erase the secret when it next connects. If it is gone for good, run `hermesctl sync forget`."
                }
            };
            left.push((format!("machine {}", column::<String>(&row, 0)?), why));
        }
        if !is_worth_waiting {
            return Ok(left);
        }
        task.step("Waiting for the other machines", 0, 0)?;
        std::thread::sleep(Duration::from_millis(200));
    }
}
