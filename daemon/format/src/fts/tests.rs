//! Rebuilds and merges on real SQLite files, with writes between the slices.

use std::fs::OpenOptions;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rusqlite::Connection;
use tempfile::TempDir;

use super::merge::{Goal, Structure};
use super::reset::Plan;
use super::*;
use crate::integrity::{self, Depth, Provenance};

const COMPACT: Plan = Plan { layout: super::Layout::Compact, cjk_loadable: false };

/// An index straight on `messages`, with a trigram view of three columns and no triggers.
const LAYOUT_1: &str = "
    CREATE VIRTUAL TABLE messages_fts USING fts5(content, tool_name, tool_calls, content='messages', content_rowid='id');
    CREATE VIEW messages_fts_trigram_src AS SELECT * FROM messages WHERE role <> 'tool';
    CREATE VIRTUAL TABLE messages_fts_trigram USING fts5(content, tool_name, tool_calls,
        content='messages_fts_trigram_src', content_rowid='id', tokenize='trigram');";

struct Fixture {
    conn: Connection,
    path: PathBuf,
    _folder: TempDir,
}

fn store(layout: u8, messages: usize) -> Fixture {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state.db");
    let conn = open(&path);
    conn.execute_batch(
        "CREATE TABLE state_meta (key TEXT PRIMARY KEY, value TEXT);
         CREATE TABLE sessions (id TEXT PRIMARY KEY, source TEXT, model_config TEXT);
         CREATE TABLE messages (id INTEGER PRIMARY KEY AUTOINCREMENT, session_id TEXT, role TEXT,
             content TEXT, tool_name TEXT, tool_calls TEXT);
         CREATE INDEX idx_messages_session ON messages (session_id);
         INSERT INTO sessions VALUES ('s0', 'cli', NULL), ('s1', 'cron', '{oops'), ('s2', 'cli', '{\"_delegate_from\":1}');",
    )
    .unwrap();
    (0..messages).for_each(|n| append(&conn, n));
    match layout {
        1 => conn.execute_batch(LAYOUT_1).unwrap(),
        3 => reset::run(&conn, COMPACT).unwrap(),
        _ => {}
    }
    rebuild_offline(&conn).unwrap();
    Fixture { conn, path, _folder: folder }
}

fn open(path: &Path) -> Connection {
    let conn = Connection::open(path).unwrap();
    crate::cjk::register(&conn).unwrap();
    // Only for speed, and refused where the schema is broken.
    conn.execute_batch("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY").ok();
    conn
}

fn append(conn: &Connection, n: usize) {
    let (role, repeats) = if n % 7 == 3 { ("tool", 1200) } else { ("user", 20) };
    let content = format!("needle the word{n} {}", "filler ".repeat(repeats));
    conn.execute(
        "INSERT INTO messages (session_id, role, content) VALUES (?1, ?2, ?3)",
        (format!("s{}", n % 3), role, content),
    )
    .unwrap();
}

fn count(conn: &Connection, query: &str) -> i64 {
    conn.query_row(&format!("SELECT count(*) FROM {query}"), [], |row| row.get(0)).unwrap()
}

fn slice(conn: &Connection) -> bool {
    let transaction = conn.unchecked_transaction().unwrap();
    let more = old_indexes::step(conn, &old_indexes::tables(conn).unwrap(), Duration::ZERO)
        .unwrap()
        || backfill::step(conn, Duration::ZERO).unwrap().is_some();
    transaction.commit().unwrap();
    more
}

fn assert_whole(conn: &Connection) {
    assert_eq!(Condition::of(conn).unwrap(), Condition::default());
    assert_eq!(integrity::check(conn, Depth::Full).unwrap(), []);
    for table in ["messages_fts", "messages_fts_trigram"] {
        // With rank 1, FTS5 compares the index with its source token by token.
        conn.execute(
            &format!("INSERT INTO {table} ({table}, rank) VALUES ('integrity-check', 1)"),
            [],
        )
        .unwrap();
    }
    assert_eq!(count(conn, "messages_fts('needle')"), count(conn, "messages"));
}

