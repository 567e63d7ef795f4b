"""Who may call the server, where it listens, and what its errors give away."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
import typer

import state_store
from state_store import BackendError, ConfigurationError, StateStoreError, connect
from state_store.cli import serve
from state_store_server import errors
from state_store_server.access import Access
from state_store_server.calls import route
from state_store_server.proto import blockdb_pb2 as pb
from state_store_server.writes import Results
from tests.support.server_requests import TABLES, block, migrated, outcome, refusal
from tests.support.servers import HOST, program
from tests.support.servers.grpc import Client, Served, environment

TOKEN = "synthetic-token-0123456789"
BEARER = [("authorization", f"Bearer {TOKEN}")]
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds a store, a token and a self-signed certificate."""
    folder = tmp_path_factory.mktemp("access")
    migrated(folder / "state.db")
    (folder / "token").write_text(TOKEN + "\n")
    command = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=localhost"
    names = f"subjectAltName=DNS:localhost,IP:{HOST}"
    subprocess.run([program("openssl"), *command.split(), "-addext", names], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    options = ["--tls-cert", folder / "cert.pem", "--tls-key", folder / "key.pem"]
    options += ["--token-file", folder / "token"]
    with Served(folder / "state.db", *options, certificate=folder / "cert.pem") as server:
        yield server


def failure_to_start(folder, *words):
    command = [sys.executable, "-m", "state_store.cli", "serve", *words]
    env = environment() | {"XDG_STATE_HOME": str(folder)}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    return line


@pytest.mark.parametrize("header", [None, TOKEN, f"Basic {TOKEN}", f"Bearer {TOKEN}0", "Bearer"])
def test_every_call_without_the_token_is_refused(server, header):
    services = pb.DESCRIPTOR.services_by_name.values()
    calls = [f"/{it.full_name}/{call.name}" for it in services for call in it.methods]
    calls += ["/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch"]
    calls += ["/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"]
    metadata = header and [("authorization", header)]
    codes = {outcome(server.channel.unary_stream(it), b"", metadata=metadata)[0] for it in calls}
    assert codes == {"UNAUTHENTICATED"}


def test_the_token_over_tls_lets_python_and_grpcurl_in(server, folder):
    assert server.writes.ApplyBlock(block(1), metadata=BEARER).job_id
    trusting = ["-cacert", folder / "cert.pem"]
    assert "Unauthenticated" in server.grpcurl("list", flags=trusting).stderr
    listed = server.grpcurl("list", flags=[*trusting, "-H", f"authorization: Bearer {TOKEN}"])
    assert "blockdb.v1.ReadService" in listed.stdout
    plain = Client(server.address).reads.GetStore
    assert outcome(plain, pb.GetStoreRequest(), metadata=BEARER)[0] == "UNAVAILABLE"


def test_the_token_is_in_no_error_and_no_log(server):
    error = refusal(server.reads.GetRow, pb.GetRowRequest(table_id=TOKEN), metadata=BEARER)
    assert "there is no table '***'" in error.details()
    assert TOKEN not in server.log.read_text()


def test_the_token_can_come_from_the_environment(path):
    with Served(migrated(path), env={"STATE_STORE_SERVER_TOKEN": TOKEN}) as server:
        assert outcome(server.reads.GetStore, pb.GetStoreRequest())[0] == "UNAUTHENTICATED"
        assert server.reads.GetStore(pb.GetStoreRequest(), metadata=BEARER).tables


@pytest.mark.parametrize("listen", ["0.0.0.0:19002", "[::]:19002", "192.0.2.1:19002"])
def test_an_address_beyond_loopback_needs_both_a_token_and_tls(listen):
    """Making an `Access` opens no socket."""
    tls = {"certificate": Path("cert.pem"), "key": Path("key.pem")}
    for half in {}, {"token": TOKEN}, tls:
        with pytest.raises(ConfigurationError, match="beyond loopback"):
            Access(listen, **half)
    assert TOKEN not in repr(Access(listen, TOKEN, **tls))


def test_the_command_refuses_such_an_address_before_it_opens_the_store(folder):
    """There is no such store, so nothing would be bound even if the check were gone."""
    assert "beyond loopback" in failure_to_start(folder, "missing.db", "--listen", "0.0.0.0:0")


@pytest.mark.parametrize("listen", [":19002", "19002", "a.invalid:1", "unix:1", "127.0.0.1:65536"])
def test_only_an_ip_address_and_a_port_can_be_listened_on(listen):
    with pytest.raises(ConfigurationError, match="give an IP address"):
        Access(listen)


@pytest.mark.parametrize("token", ["", "short", "sixteen or more, with spaces"])
def test_an_empty_or_weak_token_is_an_error_and_not_an_open_door(token):
    with pytest.raises(ConfigurationError, match="token"):
        Access("localhost:0", token)


def test_a_port_in_use_is_an_error(server, folder):
    assert "port is in use" in failure_to_start(folder, "state.db", "--listen", server.address)


def test_a_key_that_is_not_one_is_named(folder):
    options = "--listen", f"{HOST}:0", "--tls-cert", "cert.pem", "--tls-key", "token"
    assert "not a PEM certificate" in failure_to_start(folder, "state.db", *options)


@pytest.mark.parametrize("option", ["staging", "kafka"])
def test_an_empty_option_is_not_taken_for_its_default(tmp_path, option):
    with pytest.raises(typer.BadParameter, match="cannot be empty"):
        serve.serve(str(tmp_path / "none.db"), **{option: ""})


def test_kafka_settings_that_are_not_text_are_named_and_not_shown(tmp_path):
    (file := tmp_path / "settings").write_bytes(b"sasl.password=\xff")
    with pytest.raises(ConfigurationError, match=r"settings is not UTF-8 text$"):
        serve._settings(file)


def test_every_error_of_the_store_has_a_status():
    exported = (getattr(state_store, name) for name in state_store.__all__ if "Error" in name)
    assert [it for it in exported if not errors.CODES.keys() & it.__mro__] == [StateStoreError]
    assert errors.code_of(BackendError("")) is grpc.StatusCode.INTERNAL
    assert errors.code_of(BackendError("", retryable=True)) is grpc.StatusCode.UNAVAILABLE
    lost = state_store.CommitUnknownError("", retryable=True)
    assert errors.code_of(lost) is grpc.StatusCode.UNKNOWN


def test_an_unexpected_error_goes_to_the_log_and_not_to_the_client(caplog):
    class Broken:
        def subscribe(self, request, context):
            raise KeyError("private")

    server = grpc.server(ThreadPoolExecutor(1), [route("SubscribeService", Broken(), str)])
    address = Access(f"{HOST}:0").bind(server)
    server.start()
    error = refusal(Client(address).feed.Subscribe, pb.SubscribeRequest())
    server.stop(None).wait()
    assert error.code() is grpc.StatusCode.INTERNAL
    assert "private" not in error.details() and "private" in caplog.text


def test_only_the_newest_results_are_remembered():
    results = Results(2)
    with connect("memory://", TABLES) as store:
        store.migrate()
        with store.writer() as writer:
            made = [writer.apply_block(state_store.Block(n)) for n in range(3)]
    for result in made:
        results.add(result)
    assert results.get(made[1].job_id) is made[1]
    with pytest.raises(errors.UnknownJobError):
        results.get(made[0].job_id)


def test_the_stubs_match_the_proto(tmp_path):
    outputs = [f"--{kind}_out={tmp_path}" for kind in ("python", "pyi", "grpc_python")]
    command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", *outputs, pb.DESCRIPTOR.name]
    subprocess.run(command, cwd=ROOT, check=True)
    fresh, committed = (
        {file.name: file.read_text() for file in top.glob("state_store_server/proto/*_pb2*")}
        for top in (tmp_path, ROOT)
    )
    assert len(fresh) == 3 and committed == fresh, "run: make stubs"
