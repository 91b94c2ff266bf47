//! Prints where the bytes of a database are.

use anyhow::Result;
use hermesd_client::v1;
use serde_json::{Value, json};

use crate::{
    context::Context,
    output::{self, Table, bytes, count, plain, say},
};

pub fn print(usage: &v1::GetDatabaseUsageResponse, all: bool, context: &Context) -> Result<()> {
    if context.json {
        return output::json(&json(usage));
    }
    let (size, wal, free) = (bytes(usage.database_bytes), bytes(usage.wal_bytes), bytes(usage.disk_free_bytes));
    say!("{}: {size}, WAL {wal}, {free} free on its disk\n", plain(&usage.path));
    shares("Holds", &usage.categories, usage.database_bytes).print()?;
    if all {
        say!("");
        shares("Table or index", &usage.objects, usage.database_bytes).print()?;
    }
    if usage.sources.is_empty() {
        return Ok(());
    }

    let source = |name: &str| if name.is_empty() { "(session gone)".to_owned() } else { name.to_owned() };
    let mut sources = Table::new(["Source", "Sessions", "Messages", "Text"]).numbers(1..4);
    for row in &usage.sources {
        sources.row([source(&row.source), count(row.sessions), count(row.messages), bytes(row.text_bytes)]);
    }
    let mut sessions = Table::new(["Largest sessions", "Source", "Messages", "Text"]).numbers(2..4).whole([0]);
    for row in &usage.largest_sessions {
        sessions.row([row.id.clone(), source(&row.source), count(row.messages), bytes(row.text_bytes)]);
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
        let name = if share.name == share.category { share.name.replace('_', " ") } else { share.name.clone() };
        table.row([name, bytes(share.bytes), format!("{percent:.0}%")]);
    }
    table
}

fn json(usage: &v1::GetDatabaseUsageResponse) -> Value {
    let category = |share: &v1::UsageShare| json!({ "name": share.name, "bytes": share.bytes });
    let object = |share: &v1::UsageShare| json!({ "name": share.name, "category": share.category, "bytes": share.bytes });
    let source = |v1::SourceUsage { source, sessions, messages, text_bytes }: &v1::SourceUsage| {
        json!({ "source": source, "sessions": sessions, "messages": messages, "text_bytes": text_bytes })
    };
    let session = |v1::SessionUsage { id, source, messages, text_bytes }: &v1::SessionUsage| {
        json!({ "id": id, "source": source, "messages": messages, "text_bytes": text_bytes })
    };
    json!({
        "path": usage.path,
        "database_bytes": usage.database_bytes,
        "wal_bytes": usage.wal_bytes,
        "free_bytes": usage.free_bytes,
        "disk_free_bytes": usage.disk_free_bytes,
        "categories": Value::from_iter(usage.categories.iter().map(category)),
        "objects": Value::from_iter(usage.objects.iter().map(object)),
        "sources": Value::from_iter(usage.sources.iter().map(source)),
        "largest_sessions": Value::from_iter(usage.largest_sessions.iter().map(session)),
    })
}
