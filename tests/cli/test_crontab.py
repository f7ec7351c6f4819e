import getpass
import os
import random
import subprocess
import time
import tomllib
from pathlib import Path

import pytest
from support.programs import require, run_in_namespaces
from support.project import Project, eventually

import bide
from bide.cli.jobs_file import cron_daemon
from bide.cli.jobs_file.cron_daemon import of_this_machine

TYPICAL = (Path(__file__).parent / "crontab").read_text()


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Puts a file on the machine whose cron is followed, which begins with none."""
    monkeypatch.setattr(cron_daemon, "of_this_machine", lambda: of_this_machine(tmp_path / "machine"))

    def put(name, text=""):
        (path := tmp_path / "machine" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
        return path

    return put


@pytest.fixture
def convert(cli, project, machine):
    os.makedirs(os.environ["HOME"])

    def convert(text, options="", expect=0):
        (project.folder / "tab").write_bytes(text if isinstance(text, bytes) else text.encode())
        convert.said = cli(f"crontab tab {options}", expect=expect)
        (project.folder / "jobs.toml").write_text(cli.out, encoding="utf-8")
        document = tomllib.loads(cli.out)
        convert.env = document.get("defaults", {}).get("env")
        return document.get("jobs", {})

    return convert


def test_a_typical_crontab_becomes_jobs_that_behave_as_they_did(convert, cli, own):
    jobs = convert(TYPICAL)
    assert list(jobs) == [
        *("restic-backup", "restic-forget", "pg_dump", "sync-mail", "find", "certbot-renew", "curl", "start-tunnel"),
        *("mail", "report", "manage-clearsessions", "find-2", "mail-alerts"),
    ]
    for note in ("# Backups", "flock is no longer needed", "timeout is no longer needed", "ping = URL"):
        assert note in convert.said
    assert jobs["pg_dump"]["command"] == "pg_dump notes | gzip > ~/dumps/notes-$(date +%F).sql.gz"
    assert jobs["mail"]["stdin"] == "Joe,\n\nthe bins go out tonight.\n"
    assert jobs["mail-alerts"]["about"] == list(jobs)[2:-1]
    cli("apply jobs.toml")
    dump, report = own.get("pg_dump").spec, own.get("report").spec
    assert (dump.on, dump.essential, dump.concurrency) == ((bide.Cron("0 2 * * *", missed="skip"),), True, 10)
    assert (dump.command.cwd, dump.timeout > bide.Duration.parse("3650d")) == (os.environ["HOME"], True)
    assert (report.on[0].tz, report.command.argv[:2]) == ("America/New_York", ("/bin/bash", "-c"))
    assert own.get("start-tunnel").spec.on == (bide.Boot(),)
    saved_elsewhere = b"\xef\xbb\xbf" + TYPICAL.replace(" * * ", "\t*\t*\t").replace("\n", "\r\n").encode().rstrip()
    assert convert(saved_elsewhere) == jobs


def test_a_line_that_cannot_be_carried_over_is_reported_and_kept(convert):
    lines = [
        b"61 * * * * a",
        b"0 1 * * * ok",
        b"* * * *",
        b'A="x" y',
        b"@daily caf\xe9",
        b"@daily root b",
        b"# caf\xe9",
    ]
    assert list(convert(b"\n".join(lines), expect=1)) == ["ok"]
    reported = [line.split()[2] for line in convert.said.splitlines() if line.startswith("bide: line")]
    assert (reported, "# 61 * * * * a\n" in convert.said) == (["1", "3", "4", "5", "6"], True)
    assert convert(b"#" * 200_000, expect=2) == {}
    assert "the limit is 128 KiB" in convert.said


def test_a_system_crontab_gives_the_lines_of_one_user(convert):
    text = (
        f"17 * * * *\t{getpass.getuser()}\tcd / && run-parts --report /etc/cron.hourly\n@daily www-data php cron.php\n"
    )
    assert list(convert(text, "--system", expect=1)) == ["cron-hourly"]
    assert "line 2 is not carried over: it is run by www-data" in convert.said
    assert convert(text, "--system --user www-data", expect=1) == {
        "cron": {"command": "php cron.php", "cron": "@daily"}
    }


def test_mailto_mails_a_failure_with_its_output(convert, cli, own, project):
    (project.folder / "sendmail").write_text(f'#!/bin/sh\n(echo "$@"; cat) > {project.folder}/notes')
    (project.folder / "sendmail").chmod(0o755)
    convert("MAILTO=me@example.org\n@daily echo 'no $space'; exit 3\nMAILTO=\"\"\n@daily false")
    cli("apply jobs.toml")
    cli(f"set mail-alerts --env PATH={project.folder}:/usr/bin:/bin")
    own.get("echo").now()
    own.get("false").now()
    own.drain()
    assert project.notes()[:2] == ["-i -t", "To: me@example.org"]
    assert ("no $space" in project.notes(), len(own.runs("mail-alerts"))) == (True, 1)


def test_the_owner_is_mailed_by_default_and_a_missing_sendmail_is_named(convert, machine):
    assert list(convert("@daily true")) == ["true"]
    convert("MAILTO=me\n@daily true")
    assert "no sendmail" in convert.said.splitlines()[-2]
    machine("usr/sbin/sendmail")
    mail = convert("MAILFROM=cron-$USER@example.org\n@daily true")["mail-alerts"]["env"]
    assert (mail["MAILTO"], mail["MAILFROM"]) == (getpass.getuser(), f"cron-{getpass.getuser()}@example.org")
    assert "no sendmail" not in convert.said
    assert list(convert('MAILTO=""\n@daily true')) == ["true"]


def test_cronies_additions_are_understood(convert, machine):
    machine("usr/sbin/crond")
    jobs = convert("-5~9 ~ * * mon~mon -n a\n@daily -n -q b 'x\\\\y\\%'\n9~5 * * * * c", expect=1)
    minute, hour, *days = jobs["a"]["cron"].split()
    assert (5 <= int(minute) <= 9, int(hour) < 24, days, jobs["a"]["command"]) == (True, True, ["*", "*", "1"], "a")
    assert (jobs["b"]["command"], convert.env["PATH"]) == ("b 'x\\\\y%'", "/usr/bin:/bin:/usr/sbin:/sbin")
    assert "line 3 is not carried over" in convert.said


def test_on_ubuntu_a_job_keeps_the_systems_path(convert, machine):
    machine("etc/environment", 'PATH="/usr/local/bin:/usr/bin:/snap/bin"\n')
    machine("lib/systemd/system/cron.service", "[Service]\nExecStart=/usr/sbin/cron -f -P $EXTRA_OPTS\n")
    convert("@daily aws s3 sync . s3://notes")
    assert convert.env["PATH"] == "/usr/local/bin:/usr/bin:/snap/bin"


def test_a_job_gets_the_systems_locale(convert, machine):
    machine("etc/environment", "LANG=C")
    machine("etc/default/locale", '#  File generated by update-locale\nLANG="de_DE.UTF-8"\nLC_TIME=en_GB.UTF-8\n')
    convert("@daily date")
    assert (convert.env["LANG"], convert.env["LC_TIME"]) == ("de_DE.UTF-8", "en_GB.UTF-8")


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("0 9 * * 2#3 a", "ran this every week"),
        ("0 9 * * mon,Fri-Sun a", "has no days"),
        ("0 9 * * 6-0 a", "has no days"),
        ("CRON_TZ=Asia/Tokyo\n@daily a", "Bide goes by Asia/Tokyo"),
        ("0 9 * * sun-sun,0-0,5-7 a\nCRON_TZ=Asia/Tokyo\n@reboot b", None),
    ],
)
def test_a_rule_that_debians_cron_ran_at_other_times_is_pointed_out(convert, machine, text, note):
    convert(text)
    assert note in convert.said if note else "Debian" not in convert.said
    machine("usr/sbin/crond")
    convert(text)
    assert "Debian" not in convert.said


def test_times_stay_in_the_machines_zone_though_the_shell_has_another(convert, machine, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    monkeypatch.setattr("tzlocal.get_localzone_name", lambda: "Asia/Tokyo")
    (machine("etc/environment").parent / "localtime").symlink_to(machine("usr/share/zoneinfo/Europe/Berlin"))
    assert (convert("@daily true")["true"]["tz"], convert.env["TZ"]) == ("Europe/Berlin", "Europe/Berlin")


def test_whatever_a_damaged_crontab_becomes_can_be_applied(convert, cli):
    draw = random.Random(1)
    pieces = [
        *"%\\\"'=#*/@~&\t\n\r\x1b\x7f\x85\u2028é",
        "]\n[jobs.x]",
        " ",
        "99",
        "<hidden>",
        "\nA=<hidden>\n",
        "\n=",
        "\n$=1\n",
    ]
    for _ in range(60):
        text = list(TYPICAL.replace("SHELL=/bin/bash", "").replace("America/New_York", "UTC"))
        for _ in range(10):
            place = draw.randrange(len(text))
            text[place : place + draw.randrange(3)] = [draw.choice(pieces)]
        convert("".join(text), expect=(0, 1))
        assert "\x1b" not in convert.said
        cli("apply --dry-run jobs.toml")


ENVIRONMENT = """
F="from pam" # and a comment
export G='$HOME/a b'
#H=1
I=a#b
A=overruled
PATH=/nowhere
SHELL=/nowhere
"""
PROBES = r"""
MAILTO=""
A = two words
B="  quoted"
C=$A:~/x # not a comment
D=a"b"
E=""
T=~/x
U="blank after "
V='"twice"'
LOGNAME=other
@reboot printf '\%s|' "$A" "$B" "$C" "$D" "${E-unset}" "$T" "$PATH" "$SHELL" "$PWD" "$LOGNAME" > out/variables
@reboot printf '\%s|' "$F" "$G" "$H" "$I" "$U" "$V" > out/environment
@reboot cat > out/input%a\%b%%c\\d\e\\%f
@reboot cat > out/nothing%
@reboot printf '\%s|' 'a\\b' 'c\d' 'e\\\%' > out/escapes # a comment to the shell
A=later
SHELL=/bin/bash
@reboot echo "$A ${BASH_VERSION:+bash}" > out/later
"""


def under_cron_and_bide(folder, cron, shim):
    """Cron sees only the files that are mounted here, and takes this folder for root's home."""
    home = Path(folder, "home")
    (out := home / "out").mkdir(parents=True)
    (etc := Path(folder, "etc", "pam.d")).mkdir(parents=True)
    rules = "".join(f"{part} required pam_permit.so\n" for part in ("auth", "account", "session"))
    (etc / "cron").write_text(f"{rules}session required pam_env.so conffile=/dev/null\n")
    (etc.parent / "environment").write_text(ENVIRONMENT)
    subprocess.run(["mount", "--bind", etc.parent / "environment", "/etc/environment"], check=True)
    if os.path.isdir("/lib/systemd/system"):  # This cron is started here, and not as the machine's unit says.
        subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/lib/systemd/system"], check=True)
    (etc.parent / "passwd").write_text(f"root:x:0:0::{home}:/bin/sh\n")
    (etc.parent / "group").write_text("root:x:0:\n")
    for place in ("/run", "/var/spool"):
        subprocess.run(["mount", "-t", "tmpfs", "tmpfs", place], check=True)
    os.makedirs("/var/spool/cron/crontabs")
    (tab := Path("/var/spool/cron/crontabs/root")).write_text(PROBES)
    tab.chmod(0o600)

    def written():
        eventually(
            lambda: len(list(out.iterdir())) == 6 and sum(bool(path.stat().st_size) for path in out.iterdir()) == 5
        )
        time.sleep(0.2)
        return {path.name: (path.read_text(), path.unlink())[0] for path in list(out.iterdir())}

    os.environ["LOGNAME"] = "root"
    project = Project(home)
    (home / "jobs.toml").write_text(project.bide("crontab", tab).rpartition("6 jobs")[0])
    project.bide("apply", "jobs.toml")
    app = bide.App("bide")
    app.finish([app.get(spec.name).now() for spec in app.definitions()])
    ours = written()
    subprocess.run(["mount", "--bind", etc.parent, "/etc"], check=True)
    with subprocess.Popen([cron, "-f"], env={"LD_PRELOAD": shim}) as daemon:
        try:
            theirs = written()
        finally:
            daemon.kill()
    assert ours == theirs, (ours, theirs)


def test_commands_get_what_debians_cron_gives_them(tmp_path):
    # Cron sets a job's groups, which a user namespace does not allow, so those calls do nothing here.
    source, shim = "int initgroups() { return 0; } int setgroups() { return 0; }", tmp_path / "groups.so"
    subprocess.run([require("gcc"), "-shared", "-w", "-xc", "-", "-o", shim], input=source, text=True, check=True)
    run_in_namespaces(
        under_cron_and_bide, tmp_path, require("cron"), shim, more=["--pid", "--fork", "--mount-proc", "--kill-child"]
    )
