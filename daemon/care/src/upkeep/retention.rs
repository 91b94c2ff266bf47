//! Deletes old conversations by the rules in the daemon's settings and in Hermes's. There are none
//! unless someone wrote them, but newer Hermes applies its own by default.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use base::{Error, Result, Task, clock, hermes_config};
use format::meta;
use serde::Deserialize;
use serde_json::Value;
use sessions::filter::Filter;
use sessions::prune::{self, Prune};
use store::{Store, Who};

use super::deletion::{Deletion, Expired, Rule};
use super::usage::Pages;
use super::{Operation, Upkeep};
use crate::backup::safety::Safety;

const HOUR: f64 = 3600.0;
const DAY: f64 = 24.0 * HOUR;

/// Hermes's keys in `state_meta`. While they are fresh it does not start its own unsliced jobs.
pub const LAST_PRUNE: &str = "last_auto_prune";
const LAST_VACUUM: &str = "last_vacuum";

/// Every release of Hermes has had this default for `retention_days`.
pub const DEFAULT_DAYS: f64 = 90.0;

/// While messages arrive, config.yaml is read no more often than this many seconds.
const REREAD: f64 = 60.0;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// For how many days after its last activity a conversation is kept, by source.
    pub retention_days: BTreeMap<String, NonZeroU32>,
}

/// The `sessions` section of Hermes's config.yaml.
#[derive(Clone, Debug, PartialEq)]
struct HermesRule {
    days: f64,
    interval: f64,
    /// The least time between two vacuums, if they are wanted.
    vacuum_interval: Option<f64>,
}

impl HermesRule {
    /// None unless it turns `auto_prune` on.
    fn parse(sessions: &Value) -> Result<Option<Self>> {
        hermes_config::is_on(&sessions["auto_prune"]).then(|| Self::when_on(sessions)).transpose()
    }

    /// For a Hermes that is known to prune. What cannot be read here is taken at its harshest.
    fn presumed(store: &Store) -> Self {
        let sessions = &hermes_config::read(&store.home).unwrap_or_default()["sessions"];
        Self::when_on(sessions).unwrap_or(Self { days: 0.0, interval: 0.0, vacuum_interval: None })
    }

    /// A value that cannot be read never falls back to a default: that could delete too much.
    fn when_on(sessions: &Value) -> Result<Self> {
        let number = |key: &str, default: f64| {
            let number = match &sessions[key] {
                Value::Null if sessions.get(key).is_none() => Some(default),
                Value::String(text) => text.trim().parse().ok(),
                other => other.as_f64(),
            };
            number.filter(|number| number.is_finite() && *number >= 0.0).ok_or_else(|| {
                Error::invalid(format!("sessions.{key} in config.yaml is not a number of 0 or more, so nothing is pruned"))
                    .remedy("Correct it, then run `hermesctl daemon reload`.")
            })
        };
        let vacuum_interval = number("min_vacuum_interval_days", 30.0)? * DAY;
        Ok(Self {
            days: number("retention_days", DEFAULT_DAYS)?,
            interval: number("min_interval_hours", 24.0)? * HOUR,
            vacuum_interval: (!hermes_config::is_off(&sessions["vacuum_after_prune"]))
                .then_some(vacuum_interval),
        })
    }

