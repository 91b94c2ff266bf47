use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use base::Cancel;
use base::files::sidecar;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::record::Value;
use super::*;
use crate::schema::STATE_SCHEMA;

type Rows = BTreeMap<i64, Vec<Value>>;

/// A store with 12 sessions of 25 messages, some on overflow pages, from which two were deleted.
struct Sample {
    _folder: TempDir,
    path: PathBuf,
    /// Taken before the deletion.
    backup: PathBuf,
    conn: Connection,
}

impl Sample {
    fn new(page_size: usize) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (path, backup) = (folder.path().join("state.db"), folder.path().join("backup.db"));
        let conn = Connection::open(&path).unwrap();
        conn.execute_batch(&format!(
            "PRAGMA page_size = {page_size}; PRAGMA synchronous = OFF; PRAGMA secure_delete = OFF;
             BEGIN; {STATE_SCHEMA}
             DROP TRIGGER messages_fts_trigram_insert;
             WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 11)
             INSERT INTO sessions (id, source, started_at, title, message_count, system_prompt)
             SELECT 's' || i, 'cli', 1.7e9 + i, 'title ' || i, 25, printf('%.700c', 'p') FROM n;
             WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 299)
             INSERT INTO messages (session_id, role, content, timestamp, token_count)
             SELECT 's' || (i / 25), 'user', i || printf(' %.*c', iif(i % 20, 300, 9000), 'x'), 1.7e9 + i + 0.5, -i FROM n;
             COMMIT; VACUUM INTO '{}';
             DELETE FROM messages WHERE session_id IN ('s4', 's5'); DELETE FROM sessions WHERE id IN ('s4', 's5')",
            backup.display()
        ))
        .unwrap();
        Self { _folder: folder, path, backup, conn }
    }

    /// The offsets of a table's or index's pages of one type, left to right.
    fn pages(&self, name: &str, kind: &str) -> Vec<usize> {
        let sql = "SELECT pgoffset FROM dbstat WHERE name = ?1 AND pagetype = ?2 ORDER BY path";
        let mut select = self.conn.prepare(sql).unwrap();
        select
            .query_map([name, kind], |row| row.get::<_, u32>(0))
            .unwrap()
            .map(|at| at.unwrap() as usize)
            .collect()
    }

    fn salvage(
        &self,
        with_backup: bool,
        damage: impl FnOnce(&mut Vec<u8>),
    ) -> (Connection, Salvaged) {
        let (mut bytes, damaged) = (fs::read(&self.path).unwrap(), sidecar(&self.path, ".damaged"));
        damage(&mut bytes);
        fs::write(&damaged, bytes).unwrap();
        if let Ok(wal) = fs::read(sidecar(&self.path, "-wal")) {
            fs::write(sidecar(&damaged, "-wal"), wal).unwrap();
        }
        let (output, template) =
            (Connection::open_in_memory().unwrap(), Connection::open_in_memory().unwrap());
        template.execute_batch(STATE_SCHEMA).unwrap();
        let task = Task::quiet(&Cancel::new());
        let mut lender = || Ok(with_backup.then(|| Connection::open(&self.backup).unwrap()));
        let salvaged = run(&damaged, &output, Some(&template), &mut lender, &task).unwrap();
        let check: String =
            output.query_row("PRAGMA integrity_check", [], |row| row.get(0)).unwrap();
        assert_eq!(check, "ok");
        (output, salvaged)
    }

    fn assert_all_back(&self, (output, salvaged): (Connection, Salvaged)) {
        for table in ["sessions", "messages"] {
            assert_eq!(rows(&output, table), rows(&self.conn, table), "{table}");
        }
        assert_eq!((salvaged.tally.sessions_lost, salvaged.tally.messages_lost), (0, 0));
    }
}

fn rows(conn: &Connection, table: &str) -> Rows {
    let mut select = conn.prepare(&format!("SELECT _rowid_, * FROM {table}")).unwrap();
    let width = select.column_count();
    let rows = select.query_map([], |row| {
        Ok((row.get(0)?, (1..width).map(|at| row.get_ref_unwrap(at).into()).collect()))
    });
    rows.unwrap().map(Result::unwrap).collect()
}

#[test]
fn a_torn_header_costs_nothing_and_brings_no_deleted_row_back() {
    for page_size in [512, 4096, 65536] {
        let sample = Sample::new(page_size);
        sample.assert_all_back(sample.salvage(false, |_| ()));
        sample.assert_all_back(sample.salvage(false, |bytes| bytes[..100].fill(0xab)));
    }
}

#[test]
fn leaves_are_found_without_the_pages_above_them() {
    let sample = Sample::new(4096);
    let roots =
        [0, sample.pages("messages", "internal")[0], sample.pages("sessions", "internal")[0]];
    sample.assert_all_back(
        sample.salvage(false, |bytes| roots.iter().for_each(|&at| bytes[at..at + 4096].fill(0))),
    );
}

