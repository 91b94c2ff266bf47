//! The time by which things are deleted for their age.
//!
//! The machine's clock can be wrong by years. So a jump of it, against the monotonic clock or since
//! the daemon last ran, is left out of this time until it has lasted. A machine that was switched off
//! looks the same, and loses nothing by the wait.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Instant;

use base::findings::{Finding, Findings, Severity};
use base::{clock, files};
use layout::{Root, environments};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

const JUMPED: &str = "clock_jumped";

const HOUR: f64 = 3600.0;
const DAY: f64 = 24.0 * HOUR;
/// A gap of up to a long weekend is believed at once.
const BELIEVED: f64 = 3.0 * DAY;
/// A jump has to last for one part in this many of its length: a day for a month, four months for ten years.
const LASTS_ONE_IN: f64 = 30.0;
/// Machines are seldom off for longer, so the finding is then a warning.
const UNUSUAL: f64 = 90.0 * DAY;
/// After a crash, the time since the last save counts as a gap. This much does no harm.
const SAVE_EVERY: f64 = 6.0 * HOUR;

pub struct TrustedClock {
    file: PathBuf,
    state: Mutex<State>,
}

struct State {
    last: Reading,
    read_at: Instant,
    saved: Option<Reading>,
}

/// A stored format: `hermesd/clock.json`. All are seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Reading {
    /// What the machine's clock showed.
    wall: f64,
    /// How much of that is not believed yet. A jump back is negative, so that its correction is no new jump.
    jump: f64,
    /// For how long the jump has lasted.
    lasted: f64,
}

impl Reading {
    /// The next reading, after the daemon has run for `running` more seconds.
    fn then(self, wall: f64, running: f64) -> Self {
        let gap = wall - self.wall - running;
        let lasted = self.lasted + running + gap.clamp(0.0, BELIEVED);
        let is_doubted = self.jump.abs() > lasted * LASTS_ONE_IN;
        let (earlier, lasted) = if is_doubted { (self.jump, lasted) } else { (0.0, 0.0) };
        match earlier + if gap.abs() > BELIEVED { gap } else { 0.0 } {
            jump if jump.abs() > BELIEVED => Self { wall, jump, lasted },
            _ => Self { wall, ..Self::default() },
        }
    }
}

impl TrustedClock {
    /// Call it before the stores are opened: with nothing saved, it starts from the last write to one.
    pub fn open(root: &Root) -> Self {
        let file = root.daemon_dir().join("clock.json");
        let saved = fs::read(&file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let last = saved.unwrap_or_else(|| {
            let homes = environments::homes(root);
            let stores =
                homes.iter().flat_map(|it| ["state.db", "state.db-wal"].map(|name| it.join(name)));
            let written = stores.filter_map(|path| Some(path.metadata().ok()?.mtime())).max();
            let wall = written.map_or(f64::MAX, |time| time as f64).min(clock::now());
            Reading { wall, ..Reading::default() }
        });
        Self { file, state: Mutex::new(State { last, read_at: Instant::now(), saved }) }
    }

    fn read(&self) -> Reading {
        let mut state = self.state.lock();
        let running = std::mem::replace(&mut state.read_at, Instant::now()).elapsed();
        state.last = state.last.then(clock::now(), running.as_secs_f64());
        state.last
    }

    /// Unix seconds, never later than the machine's clock.
    pub fn now(&self) -> f64 {
        let Reading { wall, jump, .. } = self.read();
        wall - jump.max(0.0)
    }

    /// Writes the reading down, unless the one on disk is about as good.
    pub fn save(&self) {
        let now = self.read();
        let mut state = self.state.lock();
        if state
            .saved
            .is_some_and(|it| it.jump == now.jump && (now.wall - it.wall).abs() < SAVE_EVERY)
        {
            return;
        }
        state.saved = Some(now);
        if let Err(error) =
            files::replace(&self.file, serde_json::json!(now).to_string().as_bytes())
        {
            tracing::debug!(%error, "cannot record the time");
        }
    }

    /// Whether the machine's clock is ahead of this one. If so, and if there are `rules` that this holds
    /// up, the user is told.
    pub fn is_ahead(&self, findings: &Findings, rules: bool) -> bool {
        let jump = self.read().jump;
        if jump <= 0.0 {
            findings.clear(JUMPED, "");
        } else if rules {
            let message = format!(
                "the clock has jumped {:.0} days ahead, or the daemon was off for that long; retention does not count those days yet",
                jump / DAY
            );
            let wait = match jump / LASTS_ONE_IN {
                wait if wait < 2.0 * DAY => format!("{:.0} hours", wait / HOUR),
                wait => format!("{:.0} days", wait / DAY),
            };
            let remedy = format!(
                "If the date is wrong, set it and run `hermesctl daemon reload`. If it is right, there is nothing to do: they count about {wait} after the jump."
            );
            let severity = if jump > UNUSUAL { Severity::Warning } else { Severity::Info };
            findings.raise(Finding::new(JUMPED, severity, message).remedy(remedy));
        }
        jump > 0.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes steps of the wall clock and of the monotonic one, and returns the jump. All are days.
    fn jump_after(steps: &[(f64, f64)]) -> f64 {
        let step = |last: Reading, &(wall, running): &(f64, f64)| {
            last.then(last.wall + wall * DAY, running * DAY)
        };
        steps.iter().fold(Reading::default(), step).jump / DAY
    }

    #[test]
    fn nights_weekends_and_time_that_the_daemon_saw_pass_are_believed() {
        assert_eq!(jump_after(&[(1.0, 0.25), (2.5, 0.0), (400.0, 400.0)]), 0.0);
    }

    #[test]
    fn a_jump_is_believed_once_it_has_lasted() {
        assert_eq!(jump_after(&[(30.0, 0.0), (0.5, 0.5)]), 30.0);
        assert_eq!(jump_after(&[(30.0, 0.0), (0.5, 0.5), (0.75, 0.0)]), 0.0);
        assert_eq!(jump_after(&[(3650.0, 0.0), (120.0, 120.0)]), 3650.0);
        assert_eq!(jump_after(&[(3650.0, 0.0), (122.0, 122.0)]), 0.0);
    }

    #[test]
    fn one_jump_does_not_vouch_for_the_next() {
        assert_eq!(jump_after(&[(3650.0, 100.0), (3650.0, 0.0)]), 7200.0);
        assert_eq!(jump_after(&[(30.0, 0.0), (3650.0, 5.0)]), 3645.0);
    }

    #[test]
    fn a_daemon_that_seldom_runs_falls_no_further_behind() {
        assert_eq!(jump_after(&[(7.0, 0.0); 50]), 7.0);
    }

    #[test]
    fn a_correction_ends_a_jump_either_way() {
        assert_eq!(jump_after(&[(3650.0, 0.0), (-3649.0, 0.5)]), 0.0);
        assert_eq!(jump_after(&[(-20000.0, 0.0), (20001.0, 0.5)]), 0.0);
    }
}
