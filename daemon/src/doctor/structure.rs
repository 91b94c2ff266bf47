//! Examines a database from the inside: its pages and its search indexes.

use std::sync::Arc;

use base::files::size_text;
use base::findings::{Finding, Severity};
use base::{Cancel, Result};
use care::upkeep::usage::Pages;
use care::upkeep::{self, INDEX_DAMAGED};
use format::fts::merge::Structure;
use format::fts::{self, Condition, Index};
use format::integrity::{self, Depth, Problem, Provenance};
use store::{Kind, Store, checks};

use super::Diagnosis;

pub const CJK_STALE: &str = "fts_cjk_stale";
pub const FRAGMENTED: &str = "fts_fragmented";
pub const REBUILDING: &str = "fts_rebuilding";

/// FTS5 keeps up to three segments on each of about ten levels of an index.
const MANY_SEGMENTS: u32 = 100;

/// Below this, free pages and the old layout are not worth a mention.
const WORTH_RECLAIMING: u64 = 50 << 20;

/// Returns whether the tables can be read further.
pub fn examine(store: &Arc<Store>, cancel: &Cancel, diagnosis: &mut Diagnosis) -> Result<bool> {
    let mut problems = match diagnosis.deep {
        true => checks::long_read(store, "a deep check", cancel, |conn| {
            integrity::check(conn, Depth::Full)
        })?,
        false => store.read(cancel, |conn| Ok(integrity::check(conn, Depth::Probe)?))?,
    };
    // Before it calls the transcripts intact, or a store damaged, even a quick look reads them all.
    if !diagnosis.deep && (!problems.is_empty() || store.damage().is_some()) {
        problems.retain(|problem| problem.provenance == Provenance::SearchIndex);
        problems.extend(checks::long_read(store, "a check", cancel, |conn| {
            integrity::check(conn, Depth::Tables)
        })?);
        problems.sort_by_key(|problem| std::cmp::Reverse(problem.provenance));
    }
    let sound =
        checks::stop_writes_if_endangered(store, &problems).is_ok() && store.damage().is_none();
    let condition = if sound && store.kind == Kind::State {
        store.read(cancel, |conn| Ok(Condition::of(conn)?))?
    } else {
        Condition::default()
    };
    if condition.old_indexes {
        // What is wrong with a discarded index is being dealt with.
        problems.retain(|problem| {
            problem.provenance != Provenance::FreeSpace
                && !problem.object.starts_with(fts::old_indexes::PREFIX)
        });
    }

    let verdict = match (problems.len(), diagnosis.deep) {
        (0, true) => "every page is sound".to_owned(),
        (0, false) => "no damage seen at a glance; --deep checks every page".to_owned(),
        (count, _) => format!("problems found: {count}"),
    };
    diagnosis.checked("structure", format!("{}: {verdict}", store.name));
    let intact =
        sound && !problems.iter().any(|problem| problem.provenance == Provenance::Transcript);
    for group in problems.chunk_by(|a, b| a.provenance == b.provenance) {
        diagnosis.findings.push(finding(store, group, intact));
    }
    if sound
        && store.kind == Kind::State
        && problems.iter().all(|problem| problem.provenance != Provenance::SearchIndex)
    {
        search_indexes(store, cancel, condition, diagnosis)?;
    }
    if sound {
        checks::act_on_damage(store, &problems)?;
    }
    Ok(sound)
}

fn finding(store: &Store, group: &[Problem], transcripts_intact: bool) -> Finding {
    let hermesctl = store.hermesctl();
    let repair = format!("Run `{hermesctl} sessions repair`.");
    let mut message = group[0].to_string();
    if group.len() > 1 {
        message += &format!(", and {} more like it", group.len() - 1);
    }
    let (id, severity, remedy) = match group[0].provenance {
        Provenance::SearchIndex if transcripts_intact => {
            message += "; search is degraded, and transcripts are intact";
            (INDEX_DAMAGED, Severity::Error, format!("Run `{hermesctl} doctor --deep --fix`."))
        }
        Provenance::SearchIndex => (INDEX_DAMAGED, Severity::Error, repair),
        Provenance::FreeSpace if !group.iter().any(Problem::endangers_writes) => (
            "pages_lost",
            Severity::Warning,
            format!("Run `{hermesctl} db vacuum{}`.", store.selector()),
        ),
        Provenance::Transcript => ("transcript_damage", Severity::Error, repair),
        Provenance::Schema => ("schema_damage", Severity::Error, repair),
        Provenance::FreeSpace | Provenance::Index | Provenance::Table => {
            ("structural_damage", Severity::Error, repair)
        }
    };
    store.finding(id, severity, message).remedy(remedy)
}

fn search_indexes(
    store: &Arc<Store>,
    cancel: &Cancel,
    condition: Condition,
    diagnosis: &mut Diagnosis,
) -> Result<()> {
    let (indexes, segments, pages, schema) = store.read(cancel, |conn| {
        let schema = format::schema::version(conn).unwrap_or(0);
        Ok((Index::all(conn)?, Structure::of_all(conn)?.segments(), Pages::of(conn)?, schema))
    })?;
    let compact = indexes.iter().all(Index::is_compact);
    let names: Vec<_> = indexes.iter().map(Index::table).collect();
    let layout = if compact { "compact layout" } else { "older layout" };
    diagnosis.checked(
        "search",
        match names.is_empty() {
            true => "no search index; search scans the messages".to_owned(),
            false => format!("{} ({layout}, {segments} segments)", names.join(", ")),
        },
    );

    let hermesctl = store.hermesctl();
    let mut raise = |id, severity, message: String, command: &str| {
        diagnosis.findings.push(
            store.finding(id, severity, message).remedy(format!("Run `{hermesctl} {command}`.")),
        );
    };
    if condition.needs_reset() {
        let message = "the search index is not kept up to date, as triggers or tables are missing; transcripts are intact";
        raise(INDEX_DAMAGED, Severity::Error, message.to_owned(), "doctor --fix");
    } else if condition.is_rebuilding() {
        let percent = condition
            .backfill
            .map_or(100, |(reached, last)| i128::from(reached) * 100 / i128::from(last.max(1)));
        let message = format!(
            "the search index is being rebuilt ({percent}% done), and search is slower until then"
        );
        raise(REBUILDING, Severity::Info, message, "sessions optimize");
    } else if segments > MANY_SEGMENTS {
        raise(
            FRAGMENTED,
            Severity::Info,
            format!("the search index has {segments} segments"),
            "sessions optimize",
        );
    }
    if condition.cjk_stale && !condition.stale && upkeep::cjk_loadable(store) {
        raise(
            CJK_STALE,
            Severity::Warning,
            "the CJK search index is out of date".to_owned(),
            "doctor --fix",
        );
    }
    if !compact
        && upkeep::hermes::schema_allows_compact(schema)
        && pages.used_bytes() > WORTH_RECLAIMING
    {
        let message = "the search index has the older layout, which takes about twice the space";
        raise("fts_old_layout", Severity::Info, message.to_owned(), "db shrink");
    }
    if pages.free_bytes > WORTH_RECLAIMING.max(pages.total_bytes / 4) && !condition.is_rebuilding()
    {
        let message = format!(
            "{} of its {} is free pages",
            size_text(pages.free_bytes),
            size_text(pages.total_bytes)
        );
        raise("space_reclaimable", Severity::Info, message, "db vacuum");
    }
    Ok(())
}
