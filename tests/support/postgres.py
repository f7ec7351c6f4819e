"""A PostgreSQL server of our own, on loopback, for the tests and the benchmark."""

import os
import shutil
import socket
import subprocess
import tempfile
from itertools import count
from pathlib import Path

import psycopg

PASSWORD = "pa55-word-marker"


def find_programs():
    debians = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: int(path.parts[-3]))
    initdb = debians[-1] if debians else shutil.which("initdb")
    return initdb and Path(initdb).parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Postgres:
    def __init__(self, **settings):
        self._programs, self.port = find_programs(), free_port()
        self._user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        self._folder = Path(tempfile.mkdtemp(prefix="bide-postgres-"))
        self._numbers = count(1)
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "-U", "bide", "-A", "password", "--pwfile", "password", "-E", "UTF8", "--no-sync")
        settings = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": "", **settings}
        with (self._folder / "data" / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())

    def _run(self, program, *arguments):
        argv = [self._programs / program, "-D", "data", *arguments]
        subprocess.run(argv, cwd=self._folder, user=self._user, check=True, stdout=subprocess.DEVNULL)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        self._run("pg_ctl", "-l", "log", "-w", "start")

    def stop(self):
        """As in a crash."""
        if (self._folder / "data" / "postmaster.pid").exists():
            self._run("pg_ctl", "-m", "immediate", "-w", "stop")

    @property
    def pid(self):
        return int((self._folder / "data" / "postmaster.pid").read_text().split()[0])

    def url(self, database="postgres"):
        return f"postgresql://bide:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def _create(self, kind):
        name = f"store{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE {kind} {name}")
        return name

    def new_store(self):
        """The address of an empty schema."""
        return f"{self.url()}?options=-csearch_path%3D{self._create('SCHEMA')}"

    def new_database(self):
        return self.url(self._create("DATABASE"))
