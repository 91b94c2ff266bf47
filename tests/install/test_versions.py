"""Clients and daemons of different releases."""

from concurrent.futures import ThreadPoolExecutor

import grpc


class OldDaemon(grpc.GenericRpcHandler):
    """Says that it is version 0.0.1, and has no other call."""

    def __init__(self):
        self.calls = []

    def service(self, details):
        self.calls.append(details.method)
        if details.method == "/hermes.v1.Daemon/GetDaemon":
            return grpc.unary_unary_rpc_method_handler(lambda *_: b"\x0a\x07\x0a\x050.0.1")


def test_a_new_client_asks_for_a_restart_and_does_not_do_it(machine, tmp_path_factory):
    socket, old = tmp_path_factory.mktemp("s") / "old.sock", OldDaemon()
    server = grpc.server(ThreadPoolExecutor(2), [old])
    server.add_insecure_port(f"unix:{socket}")
    server.start()
    try:
        complaint = machine.ctl("--socket", socket, "sessions", "list", status=1).stderr
        assert "older" in complaint and "hermesctl daemon restart" in complaint
        status = machine.ctl("--socket", socket, "daemon", "status")
        assert "0.0.1" in status.stdout and "hermesctl daemon restart" in status.stderr
    finally:
        server.stop(None)
    assert len(old.calls) <= 3 and not any("Stop" in call for call in old.calls)


def test_fields_that_one_side_lacks_are_no_obstacle(daemon):
    list_sessions = daemon.channel.unary_unary("/hermes.v1.Sessions/ListSessions")
    daemon.rpc("Sessions/CreateSession", session_id="known-to-both", source="cli")
    field_1000 = b"\xc0\x3e\x01"
    assert b"known-to-both" in list_sessions(b"")
    assert list_sessions(field_1000) == list_sessions(b"")
