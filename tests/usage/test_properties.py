"""The result depends on what the logs hold, and not on when or in what order it is read."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from itertools import pairwise

import psutil
import pytest
from usage import logs
from usage.logs import everything

import bide
from bide.usage import Collector
from bide.usage.reader import file_visit, lines, outbox


def tangled_logs(home, rng):
    """Files full of copies and revisions, and the calls and output that they really stand for."""
    files, outputs, lineage = {}, [], []

    def instant():
        return f"2029-12-{rng.randint(1, 9):02}T{rng.randrange(24):02}:00:00Z"

    def call():
        outputs.append(rng.randint(2, 10**6))
        return f"id{len(outputs)}", outputs[-1]

    sightings = []
    for id, output in (call() for _ in range(12)):
        for seen in (output, *(rng.randint(1, output) for _ in range(rng.randrange(4)))):
            aside, session = rng.random() < 0.3, rng.choice("stu")
            sightings.append(logs.response(id, seen, at=instant(), isSidechain=aside, sessionId=session))
    for number, (request, output) in enumerate(call() for _ in range(6)):  # These went through a relay.
        at, usage = instant(), {"input_tokens": 100 + number}
        for seen in (output, *(rng.randint(1, output) for _ in range(rng.randrange(3)))):
            sightings.append(logs.response("msg_1", seen, at=at, usage=usage, requestId=request))
        for question in range(rng.randrange(3)):
            replay = {"requestId": f"{request} {question}", "isSidechain": True}
            sightings.append(logs.response("msg_1", output, at=instant(), usage=usage, **replay))
    for name in "abc":
        files[logs.transcript(home, name)] = b""
    for sighting in sightings:
        files[logs.transcript(home, rng.choice("abc"))] += logs.text(sighting, logs.prompt(rng.randrange(300)))
    for number in range(6):  # These are migrated forks, each of which names only its parent.
        parent, history, total = rng.choice(lineage[-2:]) if lineage else (None, [], 0)
        history = [{**event, "timestamp": instant()} for event in history]
        for id, output in (call() for _ in range(rng.randint(1, 3))):
            total += output
            history += [logs.usage_record(id, f"t{number}", output)] * rng.randrange(2)
            history += [logs.token_count(total, output, instant())] * rng.randint(1, 2)
        lineage.append((f"t{number}", history, total))
        files[logs.rollout(home, number)] = logs.opening(f"t{number}", forked_from_id=parent) + logs.text(*history)
    replies = [logs.reply(id, seen) for id, output in (call() for _ in range(4)) for seen in (None, output, output)]
    files[logs.chat(home)] = logs.text({"sessionId": "g"}, *replies)
    files[logs.chat(home, project="copy")] = logs.text({"sessionId": "g"}, *replies[:5])
    return files, (len(outputs), sum(outputs))


def read_at_once(home, files, tmp_path):
    for path, data in files.items():
        logs.write(path, data)
    reference = Collector(bide.App("reference", data_dir=tmp_path / "reference"))
    reference.collect()
    rows = everything(reference)
    reference.app.close()
    shutil.rmtree(home)
    return rows


@pytest.mark.parametrize("seed", range(12))
def test_any_split_into_appends(collector, sim, home, tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    files, truth = tangled_logs(home, rng)
    expected = read_at_once(home, files, tmp_path)
    monkeypatch.setattr(lines, "READ", rng.choice((7, 100, 4096)))
    monkeypatch.setattr(file_visit, "WINDOW", rng.choice((300, 2000)))
    monkeypatch.setattr(outbox, "BATCH_SIZE", rng.choice((10, 1000)))
    pieces = {}
    for path, data in files.items():
        logs.write(path)
        ends = [index for index, byte in enumerate(data) if byte == ord("\n")]
        cuts = sorted([0, len(data), *rng.choices(range(len(data) + 1), k=5), *rng.choices([0, *ends], k=2)])
        pieces[path] = [data[start:end] for start, end in pairwise(cuts)]
    while waiting := [path for path, left in pieces.items() if left]:
        logs.append(path := rng.choice(waiting), pieces[path].pop(0))
        if rng.random() < 0.25:
            collector.collect(quick=True)
    assert logs.collected(collector) == truth
    assert everything(collector) == expected
    assert not any(source.skipped for source in collector.sources())


@pytest.mark.parametrize("seed", range(100, 112))
def test_any_order_of_files(collector, sim, home, tmp_path, seed):
    rng = random.Random(seed)
    files, truth = tangled_logs(home, rng)
    expected = read_at_once(home, files, tmp_path)
    for path in rng.sample(list(files), len(files)):
        logs.write(path, files[path])
        collector.collect(quick=True)
        if rng.random() < 0.5:
            path.unlink()
    assert logs.collected(collector) == truth
    assert everything(collector) == expected


EAGER = """
import sys
from bide.cli.default_app import collector
from bide.usage import manual_collection
from bide.usage.reader import outbox
from bide.usage.storage import buckets

