"""Getting to the server, what it can see, and what can go wrong with it."""

import shutil
import subprocess
from pathlib import Path

from harness import wait_for
from harness.dashboard import append, converse
from harness.history import files_with, held, texts
from harness.machines import Machines, offline, sync_now
from harness.postgres import PASSWORD, Postgres, free_port


def test_a_wrong_url_or_key_is_named_and_changes_nothing(machines):
    database, other = machines.database, machines.new("other").start()

    def refusal(*args, key="hermesd-key-" + "0" * 64):
        said = other.ctl("sync", *args, input=key, status=None)
        assert said.returncode in (1, 2) and PASSWORD not in said.stderr
        return said.stderr

    assert "has no history of this profile" in refusal("join", database.url())
    machines.add("first")
    assert "already has a history" in refusal("init", database.url())
    assert "key is wrong" in refusal("join", database.url())
    assert "not a sync key" in refusal("join", database.url(), key=machines.key[:-1])
    assert "password authentication failed" in refusal("join", database.url(password="wrong"))
    assert "does not exist" in refusal("join", database.url() + "x")
    assert "Connection refused" in refusal("join", database.url(port=free_port()))
    assert "does not start with postgres://" in refusal("join", "mysql://x")
    assert "does not support TLS" in refusal("join", database.url() + "?sslmode=require")
    assert machines.key not in refusal("join", database.url(), machines.key)
    assert "does not sync" in refusal("now")
    url = database.url().replace(f":{PASSWORD}", "")
    other.ctl("sync", "join", url, input=f"\ufeff{machines.key.upper()}\r\n\r\n", env={"PGPASSWORD": PASSWORD})
    assert other.json("sync", "key")["key"] == machines.key


def test_content_key_and_password_stay_private(machines):
    [laptop] = machines.add("laptop")
    converse(laptop, "my-session", "walrus " * 50, title="Walrus")
    sync_now(laptop)
    dump = machines.database.dump().lower()
    assert "laptop" in dump and not any(
        word in dump or word.encode().hex() in dump for word in ("walrus", "my-session")
    )

    laptop.ctl("backup", "create")
    archive = subprocess.check_output(["zstd", "-dc", laptop.json("backup", "list")[0]["location"]])
    shown = [laptop.log, laptop.ctl("dump").stdout, laptop.ctl("sync", "status").stdout, archive.decode("latin-1")]
    for secret in (PASSWORD, machines.key[-64:]):
        [link] = files_with(laptop.home, secret)
        assert link.stat().st_mode & 0o077 == 0 and not any(secret in text for text in shown)
    with subprocess.Popen(laptop.command("sync", "join", laptop.url), env=laptop.env, stdin=subprocess.PIPE) as joining:
        wait_for(lambda: Path(f"/proc/{joining.pid}/cmdline").read_text().endswith("sync\0join\0"))
        joining.kill()


def test_certificates_are_verified_and_a_pooler_works(tmp_path):
    with Postgres() as server, Machines(tmp_path, server.new_database()) as machines:
        options = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=localhost"]
        for name in ("server", "other"):
            files = ["-keyout", f"data/{name}.key", "-out", f"{name}.crt"]
            server.run("openssl", "req", "-x509", *options, "-addext", "subjectAltName=DNS:localhost", *files)
        server.stop()
        server.start(ssl="on", ssl_cert_file="../server.crt")
        laptop, url = machines.new("laptop").start(), machines.database.url(host="localhost")
        trusting = f"?sslrootcert={server.folder}/server.crt"
        for wrong in (
            url,
            url + "?sslmode=require",
            url + trusting.replace("server.crt", "other.crt"),
            laptop.url + trusting,
        ):
            assert "certificate" in laptop.ctl("sync", "init", wrong, status=1).stderr
        laptop.url = url + trusting
        machines.join(laptop)
        assert (
            machines.database.sql(
                "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = 'hermes'"
            )
            == "t"
        )

        with server.pooler() as port:
            pooled = machines.new("pooled").start()
            pooled.url = machines.database.url(port)
            machines.join(pooled)
            converse(laptop, "s", "there")
            wait_for(lambda: texts(pooled, "s") == ["there"], timeout=30)
            append(pooled, "s", "and back")
            wait_for(lambda: texts(laptop, "s") == ["there", "and back"], timeout=30)


def test_turns_go_on_while_the_server_is_silent_down_or_full(machines):
    laptop, server = machines.add("laptop", "server")
    laptop.network.set("silent")
    converse(laptop, "s", "silent")
    laptop.network.set("down")
    append(laptop, "s", "down")
    wait_for(lambda: "sync_failing" in laptop.findings())
    assert laptop.json("sync", "status", status=1)["to_send"] == 1
    machines.database.sql(
        """CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
        CREATE TRIGGER no_room BEFORE INSERT ON hermesd.revisions EXECUTE FUNCTION no_room()"""
    )
    laptop.network.set("up")
    append(laptop, "s", "full")
    assert "Free some space on the server" in laptop.ctl("sync", "now", status=1).stderr
    machines.database.sql("DROP FUNCTION no_room CASCADE")
    wait_for(lambda: texts(server, "s") == ["silent", "down", "full"] and "sync_failing" not in laptop.findings())


