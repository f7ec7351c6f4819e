"""Input past a stated limit is refused, by a process that would die if it took much memory or time over it."""

import gzip
import io
import os
import subprocess
import sys
from pathlib import Path

import msgspec
import psutil
import pytest
from support.programs import python_command
from usage import more_logs as more
from usage.logs import write

import bide
from bide.cli.config import with_setting
from bide.cli.jobs_file import crontabs, reader
from bide.execution.runners.env_files import read_env_file
from bide.extensions import signatures
from bide.extensions.manifests import read_manifest
from bide.extensions.packages import MANIFEST, Package
from bide.extensions.settings import Setting
from bide.model.settings import Config
from bide.usage import Collector
from bide.usage.exchange import export_file

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")

MIB = 2**20
SPARE_MEMORY, SPARE_CPU_SECONDS = 100 * MIB, 20
HEADER = b'{"type":"bide-usage","version":1}\n'


def set_caps(memory):
    import resource

    process = psutil.Process()
    resource.setrlimit(resource.RLIMIT_AS, (process.memory_info().vms + memory, -1))
    resource.setrlimit(resource.RLIMIT_CPU, (int(sum(process.cpu_times()[:2])) + SPARE_CPU_SECONDS, -1))


def refused(words, read, *arguments):
    with pytest.raises(bide.InvalidInput, match=words):
        read(*arguments)


def saved(content):
    return str(write(Path("input"), content))


def sparse(path, size):
    """One endless line, which takes no room on the disk."""
    os.truncate(write(Path(path), b""), size)
    return str(path)


def files_that_people_name():
    set_caps(SPARE_MEMORY)
    os.mkfifo("pipe")
    for read in (
        lambda path: crontabs.convert(path, False, None),
        lambda path: read_env_file(path, {}),
        lambda path: signatures.sign(path, "key", 0),
    ):
        refused("too large", read, sparse("endless", 2**33))
        refused("too large", read, "/dev/zero")
        refused("a pipe", read, "pipe")
    refused("too large", reader.read, "endless")
    refused("too large", Package.read, "endless")
    for special in ("pipe", "/dev/zero"):
        refused("no regular file", reader.read, special)
        refused(f"has no {MANIFEST}", Package.read, special)
    refused("too many lines", crontabs.convert, saved(b"@daily true\n" * 501), False, None)
    refused("the limit is 1,000", reader.read, saved(b"".join(b"[jobs.j%d]\n" % n for n in range(1001))))
    doubling = b"A=" + b"x" * 1000 + b"\n" + b"A=$A$A\n" * 60
    refused("larger than 1 MiB", read_env_file, saved(doubling), {})


def toml_that_is_costly_to_parse():
    set_caps(SPARE_MEMORY)
    for read in (
        lambda content: reader.read(saved(content)),
        lambda content: read_manifest(Package({MANIFEST: content})),
        lambda content: signatures.sign(saved(content), "key", 0),
    ):
        for deep in (b"a." * 30_000 + b"a = 1", b'"a" . ' * 10_000 + b"a = 1", b"a = " + b"[" * 30_000):
            refused("line 2 is nested more than 32 deep", read, b"# a.b\n" + deep)
        refused("line 1 has a key or a number of over", read, b"[settings.history]" + b"0xF" * 20_000)
    refused("a number of over", reader.read, saved(b"settings.history = 0x" + b"F" * 20_000))
    for unclosed in (b'"', b"'", b'"""', b"'''"):
        refused("not valid TOML", reader.read, saved(b"a = " + unclosed + b'\\"' * 400_000))


