"""The guide "From cron to Bide", followed block by block under a real systemd, with real restic."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import systemd
from support.programs import require
from support.project import Project, eventually
from support.receiver import receiving

import bide

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="systemd is Linux's")

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs/guides/from-cron.md").read_text()
BLOCKS = {kind: re.findall(rf"^```{kind}\n(.*?)^```", GUIDE, re.DOTALL | re.MULTILINE) for kind in ("sh", "toml")}


def shell(script):
    done = subprocess.run(["sh", "-ec", script], cwd=Path.home(), capture_output=True, text=True)
    assert done.returncode == 0, (script, done.stdout, done.stderr)
    return done.stdout


def set_up_the_machine(restic):
    """Its crontab, its disk and its network are those of these namespaces alone."""
    systemd.prepare()
    (tools := Path.home() / "tools").mkdir()
    (tools / "bide").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m bide "$@"')
    (tools / "bide").chmod(0o755)
    (tools / "loginctl").symlink_to(require("true"))  # These namespaces have no logind.
    os.environ["PATH"] = f"{tools}:{os.environ['PATH']}"
    # The other lines of the crontab name programs that must not run here, should their minute come.
    typical = (ROOT / "tests/cli/crontab").read_text().replace("disk/restic", "/mnt/backup/restic")
    (Path.home() / "tab").write_text(typical.replace("/usr/local/bin:/usr/bin:/bin", f"{tools}"))
    (tools / "restic").symlink_to(restic)
    shell(f"""
        {require("ip")} link set lo up
        mount -t tmpfs tmpfs /mnt; mount -t tmpfs tmpfs /var/spool
        mkdir -p /mnt/backup /var/spool/cron/crontabs notes disk
        cp tab /var/spool/cron/crontabs/root
        echo hello > notes/a.txt; echo secret > .restic-password
        restic init -q -r disk/restic -p .restic-password
    """)
    systemd.allow(
        *(form["name"] for form in json.loads(shell("bide service status --json")).values() if isinstance(form, dict))
    )


def follow_the_guide(restic):
    set_up_the_machine(restic)
    convert, install, notify, try_it, look = BLOCKS["sh"]
    app, jobs = bide.App("bide"), Path.home() / "jobs.toml"
    with systemd.logged_in(), receiving() as receiver:
        shell(convert)
        assert BLOCKS["toml"][0] in jobs.read_text()
        assert "Resident from login: on" in shell(install)
        assert (len(app.definitions()), os.listdir("/var/spool/cron/crontabs")) == (13, [])
        shell(notify.replace("ntfy://", f"json://{receiver.address}/"))
        old = re.compile(r"\[jobs.restic-backup\].*?\[jobs.restic-forget\].*?\n\n", re.DOTALL)
        improved = BLOCKS["toml"][1].replace("env = {", f'env = {{ PATH = "{os.path.dirname(restic)}",')
        jobs.write_text(old.sub(lambda _: f"{improved}\n", jobs.read_text()))
        assert "Waiting for a disk at /mnt/backup: nothing is mounted there." in shell(try_it)

        shell("mount --bind disk /mnt/backup")
        eventually(lambda: app.runs("restic-forget", state="succeeded"), seconds=60)
        assert re.search(r"snapshot \w+ saved", shell(look))
        assert shell("restic dump -r disk/restic -p .restic-password latest notes/a.txt") == "hello\n"

        shell("echo mistaken > .restic-password")
        assert "wrong password" in Project(Path.home()).bide("now", "restic-backup", expect=1)
        (alert,) = eventually(lambda: [body for body in receiver.bodies if body["title"].startswith("restic-backup")])
        assert "failed: exited with code" in alert["message"]
        assert "Fatal: wrong password or no key found" in alert["message"]
        assert len(app.runs("restic-forget")) == 1
        shell("bide service uninstall")


def test_a_crontab_is_brought_over_and_its_backup_waits_for_the_disk_and_reports_its_failure():
    require("crontab")
    require("openssl")
    systemd.run_with_systemd(follow_the_guide, require("restic"))
