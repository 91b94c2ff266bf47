use jiff::tz::TimeZone;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::merge::{self, RecordChange, Timing};
use super::{Document, Job, set};
use crate::{seeded, time};

fn record(id: &str) -> Value {
    json!({
        "id": id, "name": "n", "prompt": "{p} \"é\"", "schedule": {"kind": "interval", "minutes": 1},
        "repeat": {"times": null, "completed": 0}, "next_run_at": "2030-01-01T00:00:00+00:00", "unknown": [1.5, {}],
    })
}

fn file(ids: &[&str]) -> String {
    format!(
        "{:#}",
        json!({"jobs": ids.iter().map(|id| record(id)).collect::<Vec<_>>(), "note": "kept"})
    )
}

fn values(document: &Document) -> Vec<Value> {
    document.jobs.iter().map(|job| job.value().clone()).collect()
}

fn parse(text: &str) -> Document {
    Document::parse(text.as_bytes()).unwrap()
}

#[test]
fn every_shape_that_hermes_reads_gives_the_same_jobs() {
    let mut keyed = record("a");
    keyed.as_object_mut().unwrap().remove("id");
    let windows = format!("\u{feff}{}\r\n", file(&["a"]).replace('\n', "\r\n"));
    for text in
        [windows, json!([record("a")]).to_string(), json!({"jobs": {"a": keyed}}).to_string()]
    {
        assert_eq!(values(&parse(&text)), [record("a")]);
    }
}

#[test]
fn what_only_python_takes_is_read() {
    let document = parse(
        "[{\"id\": \"a\", \"prompt\": \"x\ty\n\\ud83d \\ud83d\\ude00 NaN \\\\ud800\", \"cost\": NaN}]",
    );
    assert_eq!(document.jobs[0].field("prompt"), "x\ty\n\u{fffd} 😀 NaN \\ud800");
}

#[test]
fn an_error_names_the_place() {
    let error = |bytes: &[u8]| Document::parse(bytes).unwrap_err();
    assert!(error(b"{\"jobs\": [\n{\"id\": \"a\",}\n]}").contains("line 2 column 12"));
    assert!(error(b"{\n\"caf\xe9\": 1}").contains("not UTF-8 at line 2"));
    assert!(error(b"{\"Jobs\": []}").contains("no `jobs`"));
    assert!(error(&b"[".repeat(100_000)).contains("recursion"));
}

#[test]
fn bad_entries_are_named_and_kept() {
    let mut late = record("b");
    late["next_run_at"] = "tomorrow".into();
    let text =
        json!([record("a"), {"name": "x"}, late, record("a"), 7, record("../y")]).to_string();
    let document = parse(&text);
    let problems: Vec<_> = (0..6).map(|at| document.problem_at(at).unwrap_or_default()).collect();
    assert_eq!(problems[0], "");
    for (problem, words) in problems[1..].iter().zip([
        "(x): it has no `id`",
        "`next_run_at`",
        "same `id`",
        "not an object",
        "folder",
    ]) {
        assert!(problem.contains(words), "{problem}");
    }
    assert_eq!(values(&parse(&document.render("now"))), values(&document));
}

fn merged(current: &Value, change: impl FnOnce(&mut super::job::Record)) -> Value {
    let mut document = parse(&json!([current]).to_string());
    let before = Job::new(record("a"));
    let change = RecordChange { after: Some(before.with(change)), before: Some(before) };
    merge::apply(
        &mut document,
        &change,
        &Timing { clock_on: true, now: time::now(), zone: &TimeZone::UTC },
    )
    .unwrap();
    values(&document).remove(0)
}

#[test]
fn a_finished_run_undoes_no_edit_and_moves_no_due_time() {
    let mut current = record("a");
    (current["prompt"], current["repeat"]["times"]) = ("edited".into(), 9.into());
    let job = merged(&current, |job| {
        set(job, "last_run_at", "2029-12-31T23:59:07+00:00");
        set(job, "next_run_at", "2030-01-01T00:00:07+00:00");
        job["repeat"]["completed"] = 1.into();
    });
    assert_eq!(
        (&job["prompt"], &job["next_run_at"]),
        (&current["prompt"], &current["next_run_at"])
    );
    assert_eq!(job["repeat"], json!({"times": 9, "completed": 1}));
}

#[test]
fn hermes_may_move_a_run_on_purpose() {
    let job = merged(&record("a"), |job| {
        set(job, "last_run_at", "2029-12-31T23:59:07+00:00");
        set(job, "next_run_at", "2030-01-01T05:00:00+00:00");
        set(job, "quota_hold_until", "2030-01-01T05:00:00+00:00");
    });
    assert_eq!(job["next_run_at"], "2030-01-01T05:00:00+00:00");
}

fn any_json() -> impl Strategy<Value = Value> {
    let word =
        "once|interval|cron|paused|error|\\* \\* \\* \\* \\*|[0-9]{4}-01-01T00:00Z?|\\PC{0,8}";
    let key = "id|name|kind|expr|minutes|run_at|schedule|repeat|times|completed|state|enabled|skills|next_run_at";
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        word.prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 24, 6, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((key, inner), 0..6).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn any_value_in_any_field_is_read_and_written_back(
        field in "id|name|skills|schedule|repeat|state|enabled|next_run_at|fire_claim",
        value in any_json(),
        stranger in any_json(),
    ) {
        let mut odd = record("b");
        odd[field] = value;
        let entries = vec![record("a"), odd, stranger];
        let document = parse(&json!({"jobs": entries}).to_string());
        prop_assert!(document.jobs[0].due().is_some());
        for job in &document.jobs {
            prop_assert!(job.problem().is_none() || job.next_runs(3, &TimeZone::UTC).is_empty());
            prop_assert!(!job.name().is_empty() && !job.schedule_display().is_empty());
            prop_assert!(job.next_runs(3, &TimeZone::UTC).is_sorted());
        }
        prop_assert_eq!(values(&parse(&document.render("now"))), entries);
    }

    #[test]
    fn damage_in_one_place_costs_at_most_the_jobs_it_touches(
        place in any::<prop::sample::Index>(),
        cut in 0usize..4,
        junk in prop::collection::vec(any::<u8>(), 0..4),
    ) {
        let mut bytes = file(&["a", "b", "c", "d"]).into_bytes();
        let at = place.index(bytes.len() - cut);
        bytes.splice(at..at + cut, junk);
        let document = Document::parse(&bytes).unwrap_or_else(|_| Document::salvage(&bytes));
        let whole = ["a", "b", "c", "d"].iter().filter(|id| values(&document).contains(&record(id))).count();
        prop_assert!(whole >= 3, "{}", String::from_utf8_lossy(&bytes));
    }
}
