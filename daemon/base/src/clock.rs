//! Wall-clock time as Hermes stores it.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;

/// How long a jump of the clock has to last before [`bounds`] believes it.
const DOUBT: Duration = Duration::from_secs(24 * 3600);

/// Two earlier readings of the clock, the older first, each with its moment on a clock that never jumps.
static READINGS: LazyLock<Mutex<[(Instant, f64); 2]>> =
    LazyLock::new(|| Mutex::new([(Instant::now(), now()); 2]));

/// Unix seconds.
pub fn now() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0.0, |elapsed| elapsed.as_secs_f64())
}

/// The earliest and the latest that the time can be, given that a recent jump of the clock may have been a
/// mistake. It knows of the jumps since its first call.
pub fn bounds() -> (f64, f64) {
    let (mut readings, now) = (READINGS.lock(), now());
    if readings[1].0.elapsed() >= DOUBT {
        *readings = [readings[1], (Instant::now(), now)];
    }
    let [older, newer] = readings.map(|(moment, time)| time + moment.elapsed().as_secs_f64());
    (now.min(older).min(newer), now.max(older).max(newer))
}
