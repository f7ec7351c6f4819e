"""The processes under test, and what can be done to them."""

import errno
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import psycopg
from support.postgres import find_programs

import bide

HERE = Path(__file__).parent
ROLES = {"worker": "runtime.worker", "guardian": "guardian"}
SIGNALS = (signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM)


class Owners:
    """Two of `bide run`, restarted as a supervisor would. On SQLite one of them stands by."""

    def __init__(self, folder, store, variables):
        self.log = folder / "owners.log"
        self._log = self.log.open("a")
        self._env = {**os.environ, **variables, "CHAOS_STORE": store}
        self.processes, self.signalled, self.crashes = [], set(), []
        self._offspring = set()

    def keep_running(self):
        for process in [process for process in self.processes if process.poll() is not None]:
            self.processes.remove(process)
            if process.pid not in self.signalled:
                last_words = [line for line in self.log.read_text().splitlines() if line.startswith("bide: ")][-1:]
                # An owner that finds the disk full as it starts says so and ends. One that is running must wait.
                if process.returncode != 1 or "disk is full" not in "".join(last_words):
                    self.crashes.append((process.returncode, last_words))
        while len(self.processes) < 2:
            argv = [sys.executable, "-m", "bide", "--app", "jobs:app", "run", "--concurrency", "8", "--processes", "2"]
            self.processes.append(subprocess.Popen(argv, cwd=HERE, env=self._env, stdout=self._log, stderr=self._log))

    def find(self, role):
        found = []
        for process in self.processes:
            with suppress(psutil.Error):
                owner = psutil.Process(process.pid)
                children = owner.children()
                self._offspring.update(children)
                if role == "owner":
                    found.append(owner)
                else:
                    found += (child for child in children if ROLES[role] in " ".join(child.cmdline()))
        return found

    def close(self):
        self.find("owner")
        for process in self.processes:
            process.kill()
            process.wait()
        for child in self._offspring:
            with suppress(psutil.Error):
                child.kill()
        self._log.close()


class Faults:
    """Each is a function that returns whether it found something to hit. Those that last are undone by `mend`."""

    def __init__(self, chance, owners, app, folder):
        self.chance, self.owners, self.app, self.folder = chance, owners, app, folder
        self._mending = []
        self.kinds = {
            f"{number.name} {role}": partial(self.signal, role, number)
            for role in ("owner", *ROLES)
            for number in SIGNALS
        }
        self.kinds["poison run"] = self.poison

    def lasting(self, undo, longest=3.0):
        """The longest outlast a lease."""
        self._mending.append((time.monotonic() + self.chance.choice([0.1, 0.2, 0.4, longest]), undo))
        return True

    def mend(self, everything=False):
        for fault in [fault for fault in self._mending if everything or fault[0] <= time.monotonic()]:
            self._mending.remove(fault)
            with suppress(psutil.Error):
                fault[1]()

    def signal(self, role, number):
        if not (found := self.owners.find(role)):
            return False
        victim = self.chance.choice(found)
        with suppress(psutil.Error):
            victim.send_signal(number)
        if number == signal.SIGSTOP:
            return self.lasting(victim.resume)
        self.owners.signalled.add(victim.pid)
        return True

    def poison(self):
        with suppress(bide.StoreError):
            return bool(self.app.get("child").enqueue(-1, poison=True))
        return False


class SqliteFaults(Faults):
    def __init__(self, *arguments, disk, copy_folder):
        """`disk` is the store's folder, if that is a small file system of its own."""
        super().__init__(*arguments)
        self._disk, self._copy_folder = disk, copy_folder
        self.kinds |= {"backup": self.back_up, "copy of the folder": self.copy}
        if disk:
            self.kinds["full disk"] = self.fill_disk

    def back_up(self):
        with suppress(bide.StoreBusy):
            self.app.backup(self.folder / "backup.db")
            return True
        return False

    def copy(self):
        self._copy_folder(self.folder / "disk")
        return True

    def fill_disk(self):
        filler = self._disk / "filler"
        with filler.open("ab", buffering=0) as file:
            size = 1 << 28
            while size >= 4096:
                try:
                    os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, size)
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
                    size //= 2
        return self.lasting(partial(filler.unlink, missing_ok=True), 1.0)


class PostgresFaults(Faults):
    """A server whose log has no room stops, which is the restart. The full disk here is the error for a full table."""

    def __init__(self, *arguments, server, link, url):
        super().__init__(*arguments)
        self._server, self._link, self._url = server, link, url
        self._execute("""CREATE TABLE full_until (instant timestamptz);
            CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN
                IF (SELECT max(instant) FROM full_until) > clock_timestamp() THEN RAISE disk_full; END IF;
                RETURN NULL;
            END';
            CREATE TRIGGER refuse BEFORE INSERT OR UPDATE ON bide_runs EXECUTE FUNCTION refuse()""")
        self.kinds |= {
            "server restart": self.restart,
            "slow link": self.slow_down,
            "cut link": self.cut,
            "frozen link": self.freeze,
            "full disk": self.fill_disk,
            "backup": self.back_up,
        }

    def _execute(self, statement):
        with psycopg.connect(self._url, autocommit=True) as connection:
            connection.execute(statement)

    def restart(self):
        self._server.stop()
        self._server.start()
        return True

    def slow_down(self):
        self._link.delay = 0.03
        return self.lasting(partial(setattr, self._link, "delay", 0))

    def cut(self):
        self._link.cut()
        return True

    def freeze(self):
        self._link.freeze()
        return self.lasting(self._link.thaw)

    def fill_disk(self):
        self._execute(f"INSERT INTO full_until VALUES (now() + '{self.chance.choice([0.2, 1])} seconds')")
        return True

    def back_up(self):
        subprocess.run([find_programs() / "pg_dump", self._url], check=True, stdout=subprocess.DEVNULL)
        return True