#[test]
fn rows_are_carved_from_a_leaf_that_lost_its_header() {
    let sample = Sample::new(4096);
    let leaf = sample.pages("messages", "leaf")[3];
    sample.assert_all_back(sample.salvage(false, |bytes| bytes[leaf..leaf + 24].fill(0xff)));
}

#[test]
fn a_lost_leaf_is_counted_exactly_or_filled_from_the_backup() {
    let sample = Sample::new(4096);
    let (leaves, overflow) =
        (sample.pages("messages", "leaf"), sample.pages("messages", "overflow")[1]);
    let sessions = sample.pages("sessions", "leaf")[0];
    let wipe = |pages: Vec<usize>| {
        move |bytes: &mut Vec<u8>| pages.iter().for_each(|&at| bytes[at..at + 4096].fill(0))
    };

    let (output, salvaged) = sample.salvage(false, wipe(vec![leaves[2], overflow, sessions]));
    let tally = salvaged.tally;
    assert!(tally.exact && tally.messages_lost > 0 && tally.sessions_lost > 0);
    assert_eq!(
        (tally.messages + tally.messages_lost, tally.sessions + tally.sessions_lost),
        (250, 10)
    );
    assert_eq!((tally.messages_partial, rows(&output, "sessions").len()), (1, 10));

    sample.assert_all_back(sample.salvage(true, wipe([leaves, vec![sessions]].concat())));
    sample.assert_all_back(sample.salvage(true, wipe(vec![overflow])));
}

#[test]
fn a_garbled_rowid_is_put_right_by_the_index() {
    let sample = Sample::new(4096);
    let leaf = *sample.pages("messages", "leaf").last().unwrap();
    sample.assert_all_back(sample.salvage(false, |bytes| {
        let pointer = leaf + 6 + 2 * usize::from(bytes[leaf + 4]);
        let cell = leaf + usize::from(u16::from_be_bytes([bytes[pointer], bytes[pointer + 1]]));
        bytes[cell + 2] = 0xff;
    }));
}

#[test]
fn commits_in_the_wal_count_and_an_open_transaction_does_not() {
    let sample = Sample::new(4096);
    let add = |role: &str| {
        format!(
            "INSERT INTO messages (session_id, role, content, timestamp) VALUES ('s0', '{role}', printf('%.90000c', 'w'), 1.8e9);"
        )
    };
    let setup = "PRAGMA journal_mode = WAL; PRAGMA cache_size = 1;";
    sample.conn.execute_batch(&format!("{setup} {} BEGIN; {}", add("kept"), add("open"))).unwrap();
    let salvaged = sample.salvage(false, |bytes| bytes[..100].fill(0));
    sample.conn.execute_batch("ROLLBACK").unwrap();
    assert_eq!(salvaged.1.tally.messages, 251);
    sample.assert_all_back(salvaged);
}

#[test]
fn transcripts_outlive_the_whole_schema() {
    let sample = Sample::new(4096);
    let schema = [vec![0], sample.pages("sqlite_schema", "leaf")].concat();
    assert!(schema.len() > 1);
    let (output, _) =
        sample.salvage(false, |bytes| schema.iter().for_each(|&at| bytes[at..at + 4096].fill(0)));
    let found = rows(&output, "messages");
    assert!(rows(&sample.conn, "messages").iter().all(|(id, row)| found.get(id) == Some(row)));
}

#[test]
fn junk_is_not_taken_for_a_store() {
    let sample = Sample::new(4096);
    for byte in [0, 0x0d, 0x05, 0xff] {
        assert!(!sample.salvage(false, |bytes| bytes.fill(byte)).1.found_anything, "{byte}");
    }
    assert!(!sample.salvage(false, Vec::clear).1.found_anything);
}

#[test]
fn no_damage_panics_or_costs_rows_that_it_did_not_touch() {
    let sample = Sample::new(4096);
    let original = rows(&sample.conn, "messages");
    let len = fs::metadata(&sample.path).unwrap().len() as usize;
    // Each stroke is at most 64 bytes, so it reaches two pages, and a page holds at most 14 messages.
    let stroke = (
        0..len / 4096,
        prop_oneof![0..16usize, 0..4096usize],
        prop::collection::vec(any::<u8>(), 1..64),
    );
    let config = ProptestConfig {
        cases: 20,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    proptest!(config, |(strokes in prop::collection::vec(stroke, 1..6))| {
        let (output, _) = sample.salvage(false, |bytes| {
            for (page, offset, junk) in &strokes {
                bytes[page * 4096 + offset..].iter_mut().zip(junk).for_each(|(byte, junk)| *byte = *junk);
            }
        });
        let found = rows(&output, "messages");
        let kept = original.iter().filter(|(id, row)| found.get(id).is_some_and(|it| it[..4] == row[..4])).count();
        prop_assert!(kept + 14 * strokes.len() >= original.len(), "{kept} kept");
    });
}
