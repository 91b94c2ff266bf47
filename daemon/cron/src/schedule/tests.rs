use jiff::Timestamp;
use jiff::tz::TimeZone;
use proptest::prelude::*;

use super::Schedule;
use super::text::{self, BareDuration};
use crate::{seeded, time};

fn new_york() -> TimeZone {
    TimeZone::posix("EST5EDT,M3.2.0,M11.1.0").unwrap()
}

fn runs(schedule: &str, after: &str, count: usize) -> Vec<String> {
    let (zone, now) = (new_york(), time::stored(after).unwrap());
    let record = text::parse(schedule, BareDuration::Once, now, &zone).unwrap();
    let schedule = Schedule::from_record(&record).unwrap();
    let times = schedule.from(schedule.first(now, &zone), &zone).take(count);
    times
        .map(|at| at.to_zoned_datetime(zone.clone()).strftime("%m-%d %H:%M%:z").to_string())
        .collect()
}

#[test]
fn a_weekday_job_keeps_its_local_time_across_both_changes() {
    let spring = runs("0 9 * * 1-5", "2027-03-12T08:00-05:00", 2);
    assert_eq!(spring, ["03-12 09:00-05:00", "03-15 09:00-04:00"]);
    let autumn = runs("weekdays at 9am", "2027-11-05T08:00-04:00", 2);
    assert_eq!(autumn, ["11-05 09:00-04:00", "11-08 09:00-05:00"]);
}

#[test]
fn skipped_and_repeated_times_come_once() {
    let skipped = runs("30 2 * * *", "2027-03-14T00:00-05:00", 2);
    assert_eq!(skipped, ["03-14 03:30-04:00", "03-15 02:30-04:00"]);
    let repeated = runs("30 1 * * *", "2027-11-07T00:00-04:00", 2);
    assert_eq!(repeated, ["11-07 01:30-04:00", "11-08 01:30-05:00"]);
    assert_eq!(runs("45 * * * *", "2027-11-07T01:10-05:00", 1), ["11-07 01:45-05:00"]);
}

#[test]
fn a_range_may_end_below_its_field() {
    assert_eq!(
        runs("0 0 31-0 * *", "2027-01-01T00:00-05:00", 2),
        ["01-31 00:00-05:00", "03-31 00:00-04:00"]
    );
}

#[test]
fn an_interval_is_real_time() {
    assert_eq!(runs("every 2h", "2027-03-14T01:00-05:00", 1), ["03-14 04:00-04:00"]);
}

#[test]
fn a_bare_duration_follows_the_installed_hermes() {
    let kind =
        |text, bare| text::parse(text, bare, time::now(), &TimeZone::UTC).unwrap()["kind"].clone();
    assert_eq!(kind("30m", BareDuration::Once), "once");
    assert_eq!(kind("30m", BareDuration::Recurring), "interval");
    assert_eq!(kind("in 30m", BareDuration::Recurring), "once");
    assert_eq!(kind("every 30m", BareDuration::Once), "interval");
}

#[test]
fn a_refusal_names_the_cause() {
    for (schedule, cause) in [
        ("61 * * * *", "61 is outside 0-59 in the minute"),
        ("*/0 * * * *", "`/0` is not a step"),
        ("0 0 * * 1,L5", "cannot be mixed"),
        ("every 30s", "whole minutes"),
        ("every 0m", "at least one minute"),
        ("in 99999999999999999999d", "at most 100 years"),
        ("2030-02-30", "day"),
        ("soon", "use `every 30m`"),
    ] {
        let error =
            text::parse(schedule, BareDuration::Once, time::now(), &TimeZone::UTC).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

fn near_schedules() -> impl Strategy<Value = String> {
    let item =
        r"(\*|[0-9]|1[0-2]|[0-9]{1,12}|[lL]|mon|dec)(-([0-9]|l|fri))?(/[0-9]{1,2})?(#[0-6])?";
    let field = format!(r"(\*|\*|[1-6]|{item}(,{item})?)");
    prop_oneof![
        4 => proptest::string::string_regex(&format!("({field} ){{4,6}}{field}")).unwrap(),
        1 => "(every |in |EVERY )?[0-9]{0,20} ?(m|h|d|hours|s|İ)",
        1 => "(every )?(mon|and|fri,|daily|at| ){1,5}[0-9]{1,2}(:[0-9]{1,3})?(am|pm)?",
        1 => "[0-9]{4}-[01][0-9]-[0-3][0-9]([T ][0-2][0-9]:[0-6][0-9](Z|[+-][0-2][0-9]:00)?)?",
        1 => r"\PC{0,40}",
    ]
}

proptest! {
    #![proptest_config(seeded(4000))]

    #[test]
    fn what_parses_reads_back_and_moves_forward(
        schedule in near_schedules(),
        second in 0i64..4_000_000_000,
    ) {
        let (zone, now) = (new_york(), Timestamp::from_second(second).unwrap());
        if let Ok(record) = text::parse(&schedule, BareDuration::Once, now, &zone) {
            let schedule = Schedule::from_record(&record).unwrap();
            let mut before = now;
            for at in schedule.from(schedule.after(now, &zone), &zone).take(3) {
                prop_assert!(at > before);
                prop_assert_eq!(time::stored(&time::iso(at, &zone)), Some(at));
                if let Schedule::Cron(expression, _) = &schedule {
                    // A time that the spring change skipped is served an hour later.
                    let wall = zone.to_datetime(at);
                    let skipped = wall - jiff::SignedDuration::from_hours(1);
                    let in_gap = zone.to_ambiguous_timestamp(skipped).is_ambiguous();
                    prop_assert!(expression.matches(wall) || (in_gap && expression.matches(skipped)));
                }
                before = at;
            }
        }
    }
}
