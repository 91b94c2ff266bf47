//! Prints how a profile's sync stands.

use anyhow::Result;
use hermesd_client::v1;
use serde_json::{Value, json};

use crate::{
    context::Context,
    output::{self, Table, counted, plain, say},
};

/// `key` goes into JSON only.
pub fn show(
    context: &Context,
    status: &v1::GetSyncStatusResponse,
    key: Option<String>,
) -> Result<()> {
    if context.json {
        let mut value = to_json(status);
        if let Some(key) = key {
            value["key"] = key.into();
        }
        return output::json(&value);
    }
    if !status.enabled {
        say!(
            "{}",
            context.aim("This profile does not sync. `hermesctl sync init URL` starts that.")
        );
        return Ok(());
    }
    if !status.server.is_empty() {
        say!("Server: {}", plain(&status.server));
    }
    if !status.error.is_empty() {
        say!("Not working: {}\n  {}", plain(&status.error), plain(&context.aim(&status.remedy)));
    }
    if !status.machines.is_empty() {
        let mut table = Table::new(["Machine", "Id", "Last seen", "Lag"]).whole([1]);
        for machine in &status.machines {
            let name =
                format!("{}{}", machine.name, if machine.is_this { " (this one)" } else { "" });
            table.row([name, machine.id.clone(), output::ago(machine.seen_at), lag(machine)]);
        }
        table.print()?;
    }
    for (count, verb) in [(status.to_send, "send"), (status.to_fetch, "fetch")] {
        if count > 0 {
            say!("{} to {verb}.", counted(count, "session"));
        }
    }
    for session in &status.waiting {
        say!("Waiting: {} has changed elsewhere, and Hermes has it open here.", plain(session));
    }
    for held in &status.held {
        say!("Held: session {}, because {}.", plain(&held.session), plain(&held.why));
    }
    if !status.held.is_empty() {
        say!("{}", context.aim("  Run `hermesctl sync resend` on a machine that has it."));
    }
    for v1::SyncConflict { session, branch, title } in &status.conflicts {
        say!(
            "Conflict: {} went on in two ways. The second is {} {}",
            plain(session),
            plain(branch),
            plain(title)
        );
    }
    if !status.conflicts.is_empty() {
        say!("  Both are kept. A conflict is listed until you archive or delete its second part.");
    }
    Ok(())
}

fn lag(machine: &v1::SyncMachine) -> String {
    let lag = match machine.behind {
        0 => "none".to_owned(),
        behind => {
            format!("{}, {}", counted(behind, "session"), output::duration(machine.lag_seconds))
        }
    };
    if machine.has_erasure_left { format!("{lag}; has a secret to erase") } else { lag }
}

fn to_json(status: &v1::GetSyncStatusResponse) -> Value {
    let machine = |it: &v1::SyncMachine| {
        json!({
            "id": it.id, "name": it.name, "is_this": it.is_this, "seen_at": it.seen_at, "behind": it.behind,
            "lag_seconds": it.lag_seconds, "has_erasure_left": it.has_erasure_left,
        })
    };
    let held = |it: &v1::HeldSession| json!({ "session": it.session, "why": it.why });
    let conflict = |it: &v1::SyncConflict| json!({ "session": it.session, "branch": it.branch, "title": it.title });
    let unless_empty = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    json!({
        "enabled": status.enabled, "server": unless_empty(&status.server),
        "error": unless_empty(&status.error), "remedy": unless_empty(&status.remedy),
        "machines": status.machines.iter().map(machine).collect::<Value>(),
        "to_send": status.to_send, "to_fetch": status.to_fetch, "waiting": status.waiting,
        "held": status.held.iter().map(held).collect::<Value>(),
        "conflicts": status.conflicts.iter().map(conflict).collect::<Value>(),
    })
}