outbox.BATCH_SIZE, manual_collection._WORTH_WORKERS = 100, 0
manual_collection._WORTH_FORKS = 0 if sys.argv[1] == "forks" else 2**60
save = buckets.Changes.save

def announcing(*given):
    print(flush=True)  # This is inside a transaction: the calls are written, and their sums and cursors are not.
    save(*given)

buckets.Changes.save = announcing
collector.app.configure(import_path="bide.cli.default_app:app")
collector.collect(workers=sys.argv[1] != "threads")
"""


@pytest.mark.parametrize(("seed", "where"), [(1, "threads"), (2, "forks"), (3, "workers")])
def test_sigkill_at_any_point(collector, corpus, seed, where):
    rng, kills = random.Random(seed), 0
    for _ in range(5):
        with subprocess.Popen([sys.executable, "-c", EAGER, where], stdout=subprocess.PIPE) as process:
            for _ in range(rng.randint(1, 2)):
                process.stdout.readline()
            time.sleep(rng.choice((0, rng.random() * 0.02)))  # This varies the point at which it dies.
            for victim in (*psutil.Process(process.pid).children(recursive=True), process):
                with suppress(ProcessLookupError):
                    os.kill(victim.pid, signal.SIGKILL)
        kills += process.returncode == -signal.SIGKILL
    assert kills
    collector.collect()
    truth = json.loads((corpus / "truth.json").read_text())["totals"]
    for row in collector.report(None, by=["source"]).rows:
        expected = truth.pop(row.labels["source"])
        assert {name: getattr(row, name) for name in expected} == expected
    assert truth == {}
    assert {run.state for run in collector.app.runs()} == {"succeeded"}


TRUNCATING = """
import os, sys
import bide
from bide.usage import manual_collection
from bide.usage import Collector
from bide.usage.adapters.claude import Claude

class Truncating(Claude):
    def read(self, file, visit):
        add = visit.add

        def and_truncate(call):
            add(call)
            os.truncate(file.path, min(os.path.getsize(file.path), 1000))

        visit.add = and_truncate
        super().read(file, visit)

collector = Collector(bide.App("bide"), adapters=[Truncating()])
if __name__ == "__main__":
    import host
    host.collector.app.configure(import_path="host:collector")
    manual_collection._WORTH_WORKERS = 0
    manual_collection._WORTH_FORKS = int(sys.argv[1])
    host.collector.collect(workers=True)
"""


@pytest.mark.parametrize(("worth_forks", "endings"), [(2**60, ["died", "succeeded"]), (0, ["succeeded"])])
def test_a_file_truncated_under_a_mapping_costs_only_that_process(collector, home, tmp_path, worth_forks, endings):
    if not worth_forks and sys.platform != "linux":
        pytest.skip("only Linux parses in forks")
    logs.write(logs.transcript(home), logs.response("a"), *[logs.prompt(1000)] * 1000)
    host = logs.write(tmp_path / "host.py", TRUNCATING.encode())
    subprocess.run([sys.executable, host, str(worth_forks)], check=True)
    (run,) = collector.app.runs()
    assert [receipt.ending for receipt in collector.app.run(run.id).receipts()] == endings
    assert collector.report().totals.calls == 1


REFUSING = """
from bide.cli.default_app import collector
from bide.usage.storage import records
from bide.usage import manual_collection

manual_collection._WORTH_WORKERS, accept, seen = 0, records.accept, []

def refuse_the_first(sql, batch):
    seen.append(batch.standing.state)
    if len(seen) == 1:
        raise OSError("no room")
    return accept(sql, batch)

records.accept = refuse_the_first
collector.app.configure(import_path="bide.cli.default_app:app")
collector.collect(quick=True, workers=True)
print(*seen)
"""


def test_no_batch_follows_one_that_was_refused_while_a_worker_parsed_on(home):
    logs.write(logs.transcript(home), *(logs.response(str(n), 1) for n in range(25_000)))
    done = subprocess.run([sys.executable, "-c", REFUSING], check=True, capture_output=True, text=True)
    assert done.stdout.split() == ["behind", "failed"]
