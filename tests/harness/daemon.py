"""A real hermesd process, driven through hermesctl and through an independent gRPC client."""

import json
import signal
import socket
import subprocess
from pathlib import Path

import grpc
from google.protobuf import descriptor_pool, json_format, message_factory
from google.rpc import error_details_pb2
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from grpc_status import rpc_status

from . import BIN, environment, wait_for

CHANNEL_OPTIONS = [
    ("grpc.default_authority", "localhost"),
    ("grpc.max_receive_message_length", -1),
    ("grpc.use_local_subchannel_pool", 1),
]


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(error.details())
        self.code, info = error.code(), error_details_pb2.ErrorInfo()
        if status := rpc_status.from_call(error):
            status.details[0].Unpack(info)
        self.reason, self.remedy = info.reason, info.metadata.get("remedy", "")


class Replies:
    """A streamed reply, as dictionaries."""

    def __init__(self, call):
        self.call, self.cancel = call, call.cancel

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return as_dict(next(self.call))
        except grpc.RpcError as error:
            raise RpcError(error) from None


def as_dict(message):
    """Field names as in the proto files, enums by name, and every field without presence."""
    result = {}
    for field in message.DESCRIPTOR.fields:
        if field.has_presence and not message.HasField(field.name):
            continue
        value = getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            result[field.name] = {key: plain(field.message_type.fields[1], item) for key, item in value.items()}
        else:
            result[field.name] = [plain(field, item) for item in value] if field.is_repeated else plain(field, value)
    return result


def plain(field, value):
    if field.enum_type:
        return field.enum_type.values_by_number[value].name
    return as_dict(value) if field.message_type else value


class Daemon:
    services = {}

    def __init__(self, home, **env):
        self.home = Path(home)
        self.db = self.home / "state.db"
        self.env = environment(self.home, **env)
        self.log_path = self.home.parent / f"{self.home.name}.log"
        self.process = self.channel = self.socket = None

    def start(self, *args, prefix=(), **env):
        """Return once it answers. `prefix` is a command to run it under."""
        owner = self.home / "hermesd/owner.json"
        with self.log_path.open("ab") as log:
            command = [*map(str, prefix), BIN / "hermesd", *map(str, args)]
            self.process = subprocess.Popen(command, env={**self.env, **env}, stdout=log, stderr=log)

        def listening():
            assert self.process.poll() is None, self.log
            try:
                self.socket = Path(json.loads(owner.read_text())["socket"])
                with socket.socket(socket.AF_UNIX) as probe:
                    probe.connect(str(self.socket))
            except (OSError, ValueError, KeyError):
                return False
            return True

        wait_for(listening)
        self.connect()
        self.rpc("Daemon/GetDaemon")
        return self

    def connect(self):
        if self.channel:
            self.channel.close()
        self.channel = grpc.insecure_channel(f"unix:{self.socket}", CHANNEL_OPTIONS)

    def stop(self, signal_number=signal.SIGTERM):
        """Return the exit status."""
        self.process.send_signal(signal_number)
        return self.process.wait(60)

    def kill(self):
        self.stop(signal.SIGKILL)

    def restart(self):
        self.stop()
        return self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.channel:
            self.channel.close()
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGCONT)
            try:
                self.stop()
            finally:
                self.process.kill()
        elif self.socket:
            self.socket.unlink(missing_ok=True)
        assert "panicked" not in self.log, self.log

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""

    def command(self, *args):
        return [BIN / "hermesctl", *map(str, args)]

    def ctl(self, *args, status=0, input=None, env=None, timeout=120):
        """Run hermesctl and check its exit status, unless `status` is None."""
        done = subprocess.run(
            self.command(*args),
            env={**self.env, **(env or {})},
            input=input or "",
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert status in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}{done.stderr}"
        return done

    def json(self, *args, **options):
        return json.loads(self.ctl("--json", *args, **options).stdout)

    def rpc(self, method, /, requests=None, timeout=120, **fields):
        """Call a method such as `Sessions/ListSessions`. A client stream takes `requests` instead of fields."""
        service, name = method.split("/")
        descriptor = self.service(service).methods_by_name[name]
        request_type, reply_type = map(message_factory.GetMessageClass, (descriptor.input_type, descriptor.output_type))
        kinds = (
            "stream" if streams else "unary" for streams in (descriptor.client_streaming, descriptor.server_streaming)
        )
        call = getattr(self.channel, "_".join(kinds))(
            f"/hermes.v1.{method}", request_type.SerializeToString, reply_type.FromString
        )

        def build(fields):
            return json_format.ParseDict(fields, request_type())

        try:
            reply = call(map(build, requests) if descriptor.client_streaming else build(fields), timeout=timeout)
        except grpc.RpcError as error:
            raise RpcError(error) from None
        return Replies(reply) if descriptor.server_streaming else as_dict(reply)

    def service(self, name):
        """The API is learnt from the daemon's reflection service."""
        if name not in self.services:
            pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(self.channel))
            self.services[name] = pool, pool.FindServiceByName(f"hermes.v1.{name}")
        return self.services[name][1]

    def store(self, name="state.db"):
        """One database's `StoreInfo`, or None."""
        profiles = self.rpc("Profiles/ListProfiles")["profiles"]
        return next((store for profile in profiles for store in profile["stores"] if store["name"] == name), None)

    def findings(self):
        """The open findings by id."""
        return {finding["id"]: finding for finding in self.rpc("Daemon/ListFindings")["findings"]}