def test_a_server_that_is_rolled_back_or_emptied_is_filled_again(machines):
    laptop, server = machines.add("laptop", "server")
    converse(laptop, "s", "one", title="Old title")
    converse(laptop, "deleted", "one")
    machines.settle()
    earlier = machines.database.dump()
    append(laptop, "s", "two")
    laptop.ctl("sessions", "rename", "s", "New title")
    laptop.ctl("sessions", "delete", "deleted", "--yes")
    converse(server, "later", "three")
    machines.settle()
    expected = held(laptop.db)
    with offline(laptop, server):
        machines.database.sql(earlier)
    machines.settle()
    assert "sync_rolled_back" in laptop.findings()
    [third] = machines.add("third")
    assert held(laptop.db) == held(server.db) == held(third.db) == expected

    machines.database.sql("DROP SCHEMA hermesd CASCADE")
    assert "sync init" in laptop.ctl("sync", "now", status=1).stderr
    assert laptop.json("sync", "init", laptop.url)["key"] == machines.key
    machines.settle()
    assert held(machines.add("fourth")[0].db) == expected


def test_a_rollback_is_noticed_by_a_machine_whose_last_round_was_cut_short(machines):
    laptop, server = machines.add("laptop", "server")
    earlier = machines.database.dump()
    machines.database.sql(
        """CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE 'going down'; END$$;
           CREATE TRIGGER fail BEFORE UPDATE OF pulled_seq ON hermesd.machines
           FOR EACH ROW WHEN (NEW.name = 'server') EXECUTE FUNCTION fail()"""
    )
    for name in "abc":
        converse(laptop, name, "text")
        sync_now(laptop)
    server.ctl("sync", "now", status=1)
    with offline(laptop, server):
        machines.database.sql(earlier)
        [third] = machines.add("third")
        converse(third, "after", "the rollback")
        sync_now(third)
    machines.settle()
    assert texts(server, "after") == ["the rollback"]


def test_a_tampered_row_holds_only_its_session(machines):
    [laptop] = machines.add("laptop")
    for session in ("altered", "swapped", "sound"):
        converse(laptop, session, session)
        sync_now(laptop)
    row = "(SELECT session FROM hermesd.sessions ORDER BY seq OFFSET {} LIMIT 1)".format
    machines.database.sql(
        f"""UPDATE hermesd.revisions SET body = set_byte(body, 9, get_byte(body, 9) # 1) WHERE session = {row(0)};
        UPDATE hermesd.revisions SET body = (SELECT body FROM hermesd.revisions WHERE session = {row(2)})
        WHERE session = {row(1)}"""
    )
    [server] = machines.add("server")
    assert list(held(server.db)) == ["sound"] and "altered" in server.findings()["sync_held"]["message"]
    assert len(server.json("sync", "status", status=1)["held"]) == 2
    laptop.ctl("sync", "resend")
    machines.settle()
    assert held(server.db) == held(laptop.db) and "sync_held" not in server.findings()


def test_a_copy_of_a_home_does_not_sync_and_its_jobs_run_once(machines):
    [laptop] = machines.add("laptop")
    job = laptop.json("cron", "create", "every 1h", "report")["id"]
    sync_now(laptop)
    laptop.stop()
    copy = machines.new("copy")
    shutil.copytree(laptop.home, copy.home, symlinks=True, dirs_exist_ok=True)
    assert "is a copy" in copy.start().ctl("sync", "now", status=1).stderr
    machines.join(copy)

    def runs_on():
        return [daemon.name for daemon in machines.all if "cron_jobs_resting" not in daemon.findings()]

    laptop.start()
    copy.ctl("cron", "adopt", job)
    wait_for(lambda: runs_on() == ["copy"])
    with offline(copy):
        assert "machine copy runs the job" in laptop.ctl("cron", "adopt", job, status=1).stderr
        laptop.ctl("cron", "adopt", job, "--force")
    wait_for(lambda: runs_on() == ["laptop"])


def test_sync_follows_a_renamed_profile(machines):
    laptop, server = machines.new("laptop"), machines.new("server")
    for daemon in (laptop, server):
        (daemon.home / "profiles/work").mkdir(parents=True)
        (daemon.home / "profiles/work/config.yaml").touch()
        daemon.start()
    key = laptop.json("-p", "work", "sync", "init", laptop.url)["key"]
    assert "key of the profile work" in server.ctl("sync", "join", server.url, input=key, status=1).stderr
    server.ctl("-p", "work", "sync", "join", server.url, input=key)
    (laptop.home / "profiles/work").rename(laptop.home / "profiles/office")
    wait_for(lambda: laptop.json("-p", "office", "sync", "status", status=None).get("enabled"))
    converse(laptop, "s", "hello", profile="office")
    wait_for(lambda: held(server.home / "profiles/work/state.db"))