/// Overwrites a leaf page of `tree`, and returns the worst provenance that a check then finds.
fn smash(fixture: &mut Fixture, tree: &str) -> Provenance {
    let query =
        "SELECT pgoffset FROM dbstat WHERE name = ?1 AND pagetype = 'leaf' ORDER BY path DESC";
    let offset: u32 = fixture.conn.query_row(query, [tree], |row| row.get(0)).unwrap();
    OpenOptions::new()
        .write(true)
        .open(&fixture.path)
        .unwrap()
        .write_all_at(&[0xAB; 4096], offset.into())
        .unwrap();
    fixture.conn = open(&fixture.path);
    integrity::check(&fixture.conn, Depth::Full).unwrap()[0].provenance
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn writes_between_slices_leave_an_exact_index(
        layout in prop::sample::select(vec![0, 1, 3]),
        compact in any::<bool>(),
        steps in prop::collection::vec((0..6u8, 1..30i64), 60),
    ) {
        let Fixture { conn, _folder, .. } = store(layout, 24);
        reset::run(&conn, if compact { COMPACT } else { Plan::default() }).unwrap();
        for (action, id) in steps {
            match action {
                0 => append(&conn, id as usize),
                1 => drop(conn.execute("DELETE FROM messages WHERE id = ?1", [id]).unwrap()),
                2 => drop(conn.execute("UPDATE messages SET content = 'edited needle', role = 'user' WHERE id = ?1", [id]).unwrap()),
                _ => drop(slice(&conn)),
            }
            prop_assert_eq!(count(&conn, "sqlite_master WHERE type = 'trigger'"), 6);
        }
        while slice(&conn) {}
        assert_whole(&conn);
        prop_assert_eq!(Index::all(&conn).unwrap().iter().all(Index::is_compact), compact || layout == 3);
    }
}

#[test]
fn a_junk_page_in_any_table_of_an_index_is_index_damage_and_a_rebuild_cures_it() {
    for layout in [0, 3] {
        for tree in [
            "messages_fts_data",
            "messages_fts_trigram_idx",
            "messages_fts_config",
            "messages_fts_docsize",
        ] {
            let mut fixture = store(layout, 60);
            assert_eq!(smash(&mut fixture, tree), Provenance::SearchIndex, "{tree}");
            rebuild_offline(&fixture.conn).unwrap();
            assert_whole(&fixture.conn);
        }
    }
}

#[test]
fn damage_elsewhere_is_never_blamed_on_the_search_index() {
    let cases = [
        ("messages", Provenance::Transcript),
        ("sessions", Provenance::Transcript),
        ("idx_messages_session", Provenance::Index),
        ("sqlite_sequence", Provenance::Table),
    ];
    for (tree, expected) in cases {
        assert_eq!(smash(&mut store(3, 60), tree), expected, "{tree}");
    }
}

#[test]
fn a_broken_schema_is_rebuilt_in_the_layout_that_it_had() {
    let breakages = [
        "INSERT INTO sqlite_master SELECT * FROM sqlite_master WHERE name LIKE 'messages_fts%'",
        "DELETE FROM sqlite_master WHERE sql LIKE 'CREATE VIRTUAL%'",
        "DELETE FROM sqlite_master WHERE type = 'trigger'; INSERT INTO state_meta VALUES ('fts_stale', '1')",
        "DELETE FROM messages_fts_config",
    ];
    for layout in [0, 3] {
        for breakage in breakages {
            let fixture = store(layout, 10);
            fixture
                .conn
                .execute_batch(&format!("PRAGMA writable_schema = ON; {breakage}"))
                .unwrap();
            let conn = open(&fixture.path);
            rebuild_offline(&conn).unwrap();
            assert_whole(&conn);
            assert_eq!(Index::all(&conn).unwrap()[0].is_inline(), layout == 0, "{breakage}");
        }
    }
}

#[test]
fn an_inline_index_holds_the_text_of_a_picture_message_but_not_the_picture() {
    let fixture = store(0, 0);
    let picture = format!("data:image/png;base64,{}", "QUJD/".repeat(20_000));
    let content = format!(
        "\0json:[{{\"type\":\"text\",\"text\":\"needle\"}},{{\"image_url\":{{\"url\":\"{picture}\"}}}}]"
    );
    for content in [content.as_str(), "\0json:{broken needle"] {
        fixture
            .conn
            .execute(
                "INSERT INTO messages (session_id, role, content) VALUES ('s0', 'user', ?1)",
                [content],
            )
            .unwrap();
    }
    assert_eq!(count(&fixture.conn, "messages_fts('QUJD')"), 0);
    assert_whole(&fixture.conn);
}

#[test]
fn a_full_merge_ends_although_writes_go_on_and_leaves_the_options_as_they_were() {
    let fixture = store(0, 400);
    let conn = &fixture.conn;
    (0..50).for_each(|n| append(conn, n));
    let before = Structure::of_all(conn).unwrap().segments();
    merge::begin_full(conn).unwrap();
    while merge::step(conn, Goal::Full, Duration::from_millis(50)).unwrap() {
        append(conn, 0);
    }
    let after = Structure::of_all(conn).unwrap();
    assert!(
        after.segments() < before && after.pages_to_merge() == 0,
        "{before} segments, then {after:?}"
    );
    assert_eq!(count(conn, "messages_fts_config WHERE k LIKE '%merge' AND v <> 4"), 0);
    assert_whole(conn);
}

#[test]
fn writes_by_another_connection_raise_no_false_alarm() {
    let fixture = store(0, 20);
    assert_whole(&fixture.conn);
    let other = open(&fixture.path);
    (0..40).for_each(|n| append(&other, n));
    merge::begin_full(&other).unwrap();
    merge::step(&other, Goal::Full, Duration::from_secs(60)).unwrap();
    assert_whole(&fixture.conn);
}
