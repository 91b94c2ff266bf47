//! Properties of the export format and its reader, on generated rows and damaged files.

use std::io::Write;

use base::{Cancel, Reason};
use format::schema::STATE_SCHEMA;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rusqlite::Connection;
use rusqlite::types::ValueRef;

use super::survey::survey;
use crate::decode::decode;
use crate::encode::open_object;
use crate::record::{Record, Value};
use crate::tables::Tables;

const LINE: &str = r#"{"id":"a","started_at":1.5,"_stored":{"title":{"text_base64":"/w=="}},"_model_usage":[{"model":"m"}],"messages":[{"id":1,"role":"user","content":[{"text":"é"}],"timestamp":"2026-01-02"}]}"#;

fn tables() -> std::sync::Arc<Tables> {
    let conn = Connection::open_in_memory().unwrap();
    conn.execute_batch(STATE_SCHEMA).unwrap();
    Tables::of(&conn).unwrap()
}

fn text() -> impl Strategy<Value = Vec<u8>> {
    let json = r#"(\x00json:)?( ?\[ ?"[aé]" ?\]\n?|\{\}|"a"|null|1|\[)"#;
    prop_oneof![
        any::<String>().prop_map(String::into_bytes),
        json.prop_map(String::into_bytes),
        vec(any::<u8>(), 0..6)
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_cell_survives_export_and_import(bytes in text(), is_blob: bool) {
        let tables = tables();
        let table = &tables.messages;
        let (cell, expected) = match String::from_utf8(bytes.clone()) {
            _ if is_blob => (ValueRef::Blob(&bytes), Value::Blob(bytes.clone())),
            Ok(text) => (ValueRef::Text(&bytes), Value::text(text)),
            Err(_) => (ValueRef::Text(&bytes), Value::BrokenText(bytes.clone())),
        };
        let (mut json, mut row) = (Vec::new(), Record::new(table));
        open_object(&mut json, table, &vec![cell; table.columns.len()]).unwrap();
        json.push(b'}');
        table.columns.iter().for_each(|column| row.set(table, &column.name, expected.clone()));
        prop_assert!(!json.contains(&b'\n'));
        prop_assert_eq!(decode(table, serde_json::from_slice(&json).unwrap()).unwrap().record, row);
    }

    #[test]
    fn damage_costs_only_its_own_line(edits in vec((0..LINE.len() - 3, 0..3usize, vec(any::<u8>(), 0..3)), 1..3)) {
        let mut damaged = LINE.as_bytes().to_vec();
        for (at, removed, added) in edits {
            let at = at.min(damaged.len() - removed);
            damaged.splice(at..at + removed, added);
        }
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&[&damaged[..], b"\n{\"id\":\"intact\"}"].concat()).unwrap();
        let check = |skip| survey(&file, &tables(), skip, &base::Task::quiet(&Cancel::new()));
        let lenient = check(true).unwrap();
        prop_assert_eq!(&lenient.entries.last().unwrap().id, "intact");
        match check(false) {
            Ok(_) => prop_assert_eq!(lenient.bad_lines, 0),
            Err(error) => prop_assert!(error.reason == Reason::InvalidArgument && error.message.starts_with("line ")),
        }
    }
}
