//! Prints where the bytes of a database are.

use anyhow::Result;
use hermesd_client::v1;
use serde_json::Value;

use crate::{
    context::Context,
    output::{
        self, Table, bytes, count, plain, say,
        wire::{array, object},
    },
};

pub fn print(usage: &v1::GetDatabaseUsageResponse, all: bool, context: &Context) -> Result<()> {
    if context.json {
        return output::json(&json(usage));
    }
    let (size, wal, free) =
        (bytes(usage.database_bytes), bytes(usage.wal_bytes), bytes(usage.disk_free_bytes));
    say!("{}: {size}, WAL {wal}, {free} free on its disk\n", plain(&usage.path));
    shares("Holds", &usage.categories, usage.database_bytes).print()?;
    if all {
        say!("");
        shares("Table or index", &usage.objects, usage.database_bytes).print()?;
    }
    if usage.sources.is_empty() {
        return Ok(());
    }

    let source =
        |name: &str| if name.is_empty() { "(session gone)".to_owned() } else { name.to_owned() };
    let mut sources = Table::new(["Source", "Sessions", "Messages", "Text"]).numbers(1..4);
    for row in &usage.sources {
        sources.row([
            source(&row.source),
            count(row.sessions),
            count(row.messages),
            bytes(row.text_bytes),
        ]);
    }
    let mut sessions =
        Table::new(["Largest sessions", "Source", "Messages", "Text"]).numbers(2..4).whole([0]);
    for row in &usage.largest_sessions {
        sessions.row([
            row.id.clone(),
            source(&row.source),
            count(row.messages),
            bytes(row.text_bytes),
        ]);
    }
    for table in [sources, sessions] {
        say!("");
        table.print()?;
    }
    Ok(())
}

fn shares(heading: &str, shares: &[v1::UsageShare], total: u64) -> Table {
    let mut table = Table::new([heading, "Size", "Share"]).numbers([1, 2]);
    for share in shares {
        let percent = 100.0 * share.bytes as f64 / total.max(1) as f64;
        let name = if share.name == share.category {
            share.name.replace('_', " ")
        } else {
            share.name.clone()
        };
        table.row([name, bytes(share.bytes), format!("{percent:.0}%")]);
    }
    table
}

fn json(usage: &v1::GetDatabaseUsageResponse) -> Value {
    let mut json = object!(usage; path, database_bytes, wal_bytes, free_bytes, disk_free_bytes);
    json["categories"] = array!(usage.categories; name, bytes);
    json["objects"] = array!(usage.objects; name, category, bytes);
    json["sources"] = array!(usage.sources; source, sessions, messages, text_bytes);
    json["largest_sessions"] = array!(usage.largest_sessions; id, source, messages, text_bytes);
    json
}