    /// Hermes's own automatic prune does not spare archived sessions.
    fn prune(&self, upkeep: &Upkeep) -> Prune {
        Prune { filter: older_than(upkeep, self.days), include_archived: true, ..Prune::default() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rules {
    pub by_source: BTreeMap<String, NonZeroU32>,
    hermes: Option<HermesRule>,
}

impl Rules {
    pub fn of(upkeep: &Upkeep, store: &Store) -> Result<Self> {
        // Hermes takes a config.yaml that it cannot read for an empty one.
        let config = hermes_config::read(&store.home).unwrap_or_default();
        let mut by_source = upkeep.settings.lock().retention_days.clone();
        // To a prune's filter, no source means every source.
        by_source.remove("");
        Ok(Self { by_source, hermes: HermesRule::parse(&config["sessions"])? })
    }
}

/// When the rules were last read and applied, in Unix seconds.
#[derive(Clone, Default)]
pub struct Retention {
    read_at: f64,
    applied_at: f64,
    due_at: Option<f64>,
}

impl Retention {
    /// Applies the rules that are due. Returns the time until the next is.
    ///
    /// A pass is dated by its start: if the clock jumps meanwhile, the next is due at once.
    pub fn apply(&mut self, upkeep: &Arc<Upkeep>, store: &Arc<Store>) -> Result<Option<Duration>> {
        let (now, trusted) = (clock::now(), &upkeep.backups.clock);
        trusted.save();
        if (now - self.read_at).abs() >= REREAD || self.due_at.is_some_and(|due| due <= now) {
            let rules = Rules::of(upkeep, store)?;
            let has_rules = rules.hermes.is_some() || !rules.by_source.is_empty();
            trusted.is_ahead(&upkeep.services.findings, has_rules);
            let own = self.apply_own(upkeep, store, &rules.by_source, now)?;
            let hermes =
                rules.hermes.map(|rule| apply_hermes(upkeep, store, &rule, now)).transpose()?;
            (self.read_at, self.due_at) = (now, own.into_iter().chain(hermes).reduce(f64::min));
        }
        Ok(self
            .due_at
            .and_then(|due| Duration::try_from_secs_f64((due - clock::now()).max(1.0)).ok()))
    }

    fn apply_own(
        &mut self,
        upkeep: &Arc<Upkeep>,
        store: &Arc<Store>,
        rules: &BTreeMap<String, NonZeroU32>,
        now: f64,
    ) -> Result<Option<f64>> {
        if rules.is_empty() {
            return Ok(None);
        }
        if (now - self.applied_at).abs() >= DAY {
            for (source, days) in rules {
                let filter =
                    Filter { source: source.clone(), ..older_than(upkeep, days.get().into()) };
                remove(
                    upkeep,
                    store,
                    Rule::Own,
                    &Prune { filter, include_abandoned: true, ..Prune::default() },
                )?;
            }
            self.applied_at = now;
        }
        Ok(Some(self.applied_at + DAY))
    }
}

/// Returns when it is next due.
fn apply_hermes(
    upkeep: &Arc<Upkeep>,
    store: &Arc<Store>,
    rule: &HermesRule,
    now: f64,
) -> Result<f64> {
    let cancel = &upkeep.services.shutdown;
    // A time in the future comes from a clock that was wrong, and must not put the work off.
    let past = |time: &i64| *time as f64 <= clock::now() + HOUR;
    let last = |key| {
        store.read(cancel, |conn| Ok(meta::number(conn, key)?.filter(past).unwrap_or(0) as f64))
    };
    let interval = rule.interval.max(HOUR);
    let due = last(LAST_PRUNE)? + interval;
    if due > clock::now() {
        return Ok(due);
    }
    let removed = remove(upkeep, store, Rule::Hermes, &rule.prune(upkeep))?;
    stamp(store, LAST_PRUNE, now)?;
    if let Some(interval) = rule.vacuum_interval.filter(|_| removed > 0)
        && last(LAST_VACUUM)? + interval <= clock::now()
    {
        // Deleted messages hold their pages in the index until it is merged.
        super::perform(upkeep, store, Operation::Merge { vacuum: false }, &Task::quiet(cancel))?;
        let pages = store.read(cancel, |conn| Ok(Pages::of(conn)?))?;
        if pages.free_bytes > pages.total_bytes / 4 {
            upkeep.vacuum(store, false, cancel)?;
            stamp(store, LAST_VACUUM, now)?;
        }
    }
    Ok(last(LAST_PRUNE)? + interval)
}

fn older_than(upkeep: &Upkeep, days: f64) -> Filter {
    Filter { active_before: Some(upkeep.backups.clock.now() - days * DAY), ..Filter::default() }
}

/// Returns the number of sessions removed. Nothing is, until there is a backup that has it.
fn remove(upkeep: &Arc<Upkeep>, store: &Arc<Store>, rule: Rule, prune: &Prune) -> Result<i64> {
    let cancel = &upkeep.services.shutdown;
    let matches = prune::plan(&upkeep.sessions, store, prune, cancel)?.selection.matches;
    if matches.is_empty() {
        return Ok(0);
    }
    let sessions = matches.iter().flat_map(|found| &found.session_ids);
    let expired = store.read(cancel, |conn| Expired::of(conn, sessions))?;
    let deletion = Deletion::prepare(
        &Safety { backups: &upkeep.backups, store, cancel, holds_slot: false },
        rule,
        &expired,
    )?;
    if let Err(error) = &deletion.backup {
        return Err(error.clone().context("retention deletes nothing until it has a backup"));
    }
    let only = matches.into_iter().map(|found| found.tip_id).collect();
    let who = Who::daemon("retention").doing(store::Operation::new(store::Purpose::Retention));
    let prune = Prune { only, ..prune.clone() };
    let removed = prune::run(&upkeep.sessions, store, who, &prune, &Task::quiet(cancel))?.removed;
    deletion.report(store, removed.sessions, removed.messages)?;
    Ok(removed.sessions)
}

/// Whether a Hermes that is about to read [`LAST_PRUNE`] will go on to prune. It goes by the machine's
/// clock, so while that has jumped ahead, it is made to find that it has just pruned.
pub fn is_hermes_due(safety: &Safety) -> Result<bool> {
    const MARGIN: f64 = 60.0;
    let Safety { backups, store, cancel, holds_slot } = *safety;
    let (now, interval) = (clock::now(), HermesRule::presumed(store).interval);
    let last = store.read(cancel, |conn| Ok(meta::number(conn, LAST_PRUNE)?))?.unwrap_or(0) as f64;
    let (is_due, is_misdated) = (last + interval <= now + MARGIN, last > now + HOUR);
    if holds_slot || !(is_due || is_misdated) {
        return Ok(is_due);
    }
    if backups.clock.is_ahead(&store.services.findings, true) {
        // A little ahead, for a Hermes whose interval is zero.
        return stamp(store, LAST_PRUNE, now + HOUR / 2.0).map(|()| false);
    }
    // A time that a wrong clock left would put the prune off until then.
    if is_misdated {
        stamp(store, LAST_PRUNE, 0.0)?;
    }
    Ok(true)
}

fn stamp(store: &Arc<Store>, key: &'static str, time: f64) -> Result<()> {
    store.write(Who::daemon("retention"), move |conn| Ok(meta::set_number(conn, key, time as i64)?))
}

/// Sees to a backup before Hermes applies its rule itself. None if nothing is old enough, unless it
/// `is_deleting` already.
pub fn before_hermes_prunes(
    upkeep: &Upkeep,
    safety: &Safety,
    is_deleting: bool,
) -> Result<Option<Deletion>> {
    let Safety { store, cancel, .. } = *safety;
    let rule = HermesRule::presumed(store);
    if !is_deleting
        && prune::plan(&upkeep.sessions, store, &rule.prune(upkeep), cancel)?.totals.sessions == 0
    {
        return Ok(None);
    }
    // Older releases go by when a session started, and so take the most. One that deletes although
    // nothing seemed old enough follows settings that are not known here.
    let days = if is_deleting { 0.0 } else { rule.days.floor() };
    let expired = store.read(cancel, |conn| {
        let mut ended =
            conn.prepare("SELECT id FROM sessions WHERE ended_at IS NOT NULL AND started_at < ?1")?;
        let ids = ended.query_map([clock::now() - days * DAY], |row| row.get(0))?;
        Expired::of(conn, ids.collect::<Result<Vec<String>, _>>()?.iter())
    })?;
    Deletion::prepare(safety, Rule::Hermes, &expired).map(Some)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_explicit_and_readable_setting_deletes() {
        let days = |sessions| {
            HermesRule::parse(&sessions).map(|rule| rule.map(|rule| rule.days)).map_err(drop)
        };
        assert_eq!(days(json!(null)), Ok(None));
        assert_eq!(days(json!({"retention_days": 5})), Ok(None));
        for on in [json!(true), json!("true"), json!(1)] {
            assert_eq!(days(json!({"auto_prune": on})), Ok(Some(90.0)));
        }
        assert_eq!(days(json!({"auto_prune": "false"})), Ok(None));
        assert_eq!(days(json!({"auto_prune": true, "retention_days": "365"})), Ok(Some(365.0)));
        for unreadable in [json!(-1), json!("a year"), json!(null), json!("nan")] {
            assert_eq!(days(json!({"auto_prune": true, "retention_days": unreadable})), Err(()));
        }
    }
}
