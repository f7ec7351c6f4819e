"""Whatever we parse is either understood or refused with one of our own errors."""

import socket
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import pytest
from support.mutating import mutations

import bide
from bide.cli.config import with_setting
from bide.cli.parsers import instant
from bide.execution.payloads import Signature
from bide.execution.runners.commands import environment_of
from bide.execution.runners.frames import Channel
from bide.extensions import calls, signatures
from bide.extensions.manifests import read_manifest
from bide.extensions.packages import MANIFEST, Package
from bide.model.conditions import parse_condition
from bide.model.policy import Layer
from bide.model.settings import Config
from bide.model.spec import JobSpec
from bide.model.states import Ending
from bide.model.value import from_json
from bide.model.work import Ended, Outcome

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def fuzz(parse, sample, refusals=(bide.BideError,), count=1500):
    parse(sample)
    refused = 0
    for mutated in mutations(sample, count):
        try:
            parse(mutated)
        except refusals:
            refused += 1
        except Exception as error:
            pytest.fail(f"{mutated!r} raised {error!r}")
    assert refused > 0


@pytest.mark.parametrize(
    ("parse", "sample"),
    [
        (lambda text: bide.Cron(text, tz="Europe/Berlin").next_after(NOW), b"*/15 1-3,22 1 jan-jun mon-fri"),
        (lambda text: bide.Cron(text, tz="UTC").describe(), b"0 0 29 2 *"),
        (bide.Every, b"1 hour, 30.5 minutes"),
        (bide.Daily, b"11:30 pm"),
        (lambda text: bide.parse_schedule("weekly", text), b"mon,thu@02:30"),
        (lambda text: bide.At(instant(text, "Asia/Tokyo", NOW)), b"2031-01-31 09:00+01:00"),
        (lambda text: bide.At(instant(text, "Asia/Tokyo", NOW)), b"in 20 days"),
        (parse_condition, b"battery>40"),
        (lambda text: bide.Budget(memory=text), b"1.5 GiB"),
        (lambda text: with_setting(Config(), *text.partition("=")[::2]), b"log-size=1.5 MiB"),
        (lambda text: with_setting(Config(), *text.partition("=")[::2]), b"concurrency=12"),
        (bide.find_zone, b"America/New_York"),
    ],
    ids=lambda value: value if isinstance(value, bytes) else "",
)
def test_what_people_type(parse, sample):
    fuzz(
        lambda given: parse(given.decode(errors="surrogateescape")),
        sample,
        count=60 if parse is bide.find_zone else 600,
    )


def test_job_definitions():
    command = bide.Command(["true"], env={"A": "b"}, inherited={}, cwd="/", ok_exit=[3])
    on = [bide.Every("1h"), bide.Weekly("mon", "2:30", tz="UTC"), bide.Event("e"), bide.Watch("/"), bide.OnAlert()]
    spec = JobSpec("job", command, on=on, when=[bide.BatteryAbove(4)], retry=bide.Fixed(), pool=bide.Pool("p"))
    fuzz(
        lambda given: from_json(msgspec.json.decode(given)),
        msgspec.json.encode(spec.to_json()),
        (bide.BideError, msgspec.DecodeError, UnicodeError),
    )


def test_manifests():
    sample = (Path(__file__).parents[2] / "examples" / "feeds" / MANIFEST).read_bytes()
    sample += (
        b'when = ["mains"]\n[workflows.w]\ncron = "0 1 * * *"\nsteps = [{job = "refresh", event = "e", scope = "a"}]'
    )
    fuzz(lambda given: read_manifest(Package({MANIFEST: given, "feeds.py": b""})), sample)


def test_policies(tmp_path):
    layers = {"device": Layer(signatures.make_key(tmp_path / "key"))}

    def sign(given):
        (tmp_path / "policy").write_bytes(given)
        return signatures.sign(tmp_path / "policy", tmp_path / "key", 0)

    source = b'layer = "device"\nepoch = 2\nmemory = "1GB"\nbackground = ["event"]\nmetered_network = false\ncpu = "1s"'
    fuzz(sign, source, count=500)
    signed = signatures.verify(sign(source), layers, None, 1)

    def verify(given):
        assert signatures.verify(given, layers, None, 1) == signed

    fuzz(verify, sign(source), count=500)


def test_env_files(tmp_path):
    def read(given):
        (tmp_path / "env").write_bytes(given)
        variables = environment_of(bide.Command(["/bin/sh"], env_file=tmp_path / "env"))
        assert not any("=" in name or "\0" in name + value for name, value in variables.items())

    fuzz(read, b"export A=\"b c\" # d\nE='f'\n", count=500)


def test_payloads():
    def function(ctx, n: int, when: datetime, paths: list[Path]):
        pass

    signature = Signature("job", function, 2, {1: lambda old: old})
    sample = signature.encode((1, NOW, [Path("a")]), {}).encode()
    fuzz(lambda given: signature.decode(given, 1), sample, (bide.BideError, msgspec.DecodeError, UnicodeError))


def test_an_extensions_frames():
    sample = b'{"call":"http","method":"GET","url":"http://a","headers":{"a":"b"},"content":"YQ==","json":[1]}'
    fuzz(calls.decode, sample, (ValueError,))


def test_a_workers_frames():
    def first_frame(channel):
        while not (frames := channel.receive()):
            pass
        return frames[0]

    def exchange(send):
        ours, theirs = socket.socketpair()
        with ours, theirs:
            send(theirs)
            theirs.shutdown(socket.SHUT_WR)
            return ours.recv(65536, socket.MSG_PEEK), first_frame(Channel(ours))

    sample, frame = exchange(
        lambda end: Channel(end).send(Ended(1, [Outcome(1, Ending.FAILED, 2, 3, error="oh", effects=["a"])], True))
    )
    assert frame.outcomes[0].error == "oh"
    fuzz(lambda given: exchange(lambda end: end.sendall(given)), sample, (EOFError,))
