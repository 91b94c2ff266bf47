//! The query language by example, and seeded properties of the parser and of the plans.

use format::schema::STATE_SCHEMA;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rusqlite::params;

use super::chars::folded;
use super::*;

fn finds(query: &str, text: &str) -> bool {
    Query::parse(query, false).unwrap().matches(&folded(text))
}

/// A new store, with one message for each text.
fn store(texts: &[String]) -> Connection {
    let conn = Connection::open_in_memory().unwrap();
    conn.execute_batch(STATE_SCHEMA).unwrap();
    format::fts::postings::register(&conn).unwrap();
    conn.execute("INSERT INTO sessions (id, source, started_at) VALUES ('s', 'cli', 1)", [])
        .unwrap();
    for (time, text) in (1..).zip(texts) {
        let sql = "INSERT INTO messages (session_id, role, content, timestamp) VALUES ('s', 'user', ?, ?)";
        conn.execute(sql, params![text, time]).unwrap();
    }
    conn
}

fn run(conn: &Connection, request: &Request) -> Page {
    search(conn, &Cancel::new(), request, false).unwrap()
}

fn marked(hit: &Hit) -> Vec<String> {
    let part = |range: &std::ops::Range<usize>| {
        hit.snippet.text.chars().take(range.end).skip(range.start).collect()
    };
    hit.snippet.highlights.iter().map(part).collect()
}

#[test]
fn queries_mean_what_they_look_like() {
    for (query, found, not_found) in [
        ("docker, postgres", "Postgres runs in Docker", "docker alone"),
        ("100%", "at 100% already", "100 files"),
        ("c++", "in C++17", "vitamin c"),
        ("c#", "C# code", "abc# code"),
        ("--force", "push --force", "use force"),
        (".env", "edit .env now", "an env"),
        ("a@b.io", "mail a@b.io.", "a b io"),
        ("key:value", "a key:value pair", "key value"),
        ("src/main.rs", "./src/main.rs:3", "src main rs"),
        ("don't", "I don’t", "don t"),
        ("chat-send", "chat_send", "chatsend"),
        ("who? (docker)", "who ran docker", "who ran"),
        ("\"unclosed docker", "docker, unclosed", "docker"),
        ("\"blue green\"", "Blue-Green", "green blue"),
        ("“blue green”", "blue\ngreen", "blue or green"),
        ("\"blue gre\"*", "blue green", "blue agree"),
        ("deploy*", "deployment", "redeploy"),
        ("cat", "the cat.", "concatenate"),
        ("cafe", "CAFÉ", "cafes"),
        ("café", "cafe\u{301}", "caf"),
        ("ПРИВЕТ", "привет!", "приветик"),
        ("docker", "用docker部署", "dockerd"),
        ("a b OR c", "c", "a"),
        ("a NOT b", "a", "a b"),
        ("a AND NOT b", "a", "a b"),
        ("NOT NULL", "id NOT NULL", "null"),
        ("a or b", "a or b", "a"),
        ("docker AND", "docker", "and"),
        ("AND", "this and that", "sand"),
        ("???", "what???", "what?"),
        ("🚀", "go🚀go", "go"),
        ("❤️", "I ❤ it", "I love it"),
        ("库", "数据库", "数据"),
        ("数据*", "大数据库", "数字"),
        ("数据，迁移", "迁移数据", "数据"),
    ] {
        assert!(finds(query, found), "{query:?} misses {found:?}");
        assert!(!finds(query, not_found), "{query:?} finds {not_found:?}");
    }
}

#[test]
fn an_unfinished_query_ends_in_a_prefix_until_a_space_follows() {
    let finds = |query| Query::parse(query, true).unwrap().matches("blue deployment");
    assert!(finds("blue dep"));
    assert!(!finds("blu dep"));
    assert!(!finds("blue dep "));
}

#[test]
fn empty_and_oversized_queries_are_errors() {
    for query in [String::new(), " \t\0".into(), "x".repeat(2049), "x ".repeat(65)] {
        assert_eq!(Query::parse(&query, false).unwrap_err().reason, Reason::InvalidArgument);
    }
    assert!(Query::parse(&"字".repeat(2048), false).is_ok());
}

#[test]
fn a_snippet_is_one_line_around_the_match() {
    let conn = store(&[format!(
        "{}Le\n\nCafe\u{301} 🚀 {}",
        "İstanbul ".repeat(500),
        "tail ".repeat(500)
    )]);
    let hit = run(&conn, &Request { query: "café 🚀".into(), ..Request::default() }).hits.remove(0);
    assert_eq!(marked(&hit), ["Cafe\u{301}", "🚀"]);
    let text = hit.snippet.text;
    assert!(
        text.starts_with("…İstanbul") && text.ends_with("tail…") && text.contains("Le Cafe"),
        "{text}"
    );
    assert!(text.chars().count() < 200);
}

