"""Titles, other forms of a word, typos and questions; one entry for each conversation; the agent's own search."""

import json
import subprocess

import pytest

from harness.hermes import ALL_VERSIONS, hermes
from harness.terminal import Terminal

CONVERSATIONS = {
    "deploy": ("Docker deploy checklist", "How do I deploy this?", "Start postgres first.", "Then deploy nginx."),
    "bread": ("Sourdough", "My starter smells sour.", "Feed it rye flour twice a day.", "The children bought flour."),
    "haus": (None, "Die Häuser sind alt.", "Ремонт старых домов стоит дорого."),
    "exact": (None, "We are deploying tomorrow, once all of the many other things on this long list are done."),
}


def converse(daemon, name, title, *texts, source="cli", profile=""):
    daemon.rpc("Sessions/CreateSession", session_id=name, source=source, title=title or "", profile=profile)
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    daemon.rpc("Sessions/AppendMessages", session_id=name, messages=messages, profile=profile)


@pytest.fixture
def filled(daemon):
    for name, parts in CONVERSATIONS.items():
        converse(daemon, name, *parts)
    return daemon


def found(daemon, *args):
    return list(dict.fromkeys(hit["session_id"] for hit in daemon.json("search", *args)))


def test_a_query_need_not_have_the_exact_words(filled):
    wanted = {
        "checklist": ["deploy"],
        "deploying": ["exact", "deploy"],
        '"deploying"': ["exact"],
        "postgress": ["deploy"],
        '"postgress"': [],
        "chekclist": ["deploy"],
        "child buys": ["bread"],
        "haus": ["haus"],
        "дома": ["haus"],
        "rye nonexistentword": ["bread"],
        "docker nginx": ["deploy"],
        "What did we feed the starter?": ["bread"],
        "deploying NOT tomorrow": ["deploy"],
        "zzzzzz": [],
    }
    assert {query: found(filled, query) for query in wanted} == wanted
    assert found(filled, "deploying", "--match", "words") == ["exact"]
    assert [hit["match"] for hit in filled.json("search", "deploying")] == ["words", "similar", "similar"]
    assert [(hit["in_title"], hit["snippet"]) for hit in filled.json("search", "checklist")] == [
        (True, "Docker deploy checklist")
    ]


def test_the_best_match_comes_first_however_many_newer_ones_there_are(daemon):
    converse(daemon, "old", None, "kiwi kiwi kiwi")
    daemon.ctl(
        "sql",
        "--write",
        """WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < 5100)
           INSERT INTO messages (session_id, role, content, timestamp)
           SELECT 'old', 'user', 'a kiwi among other fruit ' || i, 1e9 FROM n""",
    )
    assert daemon.json("search", "kiwi")[0]["id"] == 1


def test_a_terminal_shows_each_conversation_once_and_a_jobs_runs_as_one(filled):
    for day in range(10, 20):
        converse(filled, f"cron_ab12_202601{day}_090000", None, "Check the deploy.", source="cron")
    terminal = Terminal()
    command = filled.command("search", "deploy")
    subprocess.run(command, env=filled.env | {"NO_COLOR": "1"}, stdout=terminal.theirs, check=True)
    terminal.expect("tomorrow")
    entries = terminal.shown.decode().replace("\r", "").split("\n\n")
    assert [entry.splitlines()[1].split()[0][:9] for entry in entries[:2]] == ["deploy", "cron_ab12"]
    name, _, *passages = entries[0].splitlines()
    assert name == "Docker >>>deploy<<< checklist"
    assert sorted(passages) == ["  user: How do I >>>deploy<<< this?", "  user: Then >>>deploy<<< nginx."]
    pages = [found(filled, "deploy", "--by", "session", "--limit", "1", "--offset", str(n)) for n in range(4)]
    assert [[name[:9] for name in page] for page in pages] == [["deploy"], ["cron_ab12"], ["exact"], []]
    assert len(found(filled, "deploy", "--by", "session", "--source", "cron")) == 10


def test_all_profiles(filled):
    (filled.home / "profiles/work").mkdir(parents=True)
    (filled.home / "profiles/unused").mkdir()
    converse(filled, "quarter", "Numbers", "Rye prices rose.", profile="work")
    hits = filled.json("search", "rye", "--all-profiles", "--sort", "newest")
    assert [(hit["profile"], hit["session_id"]) for hit in hits] == [("work", "quarter"), ("default", "bread")]
    assert found(filled, "rye", "--all-profiles", "--sort", "newest", "--offset", "1") == ["bread"]
    reference = filled.ctl("search", "prices", "--all-profiles").stdout.split()[0]
    assert "Rye prices rose." in filled.ctl("sessions", "show", reference).stdout

    rows = filled.json("sessions", "list", "--all-profiles", "--limit", "2")
    assert [(row["profile"], row["id"]) for row in rows] == [("work", "quarter"), ("default", "exact")]
    report = filled.json("insights", "--all-profiles")
    assert {row["profile"]: row["messages"] for row in report["profiles"] if row["sessions"]} == {
        "default": 9,
        "work": 1,
    }
    assert (report["overview"]["total_sessions"], report["overview"]["user_messages"]) == (5, 7)
    filled.ctl("-p", "work", "insights", "--all-profiles", status=2)


def test_a_list_takes_the_filters_of_prune(filled):
    def listed(*filters):
        return [row["id"] for row in filled.json("sessions", "list", *filters)]

    assert listed("--title", "docker") == ["deploy"]
    assert listed("--min-messages", "2", "--max-messages", "2", "--source", "cli,cron") == ["haus"]
    assert (len(listed("--newer-than", "1h")), listed("--older-than", "1h")) == (4, [])


ASK = """
    from tools.session_search_tool import session_search
    import tools.session_search_tool as tool
    async def summary(text, *args): return text
    tool._summarize_session = summary
    db.create_session("asking", "cli")
    db.append_message("asking", "user", "What did we feed the starter?")
    replies = [session_search(query=query, db=db, current_session_id="asking") for query in {queries!r}]
    result = [json.loads(reply)["results"] for reply in replies]
    result.append(db.search_messages("postgress"))
"""


@pytest.mark.parametrize("version", ALL_VERSIONS)
def test_the_agent_uses_this_search(stopped, version):
    hermes(version).db(stopped.home, "")
    daemon = stopped.start()
    for name, parts in CONVERSATIONS.items():
        converse(daemon, name, *parts)
    queries = ["postgress", "What did we feed the starter?", "checklist", "zzzzzz"]
    *answers, own = hermes(version).bridged().db(daemon.home, ASK.format(queries=queries))
    assert [[row["session_id"] for row in rows] for rows in answers] == [["deploy"], ["bread"], ["deploy"], []]
    assert "Start postgres first." in json.dumps(answers[0])
    assert version == "0.13.0" or answers[0][0]["snippet"] == "Start >>>postgres<<< first."
    assert own == []


def test_the_agent_falls_back_to_its_own_search(filled):
    too_many_terms = " OR ".join(["rye", *(f"w{n}" for n in range(70))])
    [rows, _] = hermes().bridged().db(filled.home, ASK.format(queries=[too_many_terms]))
    assert [row["session_id"] for row in rows] == ["bread"]
