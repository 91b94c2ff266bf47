//! Starting a shared history, joining it and leaving it.

use base::{Cancel, Error, Reason, Result};

use crate::connection::{column, not_set_up};
use crate::key::{self, Key};
use crate::link::{self, Link};
use crate::server::Server;
use crate::worker::Worker;
use crate::{Sync, erasures, ledger};

const MAX_NAME_BYTES: usize = 40;

/// Where to sync. It has no `Debug`, so that it cannot reach a log.
pub struct Invitation {
    pub profile: String,
    pub url: String,
    pub password: String,
    /// What the others call this machine. Empty for its host name.
    pub name: String,
}

fn machine_name(given: &str) -> Result<String> {
    if given.len() > MAX_NAME_BYTES || given.contains(char::is_control) {
        return Err(Error::invalid(format!(
            "a machine's name is one line of up to {MAX_NAME_BYTES} bytes"
        )));
    }
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let own = std::env::var("HERMESD_MACHINE").unwrap_or_default();
    let name = [given.trim(), &own, host.split('.').next().unwrap_or_default()]
        .into_iter()
        .find(|it| !it.is_empty());
    let name = name.unwrap_or("machine");
    Ok(name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned())
}

impl Sync {
    /// Makes the server's tables and starts to sync. Returns the key, which stays if the profile had one.
    pub fn init(&self, invitation: Invitation, cancel: &Cancel) -> Result<String> {
        self.link(invitation, None, cancel, |server| match server.create()? {
            true => Ok(()),
            false => {
                let (shown, profile) = (&server.connection.shown, &server.link.profile);
                Err(Error::new(
                    Reason::AlreadyExists,
                    format!("{shown} already has a history of the profile {profile}"),
                )
                .remedy("Run `hermesctl sync join URL` with its key, or use another database."))
            }
        })
    }

    pub fn join(&self, invitation: Invitation, key: &str, cancel: &Cancel) -> Result<()> {
        let check = |server: &Server| {
            let (shown, profile) = (&server.connection.shown, &server.link.profile);
            match server.profile_of_key()? {
                Some(name) if name == *profile => Ok(()),
                Some(name) => Err(Error::invalid(format!(
                    "that is the key of the profile {name}, not of {profile}"
                ))
                .remedy("Join from a profile of that name, with -p.")),
                None if server
                    .query("SELECT FROM hermesd.profiles WHERE profile = $1", &[])?
                    .is_empty() =>
                {
                    Err(not_set_up(shown))
                }
                None => Err(Error::invalid(format!("the key is wrong for the history on {shown}"))
                    .named("WRONG_KEY")
                    .remedy("`hermesctl sync key` prints it on a machine that syncs.")),
            }
        };
        self.link(invitation, Some(Key::parse(key)?), cancel, check).map(drop)
    }

    /// Nothing changes here unless `prepare` succeeds.
    fn link(
        &self,
        Invitation { profile, url, password, name }: Invitation,
        key: Option<Key>,
        cancel: &Cancel,
        prepare: impl FnOnce(&Server) -> Result<()>,
    ) -> Result<String> {
        let _alone = self.membership.lock();
        let (profile, _) = self.find(&profile)?;
        let (recorder, folder) = (self.parts.recorder(&profile, cancel)?.0, self.folder(&profile));
        recorder.with_log(|_| Ok(()))?;
        let old =
            Link::read(&folder).ok().filter(|old| key.as_ref().is_none_or(|key| *key == old.key));
        let same_machine = old.as_ref().filter(|old| old.check_is_original(&folder).is_ok());
        let link = Link {
            url,
            password,
            key: key.or(old.as_ref().map(|old| old.key.clone())).map_or_else(Key::new, Ok)?,
            profile: old.as_ref().map_or(&profile, |old| &old.profile).clone(),
            machine: same_machine
                .map_or(hex::encode(key::random::<6>()?), |old| old.machine.clone()),
            name: match same_machine.filter(|_| name.is_empty()) {
                Some(old) => old.name.clone(),
                None => machine_name(&name)?,
            },
            born: link::born(&folder),
        };
        let server = Server::connect(link, cancel)?;
        prepare(&server)?;
        server.register(&server.link.name)?;
        server.standing()?;

        self.stop_worker(&profile);
        // It may be another server, to which the history is moving.
        let saved =
            recorder.with_log(if old.is_some() { ledger::doubt_server } else { ledger::clear });
        let saved = saved.and_then(|()| server.link.write(&folder));
        self.follow_profiles();
        saved.map(|()| server.link.key.text())
    }

    fn stop_worker(&self, profile: &str) {
        let worker = self.workers.lock().remove(profile);
        worker.as_deref().map(Worker::stop);
    }

    /// Stops syncing, and forgets the key. Returns why the server could not be told, if so.
    pub fn leave(&self, profile: &str, cancel: &Cancel) -> Result<Option<Error>> {
        let _alone = self.membership.lock();
        let profile = &self.worker(profile)?.profile;
        let server = self.parts.connect(profile, cancel);
        Link::remove(&self.folder(profile))?;
        self.stop_worker(profile);
        if let Ok(recorder) = self.parts.history.of(profile) {
            recorder.with_log(ledger::clear)?;
        }
        Ok(server.and_then(|server| forget(&server, &server.link.machine)).err())
    }

    /// Removes another machine, named by its name or id. Returns its name.
    pub fn forget(&self, profile: &str, machine: &str, cancel: &Cancel) -> Result<String> {
        let server = self.parts.connect(&self.worker(profile)?.profile, cancel)?;
        server.standing()?;
        let sql = "SELECT machine, name FROM hermesd.machines
             WHERE profile = $1 AND NOT is_forgotten AND lower($3) IN (machine, lower(name))";
        let found = server.query(sql, &[&machine.trim().replace('\0', "")])?;
        let list = "`hermesctl sync status` lists the machines, with their ids.";
        let row = match &found[..] {
            [row] => row,
            [] => {
                return Err(
                    Error::new(Reason::NotFound, "no machine has that name or id").remedy(list)
                );
            }
            _ => {
                return Err(
                    Error::new(Reason::Ambiguous, "several machines have that name").remedy(list)
                );
            }
        };
        let id: String = column(row, 0)?;
        if id == server.link.machine {
            return Err(
                Error::invalid("that is this machine").remedy("Run `hermesctl sync leave`.")
            );
        }
        forget(&server, &id)?;
        column(row, 1)
    }
}

/// No erasure waits for the machine any more, and its jobs are free.
fn forget(server: &Server, machine: &str) -> Result<()> {
    let sql = "WITH freed AS (DELETE FROM hermesd.jobs WHERE profile = $1 AND owner = $3)
         UPDATE hermesd.machines SET is_forgotten = true WHERE profile = $1 AND machine = $3";
    server.query(sql, &[&machine.to_owned()])?;
    erasures::remove_finished(server)
}
