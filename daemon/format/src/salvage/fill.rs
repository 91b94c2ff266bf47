//! Fills a table's gaps from a backup, without bringing back what was deleted since.

use std::collections::HashMap;

use base::{Result, Task};
use rusqlite::Connection;

use super::image::page::Row;
use super::record::{Record, Value};
use super::table::Table;
use crate::schema::quoted;

pub fn from_backup(
    table: &mut Table,
    backup: &Connection,
    output: &Connection,
    task: &Task,
) -> Result<()> {
    let name = table.shape.name.clone();
    if !table.has_gaps() || !backup.table_exists(None, name.as_str())? {
        return Ok(());
    }
    let mut columns = vec![if table.shape.has_rowid { "_rowid_" } else { "0" }.to_owned()];
    for column in &table.shape.columns {
        // Columns are only ever added at the end, and `put` gives those their defaults.
        if !backup.column_exists(None, name.as_str(), column.name.as_str())? {
            break;
        }
        columns.push(quoted(&column.name));
    }
    // Rowids change in a VACUUM unless they are the primary key, so look such rows up by key too.
    let mut missing_by_key: HashMap<String, Vec<i64>> = HashMap::new();
    if table.shape.rowid_column().is_none() {
        for rowid in table.missing() {
            if let Some(key) = table.witness.key_of(rowid).and_then(Value::as_str) {
                missing_by_key.entry(key.to_owned()).or_default().push(rowid);
            }
        }
    }
    let key_now = table.shape.key.map(|at| {
        format!(
            "SELECT {} FROM {} WHERE _rowid_ = ?1",
            quoted(&table.shape.columns[at].name),
            quoted(&name)
        )
    });

    let mut select =
        backup.prepare(&format!("SELECT {} FROM {}", columns.join(","), quoted(&name)))?;
    let mut rows = select.query([])?;
    while let Some(found) = rows.next()? {
        task.step("Filling gaps from the backup", table.from_backup, 0)?;
        let values = (1..columns.len())
            .map(|at| found.get_ref(at).map(Value::from))
            .collect::<Result<Vec<_>, _>>()?;
        let mut row = Row {
            rowid: found.get(0)?,
            record: Record { width: values.len(), values, whole: true },
        };
        let key = table.shape.key_of(&row.record.values);
        let renumbered = key.and_then(Value::as_str).and_then(|key| missing_by_key.get(key));
        let renumbered = renumbered
            .and_then(|rowids| rowids.iter().find(|&&rowid| table.state_of(rowid).is_none()));
        let wanted = match (
            table.state_of(row.rowid).filter(|_| table.shape.has_rowid),
            renumbered,
            &key_now,
        ) {
            (None, ..) if table.witnessed(&row) => true,
            (Some(false), _, Some(sql)) => {
                let now =
                    output.query_row(sql, [row.rowid], |now| now.get_ref(0).map(Value::from))?;
                key == Some(&now) || table.witnessed(&row)
            }
            (_, Some(&rowid), _) => {
                row.rowid = rowid;
                true
            }
            (None, ..) => !table.witness.complete && table.in_hole(row.rowid),
            _ => false,
        };
        if wanted && table.put(output, &row)? {
            table.from_backup += 1;
        }
    }
    Ok(())
}
