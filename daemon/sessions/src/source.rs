//! Where a session came from, for every filter and grouping.
//!
//! Schema 32 stores each chat on this machine as `local`, and keeps `cli`, `tui`, `desktop` or `acp`
//! in `created_source`. Such a session is shown under that name, and a filter finds it under both.

use format::schema::Schema;

/// SQL for the source under which the session `s` is shown.
///
/// An unattended run that someone has carried on by hand stays `local`: rules for such runs must
/// not delete it.
pub fn shown(schema: &Schema) -> &'static str {
    if !schema.has_column("sessions", "created_source") {
        return "s.source";
    }
    "CASE WHEN s.source = 'local' AND s.created_source NOT IN ('', 'unknown', 'cron', 'subagent', 'tool') \
     THEN s.created_source ELSE s.source END"
}

/// SQL that is true if the session `s` has one of the sources that `wanted` selects or lists.
/// The `+` keeps SQLite off the index of sources, which is in no useful order.
pub fn is_among(schema: &Schema, wanted: &str) -> String {
    format!("(+s.source IN ({wanted}) OR +{} IN ({wanted}))", shown(schema))
}
