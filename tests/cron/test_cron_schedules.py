"""Due times, compared with what real Hermes works out."""

import json
import random
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from cron_support import start

from harness.daemon import RpcError
from harness.hermes import hermes

CASES = 3000
ZONES = ["UTC", "Asia/Kolkata", "Asia/Kathmandu", "Pacific/Kiritimati"]
# Each with its changes of 2025. Some fall at midnight, and Lord Howe's are half an hour.
CHANGES = {
    "America/New_York": ["2025-03-09T07:00Z", "2025-11-02T06:00Z"],
    "Europe/Berlin": ["2025-03-30T01:00Z", "2025-10-26T01:00Z"],
    "Australia/Lord_Howe": ["2025-04-05T15:00Z", "2025-10-04T15:30Z"],
    "America/Santiago": ["2025-04-06T03:00Z", "2025-09-07T04:00Z"],
    "Pacific/Chatham": ["2025-04-05T14:00Z", "2025-09-27T14:00Z"],
}
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
DAYS = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"]

ORACLE = """
    import json, sys
    from datetime import datetime
    from zoneinfo import ZoneInfo
    from cron import jobs

    answers = []
    for text, zone, after in json.load(open(sys.argv[1])):
        jobs.get_timezone = lambda: ZoneInfo(zone)
        jobs._hermes_now = lambda: datetime.fromtimestamp(after, ZoneInfo(zone))
        try:
            schedule = jobs.parse_schedule(text)
        except ValueError:
            answers.append(None)
            continue
        times, last = [], None
        try:
            while len(times) < 3 and (last := jobs.compute_next_run(schedule, last)):
                times.append(datetime.fromisoformat(last).timestamp())
        except ValueError:
            pass
        answers.append([schedule["kind"], schedule["display"], times])
    print(json.dumps(answers))
"""


def field(rng, low, high, names=(), star=0.4):
    def value():
        number = rng.randint(low, high) if rng.random() < 0.98 else rng.choice([0, high + 1])
        named = 0 <= number - low < len(names) and rng.random() < 0.1
        return rng.choice([str.upper, str.lower])(names[number - low]) if named else str(number)

    def item():
        step = f"/{rng.randint(1, max(2, (high - low) // 2))}"
        return rng.choice(
            [value(), value(), "*" + step, f"{value()}-{value()}", f"{value()}-{value()}{step}", value() + step]
        )

    return "*" if rng.random() < star else ",".join(item() for _ in range(rng.choice([1, 1, 1, 2, 3])))


def expression(rng):
    hour = rng.choice([field(rng, 0, 23), field(rng, 0, 3), "23"])
    day = field(rng, 1, 31, star=0.7) if rng.random() < 0.96 else rng.choice(["L", "15,l", "28-l"])
    weekday = field(rng, 0, 7, DAYS, star=0.6) if rng.random() < 0.96 or day != "*" else f"L{rng.randint(0, 6)}"
    fields = [field(rng, 0, 59, star=0.1), hour, day, field(rng, 1, 12, MONTHS, star=0.8), weekday]
    return " ".join(fields + [field(rng, 0, 59), field(rng, 2025, 2031)][: rng.choice([0] * 8 + [1, 2])])


def schedule(rng, local):
    duration = f"{rng.choice([rng.randint(1, 200), ''])}{rng.choice(['', ' '])}" + rng.choice(
        ["m", "min", "minutes", "h", "hr", "Hours", "d", "day", "s", "w"]
    )
    days = rng.choice(["day", "daily", "weekdays", "weekend", "Monday", "tue, thurs and sat", "sunday sun", "often"])
    clock = rng.choice(
        ["noon", "midnight", f"{rng.randint(0, 13)}{rng.choice(['am', ' PM'])}", f"{rng.randint(0, 3)}:30"]
    )
    moment = (local + timedelta(minutes=rng.randint(-10, 3000))).strftime(
        rng.choice(
            ["%Y-%m-%d", "%Y-%m-%dT%H:%M", "%Y-%m-%d %H:%M:%S", "%Y%m%dT%H%M%S", "%Y-%m-%dT%H", "%Y-%m-%dT%H:%M:%S.25"]
        )
    )
    offset = rng.choice(["", "", "Z", "+05:30", "-0800"]) if len(moment) > 10 else ""
    others = [
        duration,
        f"every {duration}",
        f"in {duration}",
        f"{rng.choice(['every ', ''])}{days} {rng.choice(['at ', ''])}{clock}",
    ]
    return expression(rng) if rng.random() < 0.75 else rng.choice([*others, moment + offset])


def cases(seed, count):
    rng = random.Random(seed)
    for _ in range(count):
        zone = rng.choice(ZONES + 2 * list(CHANGES))
        after = 1_735_689_600 + rng.randrange(365 * 86400)
        if zone in CHANGES and rng.random() < 0.7:
            change = datetime.fromisoformat(rng.choice(CHANGES[zone])).timestamp()
            after = change + rng.choice(
                [rng.randint(-7200, 7200), rng.randint(-2 * 86400, 0), 60 * rng.randint(-90, 90)]
            )
        yield schedule(rng, datetime.fromtimestamp(after, ZoneInfo(zone))), zone, after


def crosses_a_change(zone, after, times):
    offsets = {
        datetime.fromtimestamp(at + near, ZoneInfo(zone)).utcoffset()
        for at in [after, *times]
        for near in (-7200, 7200)
    }
    return len(offsets) > 1


@pytest.mark.parametrize("version", ["0.19.0", "schema31"])
@pytest.mark.parametrize("count", [CASES, pytest.param(20 * CASES, marks=pytest.mark.slow)])
def test_due_times_are_hermess(stopped, tmp_path, version, count):
    asked = list(cases(f"{version} {count}", count))
    (tmp_path / "cases.json").write_text(json.dumps(asked))
    answers = json.loads(hermes(version).python(tmp_path / "oracle", ORACLE, tmp_path / "cases.json", timeout=1200))
    daemon = start(stopped, hermes(version))
    differences, compared, across = [], 0, 0
    for (text, zone, after), theirs in zip(asked, answers, strict=True):
        try:
            reply = daemon.rpc("Cron/PreviewSchedule", schedule=text, time_zone=zone, after=after)
            ours = [reply["schedule_kind"], reply["schedule_display"], reply["next_runs"]]
        except RpcError as error:
            assert error.reason == "INVALID_ARGUMENT"
            ours = None
        crossing = bool(ours) and crosses_a_change(zone, after, ours[2])
        # 0.19.0 accepts fewer forms, and is an hour out around a change, which later releases mend.
        if version == "0.19.0" and (theirs is None or crossing):
            continue
        compared, across = compared + bool(ours), across + crossing
        if ours != theirs:
            differences.append((text, zone, after, ours, theirs))
    assert not differences, f"{len(differences)} differ:\n" + "\n".join(map(str, differences[:40]))
    assert compared > count / 4
    assert version == "0.19.0" or across > count / 5
    print(f"{version}: {compared} schedules agree, {across} of them across a change of offset")
