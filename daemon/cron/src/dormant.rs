//! The jobs that nothing is running now, which setup names before it starts the daemon.

use base::hermes_config;
use coordination::status;
use layout::{DEFAULT_PROFILE, Root};
use serde_json::{Value, json};
use store::profiles;

use crate::jobs::home::Home;
use crate::{Settings, hermes_settings, time};

/// An array of `{profile, id, name, schedule, state}`. The state says what a daemon would do with
/// the job: `overdue`, `scheduled`, or `resting` if it is another home's.
pub fn list(root: &Root, settings: &Settings) -> Value {
    let (clock_on, now) = (settings.clock, time::now());
    let names = [DEFAULT_PROFILE.to_owned()].into_iter().chain(profiles::folder_names(root));
    let mut listed = Vec::new();
    for profile in names {
        let home = Home::of(root, &profile);
        let Some(mut document) = home.saved_jobs() else { continue };
        home.mark_jobs(&mut document);
        let config = hermes_config::read(home.path()).unwrap_or_default();
        let wakes = clock_on
            && hermes_settings::provider(&config).is_none()
            && !has_gateway(root, &profile);
        for job in &document.jobs {
            let state = match job.state() {
                "resting" => "resting",
                "scheduled" if wakes && job.due().is_some_and(|due| due <= now) => "overdue",
                "scheduled" if wakes => "scheduled",
                _ => continue,
            };
            listed.push(json!({
                "profile": profile, "id": job.id(), "name": job.name(),
                "schedule": job.schedule_display(), "state": state,
            }));
        }
    }
    listed.into()
}

/// The default profile's gateway can serve other profiles too.
fn has_gateway(root: &Root, profile: &str) -> bool {
    let live = |name| {
        Some(status::saved_gateway(&root.home_of(name))).filter(|gateway| {
            matches!(gateway.state.as_str(), "starting" | "running" | "degraded" | "draining")
        })
    };
    live(profile).is_some()
        || live(DEFAULT_PROFILE)
            .is_some_and(|gateway| gateway.served_profiles.iter().any(|name| name == profile))
}