/// The ceilings that spare most lookups must not change the order.
#[test]
fn the_order_is_that_of_sqlites_bm25_over_all_matches() {
    let text = |n: usize| {
        let (before, after) = ("pad ".repeat(n * 7 % 41), "pad ".repeat(n * 13 % 67));
        format!(
            "{before}{}{after}",
            if n.is_multiple_of(3) { "" } else { "common " }.repeat(1 + n % 4)
        )
    };
    let conn = store(&(0..8000).map(text).collect::<Vec<_>>());
    let request = Request {
        query: "common".into(),
        mode: Some(Mode::Words),
        limit: 200,
        ..Request::default()
    };
    let mut statement =
        conn.prepare("SELECT rowid, rank FROM messages_fts('common') ORDER BY rank").unwrap();
    let ranks: Vec<(i64, f64)> =
        statement.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap).collect();
    let hits = run(&conn, &request).hits;
    assert_eq!(hits.len(), 200);
    for (hit, (_, expected)) in hits.iter().zip(&ranks) {
        let (_, rank) = ranks.iter().find(|(id, _)| *id == hit.id).unwrap();
        assert!((rank / expected - 1.0).abs() < 1e-5, "{} has {rank} for {expected}", hit.id);
    }
}

#[test]
fn pages_cover_every_match() {
    let conn = store(&(0..5200).map(|n| format!("common {n}")).collect::<Vec<_>>());
    for order in [Order::Relevance, Order::Oldest] {
        let request = Request {
            query: "common".into(),
            order,
            limit: 300,
            offset: 4950,
            ..Request::default()
        };
        let page = run(&conn, &request);
        assert_eq!((page.hits.len(), page.next_cursor), (250, None));
        assert!(
            page.hits.iter().any(|hit| hit.id == if order == Order::Oldest { 5200 } else { 1 })
        );
    }
}

fn joined(parts: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(parts), 0..most).prop_map(|parts| parts.concat())
}

/// Pieces of FTS5 syntax, of prose, and of several scripts.
const QUERY_PARTS: &[&str] = &[
    " ",
    " ",
    " ",
    " ",
    "\"",
    "*",
    "(",
    ")",
    " OR ",
    " AND ",
    " NOT ",
    "NEAR",
    "^",
    ":",
    "{",
    "-",
    "+",
    "%",
    "_",
    ".",
    ",",
    "'",
    "\\",
    "\0",
    "cat",
    "Dog",
    "100",
    "é",
    "привет",
    "数",
    "据",
    "库",
    "，",
    "🚀",
    "\u{FE0F}",
    "\u{301}",
];
const TEXT_PARTS: &[&str] = &[
    " ",
    " ",
    " ",
    " ",
    "\n",
    "-",
    "+",
    "%",
    ".",
    "'",
    "\"",
    "cat",
    "DOG",
    "100",
    "Привет",
    "数",
    "据",
    "库",
    "🚀",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn only_an_empty_query_is_refused(input in prop_oneof![joined(QUERY_PARTS, 12), "\\PC{0,30}"], unfinished: bool) {
        match Query::parse(&input, unfinished) {
            Ok(query) => prop_assert!(query.groups.iter().all(|terms| terms.iter().any(|term| !term.negated))),
            Err(_) => prop_assert!(folded(&input).chars().all(|c| c.is_whitespace() || c.is_control())),
        }
    }

    #[test]
    fn a_quoted_text_finds_itself(text in "[^\"“”\\pC]{0,20}[a-z库🚀][^\"“”\\pC]{0,20}") {
        let (query, message) = (format!("\"{text}\""), format!("before {text} after"));
        prop_assert!(finds(&query, &message));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 30, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

    /// No query makes an expression that SQLite rejects, and the indexes lose no message that a scan finds.
    #[test]
    fn the_indexes_find_what_a_scan_finds(
        texts in prop::collection::vec(joined(TEXT_PARTS, 12), 30),
        queries in prop::collection::vec((joined(QUERY_PARTS, 6), any::<bool>()), 40),
    ) {
        let conn = store(&texts);
        for (input, prefix) in queries {
            let Ok(query) = Query::parse(&input, prefix) else { continue };
            for (mode, query) in [(Mode::Substring, query.as_substrings()), (Mode::Words, query)] {
                let request = Request { query: input.clone(), prefix, mode: Some(mode), limit: 100, ..Request::default() };
                let page = run(&conn, &request);
                prop_assert!(page.warnings.is_empty(), "{input:?}: {:?}", page.warnings);
                prop_assert!(page.hits.iter().all(|hit| !marked(hit).is_empty()), "{input:?}");
                let mut found: Vec<_> = page.hits.iter().map(|hit| hit.id).collect();
                found.sort_unstable();
                let scanned = (1..).zip(&texts).filter(|(_, text)| query.matches(&folded(text))).map(|(id, _)| id);
                prop_assert_eq!(&found, &scanned.collect::<Vec<i64>>(), "{:?} as {:?}", input, mode);
                if mode == Mode::Words {
                    let wider = run(&conn, &Request { mode: None, ..request });
                    prop_assert!(wider.warnings.is_empty(), "{input:?}: {:?}", wider.warnings);
                    prop_assert!(found.iter().all(|id| wider.hits.iter().any(|hit| hit.id == *id)), "{input:?}");
                }
            }
        }
    }
}