def packages_and_settings():
    signatures.make_key("key")
    key, magic = signatures.read_key("key"), b"bide extension 1\0"
    count = 1_100_000
    body = b"\xdf" + count.to_bytes(4) + b"".join(b"\xa5%05x\xc4\0" % (n % 2**20) for n in range(count))
    crowded = magic + key.public_key().public_bytes_raw() + key.sign(magic + body) + body
    set_caps(40 * MIB)
    refused("over 1,000 files", Package.read, crowded)
    refused("damaged", Package.stored, msgspec.msgpack.encode({MANIFEST: b""})[:-2] + b"\x91" * MIB)
    refused("too large", read_manifest, Package({MANIFEST: b"#" * MIB}))
    write(Path("folder", MANIFEST), b"")
    sparse("folder/endless.py", 2**33)
    refused("too large", Package.read, "folder")
    os.remove("folder/endless.py")
    os.mkfifo("folder/pipe.py")
    refused("special file", Package.read, "folder")
    refused("too long", Setting("number").parse, "9" * MIB, "it")
    for name in ("concurrency", "history", "log-size"):
        refused(f"^{name} is too long: the limit is 100 characters$", with_setting, Config(), name, "9" * MIB)


def usage_exports():
    def read(*members):
        list(export_file.read(io.BytesIO(b"".join(members)), "it"))

    header, blanks = gzip.compress(HEADER), gzip.compress(b" " * MIB)
    chunk = gzip.compress(b'{"type":"chunk","links":[[1,2]]}\n')
    links = gzip.compress(b'{"type":"chunk","links":[' + b"[1,2]," * 2_500_000 + b"[1,2]]}\n")
    set_caps(SPARE_MEMORY)
    refused("past the limits", read, header, blanks * 4000)
    refused("unpacks to far more", read, header, (blanks + chunk) * 4000)
    refused("50,000 lines", read, header, gzip.compress(b'{"type":"chunk"}\n' * 100_000) * 1000)
    refused("200,000 lists", read, header, links)
    refused("damaged", read, header, gzip.compress(b'{"type":"chunk","x":' + b"[" * 100_000))
    os.mkfifo("pipe")
    for special in ("pipe", "/dev/zero"):
        refused("is not a file", Collector(bide.App("bide")).import_calls, special)


def agents_files():
    home, collector = Path.home(), Collector(bide.App("bide"))
    endless = more.compress(b" " * MIB) * 150
    write(more.pi_session(home, "good"), more.pi_header(), more.pi_message("a", 10))
    os.mkfifo(more.pi_session(home, "pipe"))
    more.pi_session(home, "device").symlink_to("/dev/zero")
    write(more.qwen_chat(home), b'{"usageMetadata":1,"x":' + b"[" * 100_000 + b"\n")
    sparse(more.kimi_wire(home), 150 * MIB)
    sparse(more.root(home, "roo") / "tasks" / "t" / "ui_messages.json", 2**33)
    os.mkfifo(more.root(home, "roo").parents[1] / "settings.json")
    events = [more.openclaw_event(0, b"", packed=True) | {"event_zstd": endless}]
    archives = [{"session_id": "a", "archive_blob": more.compress(b"\n" * MIB) * 4000}]
    more.openclaw(home, transcript_events=events, session_transcript_archives=archives)
    set_caps(400 * MIB)  # Most of this is the stacks of threads.
    skipped = {source.name: len(source.skipped) for source in collector.collect()}
    assert skipped == {"pi": 0, "qwen": 1, "kimi": 1, "roo": 1, "openclaw": 1}
    assert collector.report().totals.output == 10
    collector.app.close()


@pytest.mark.parametrize(
    "case", [files_that_people_name, toml_that_is_costly_to_parse, packages_and_settings, usage_exports, agents_files]
)
def test_under_a_cap_on_memory(case, tmp_path):
    # With the agents' variables gone, only the temporary home is read. Each arena of malloc would count as 64 MiB.
    env = {name: os.environ[name] for name in ("PATH", "HOME", "BIDE_HOME")} | {"MALLOC_ARENA_MAX": "1"}
    done = subprocess.run(python_command(case), cwd=tmp_path, env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr[-3000:]
