import os
import random
import re
import subprocess
import sys
import tomllib

import pytest
from support.project import eventually

import bide
from bide.cli.options import OPTIONS

JOBS = """\
[settings]
concurrency = 2
log-size = "1MiB"

[defaults]
tz = "UTC"
attempts = 2
env = { LEVEL = "3" }

[jobs.backup]
command = ["echo", "~/notes"]
daily = ["2:30", "14:30"]
env = { TOKEN = "hunter2" }

[jobs.prune]
command = "echo 'a b'"
after = "backup"
cwd = "data"
attempts = false

[jobs.tick]
command = "date > stamp"
shell = true
every = "1h"
"""


@pytest.fixture
def jobs_file(project):
    (project.folder / "dotfiles" / "data").mkdir(parents=True)
    (path := project.folder / "dotfiles" / "jobs.toml").write_text(JOBS)
    return path


def specs(app):
    return {spec.name: spec for spec in app.definitions()}


def test_apply_makes_the_jobs_and_the_second_time_changes_nothing(cli, own, jobs_file, monkeypatch):
    preview = cli("apply --dry-run", jobs_file)
    assert ("+ backup" in preview, "+ concurrency = 2" in preview, "hunter2" in preview) == (True, True, False)
    assert specs(own) == {}
    cli("apply", jobs_file)
    backup, prune, tick = specs(own).values()
    assert backup.command.argv == ("echo", os.path.expanduser("~/notes"))
    assert (backup.command.env, backup.command.cwd) == ({"LEVEL": "3", "TOKEN": "hunter2"}, str(jobs_file.parent))
    assert backup.on == (bide.Daily("2:30", tz="UTC"), bide.Daily("14:30", tz="UTC"))
    assert (prune.command.argv, prune.command.cwd) == (("echo", "a b"), str(jobs_file.parent / "data"))
    assert (prune.on, prune.retry, tick.max_attempts) == ((bide.After("backup"),), None, 2)
    monkeypatch.setenv("PATH", f"/elsewhere:{os.environ['PATH']}")
    jobs_file.write_bytes(b"\xef\xbb\xbf" + JOBS.replace("\n", "\r\n").encode())
    assert cli("apply", jobs_file) == "Nothing to change.\n"


def test_a_change_is_shown_and_keeps_deadlines_and_history(cli, own, jobs_file):
    cli("apply", jobs_file)
    own.finish([own.get("tick").now()])
    before = own.get("tick").info().next_times
    jobs_file.write_text(JOBS.replace("hunter2", "hunter3") + 'timeout = "5m"\n')
    assert cli("apply", jobs_file).startswith(
        '~ backup\n    ~ env.TOKEN has a new value\n~ tick\n    + timeout = "5m"\nApplied.'
    )
    assert (own.get("tick").info().next_times, [run.state for run in own.runs("tick")]) == (before, ["succeeded"])


def test_only_the_files_own_jobs_are_removed_or_replaced_and_only_when_told(cli, own, jobs_file):
    cli("add mine -- true")
    cli("add tick -- true")
    assert "line 21, jobs.tick: a different job of that name was not made" in cli("apply", jobs_file, expect=2)
    cli("apply --replace", jobs_file)
    jobs_file.write_text(JOBS.partition("[jobs.tick]")[0])
    assert "No longer in the file, and kept: tick" in cli("apply", jobs_file)
    assert cli("apply --prune", jobs_file).startswith("- tick\n")
    assert list(specs(own)) == ["backup", "mine", "prune"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('every = "1h"', 'evry = "1h"', "line 24, jobs.tick.evry: there is no such option (did you mean 'every'?)"),
        ('every = "1h"', "every = 15", "line 24, jobs.tick.every: interval '15' is not a duration"),
        ('"14:30"]', '\n  # late\n  "25:00"]', "line 12, jobs.backup.daily: '25:00' is not a time"),
        ('tz = "UTC"', 'tz = "Mars"', "line 6, defaults.tz: unknown time zone"),
        ("shell = true", 'shell = "yes"', "line 23, jobs.tick.shell: it must be true or false"),
        ("shell = true", "", "line 22, jobs.tick.command: only a shell understands its '>'"),
        ('"echo", "~', '"ecko", "~', "line 11, jobs.backup.command: the program 'ecko' was not found"),
        ('cwd = "data"', 'cwd = "gone"', "line 18, jobs.prune.cwd: the working folder"),
        ('after = "backup"', 'after = "bakup"', "line 17, jobs.prune.after: there is no job named 'bakup' (did"),
        ('daily = ["2:30", "14:30"]', 'after = "prune"', "line 12, jobs.backup.after: these jobs would set each"),
        ('every = "1h"', 'at = "in 2h"', "line 24, jobs.tick.at: in a file a time needs its date"),
        ('every = "1h"', 'flex = "1h"', "line 24, jobs.tick.flex: flex has no meaning without every or"),
        ('"1MiB"', '"1"', "line 3, settings.log-size: log-size '1' is not a size"),
        ('"hunter2"', '"<hidden>"', "line 13, jobs.backup.env: it has <hidden> for a value"),
        ("[jobs.tick]", "[tick]", "line 21, tick: a jobs file has only"),
        ('every = "1h"', "every = 1h", "(at line 24, column 10): put the value of every in straight quotes"),
        ('every = "1h"', "every = “1h”", "put the value of every in straight quotes"),
        ("'a b'", "'a b'#1 # Why", "line 16, jobs.prune.command: only a shell understands its '#'"),
        ("[settings]", "#" * 2**20, "the limit is 1 MiB"),
    ],
    ids=lambda text: text[:20],
)
def test_an_error_names_its_line_and_key_and_nothing_changes(cli, own, jobs_file, old, new, message):
    jobs_file.write_text(JOBS.replace(old, new), encoding="utf-8")
    (line,) = cli("apply", jobs_file, expect=2).splitlines()
    assert message in line
    assert (specs(own), "concurrency=default" in cli("config")) == ({}, True)


EVERYTHING = """add 'all of.it' --every 1h --daily 2:30 --weekly mon,thu@2:30 --cron '0 9 L * *' --at '2099-01-01 9:00'
    --watch . --after first:either --on-event saved --on-alert failed,recovered --at-start --at-boot --once
    --tz Europe/Berlin --flex 5m --missed skip --debounce 7s --scope inbox --about first --repeat 2h
    --when 'local-network,battery>40,thermal<hot,mounted:/mnt/Disk 1,vpn:wg0' --if-unknown run
    --if 'test -e "a b"' --if-every 5m --if-timeout 3s --large-transfer --essential --priority core --concurrency 3
    --pool disk:2 --timeout never --attempts 3 --backoff 1m..2h --idempotent --expires 3h --overdue 2d --slow 1h
    --stale 3d --ping https://monitor.invalid/hunter1 --cpu 1m --memory 1500MB --cwd / --env A=hunter2 --env B=~/x
    --env-file env --stdin 'a\nb' --no-shell --keep-children --stop-signal INT --stop-grace 9s --ok-exit 3,4
    -- echo '~/as is' '\\~' "it's \\"é\\"" '\x1b[2J'"""


def test_show_prints_every_option_so_that_apply_makes_the_same_job(cli, own, project):
    (project.folder / "env").touch()
    cli("add first --when mains --if-unknown run -- true")
    cli("set first --unset once")
    cli(EVERYTHING)
    before, hidden = specs(own), cli("show")
    assert set(tomllib.loads(hidden)["jobs"]["all of.it"]) == {"command", *OPTIONS} - {"shell"}
    assert ("hunter" in hidden, "\x1b" in hidden, "only Python" in hidden) == (False, False, False)
    (path := project.folder / "all.toml").write_text(cli("show --secrets"), encoding="utf-8")
    for name in before:
        own.remove(name)
    cli("apply", path)
    assert {name: spec.replace(jobs_file=None) for name, spec in specs(own).items()} == before
    path.write_text(hidden, encoding="utf-8")
    assert cli("apply", path) == "Nothing to change.\n"


def test_set_changes_only_what_is_given(cli, own):
    command = bide.Command("true", env={"A": "1", "B": "2"})
    options = {"when": bide.Mains(), "retry": bide.Delays(["1s", "9s"]), "rate": bide.Rate(1, "1m")}
    before = own.add("backup", command, on=[bide.Every("1h"), bide.Event("saved")], timeout="1h", **options).spec
    cli("set backup --daily 3:30")
    assert own.get("backup").spec == before.replace(on=[bide.Daily("3:30"), bide.Event("saved")])
    cli("set backup --env C=3 --unset env.A --unset daily,on-event,timeout -- echo new")
    handler = command.replace(argv=["echo", "new"], env={"B": "2", "C": "3"})
    assert own.get("backup").spec == before.replace(on=[], timeout=None, handler=handler)
    assert "did you mean 'daily'" in cli("set backup --unset dayly", expect=2)


def test_a_renamed_job_keeps_its_history_its_deadline_and_its_followers(cli, own):
    cli("add backup --every 1h -- true")
    cli("add prune --after backup -- true")
    own.finish([own.get("backup").now()])
    due = own.get("backup").info().next_times
    assert "there is already a job named 'prune'" in cli("set backup --rename prune --timeout 1m", expect=1)
    cli("set backup --rename nightly")
    assert (own.get("nightly").info().next_times, [run.id for run in own.runs("nightly")]) == (due, [1])
    assert (own.get("prune").spec.on, str(own.get("nightly").spec.timeout)) == ((bide.After("nightly"),), "24h")


def test_edit_applies_the_text_and_keeps_it_if_it_is_refused(cli, own, project, monkeypatch):
    def editor(old, new):
        code = (
            f"import sys, pathlib; p = pathlib.Path(sys.argv[1]); p.write_text(p.read_text().replace({old!r}, {new!r}))"
        )
        (project.folder / "editor.py").write_text(code)

    monkeypatch.setenv("VISUAL", f"{sys.executable} editor.py")
    cli("add backup --daily 2:30 --env TOKEN=hunter2 -- true")
    editor('"02:30"', '"3:30"\nattempts = "many"')
    refusal = cli("edit backup", expect=2)
    assert "line 4, jobs.backup.attempts" in refusal
    editor('"many"', "3")
    cli(refusal.partition("Your text is kept: bide ")[2])
    spec = own.get("backup").spec
    assert (spec.on, spec.max_attempts, spec.command.env) == ((bide.Daily("3:30"),), 3, {"TOKEN": "hunter2"})
    assert not os.path.exists(refusal.split()[-1])


def test_a_stored_concurrency_holds_for_a_running_owner_unless_it_was_given_its_own(cli, own):
    with own.running():
        cli("config concurrency=2 history=30d")
        eventually(lambda: [owner.concurrency for owner in own.status().owners] == [2])
    with own.running(concurrency=7):
        own.drain()
        assert [owner.concurrency for owner in own.status().owners] == [7]
    assert cli("config concurrency=default").startswith("concurrency=default\nhistory=30d\nlog-size=10MiB\n")


def test_a_damaged_jobs_file_is_previewed_or_refused_in_one_line(cli, jobs_file):
    draw, refused = random.Random(1), 0
    values = ["1", "-1", "1e99", "true", "false", '""', '"x"', "[]", "[[1]]", "{}", "{a.b=1}", "02:30:00", "2030-01-01"]
    values += ['"\\u0000"', '"99999999999999w"', '"in 99999d"', '"9999-12-31 23:59"', '"~x"', "'''a\n]b'''", "9" * 30]
    for _ in range(400):
        lines = JOBS.splitlines()
        place = draw.randrange(len(lines))
        key = draw.choice([*OPTIONS, "command", "jobs", "history", "a.b"])
        lines[place : place + draw.randrange(2)] = [f"{key} = {draw.choice(values)}"]
        jobs_file.write_text("\n".join(lines))
        printed = cli("apply --dry-run", jobs_file, expect=(0, 2))
        if printed.startswith("bide: "):
            refused += 1
            assert re.fullmatch(r"bide: .*(line \d+|end of document).*\n", printed)
    assert 200 < refused < 400


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("add b --daily 2:30 tar -czf b.tgz notes", "add b --daily 2:30 -- tar -czf b.tgz notes"),
        ("add b -- echo 'a b' | wc -l", """add b --shell -- 'echo '"'"'a b'"'"' | wc -l'"""),
        ("add b -- date >> log", "add b --shell -- 'date >> log'"),
        ("add b -- date >/dev/null", "add b --shell -- 'date >/dev/null'"),
        ("add b -- LEVEL=3 date", "add b --shell -- 'LEVEL=3 date'"),
        ("add b -- source a.txt", "add b --shell -- 'source a.txt'"),
        ("add --daily 2:30 -- nice date", "add nice --daily 2:30 -- nice date"),
        ("add --on-alert -- ./tool", "add tool --on-alert -- ./tool"),
        ("add b -- 'date | wc'", "add b --shell -- 'date | wc'"),
        ("add b --cron 30 2 a.txt tool a.txt tool 1-5 -- true", "add b --cron '30 2 * * 1-5' -- true"),
        ("add b --cron */5 a.txt tool a.txt tool a.txt tool a.txt tool true", "add b --cron '*/5 * * * *' -- true"),
        ("add b --every 90 minutes -- true", "add b --every '90 minutes' -- true"),
        ("add b --weekly mon 2:30 -- true", "add b --weekly 'mon 2:30' -- true"),
        ("add b -- tool -v", "add b -- ./tool -v"),
        ("add b -- unamee -a", "add b -- uname -a"),
        ("logs bakup --all", "logs backup --all"),
        ("set bakup --daily 3:30", "set backup --daily 3:30"),
    ],
)
def test_a_common_mistake_gets_one_line_with_a_command_that_works(cli, project, typed, meant):
    (project.folder / "a.txt").touch()
    (project.folder / "tool").touch(0o755)
    cli("add backup --no-shell -- grep '>' a.txt")
    (line,) = cli(typed, expect=(1, 2)).splitlines()
    assert line.endswith(f". Did you mean: bide {meant}")
    cli(meant)


def test_a_rule_that_is_whole_needs_neither_quotes_nor_dashes(cli, own):
    cli("add a --daily 2:30 echo pm -- -n")
    cli("add b --cron @daily echo 1 2 3 4")
    assert [spec.command.argv for spec in own.definitions()] == [("echo", "pm", "-n"), ("echo", "1", "2", "3", "4")]


def test_now_says_that_a_follower_waits_for_an_owner(cli):
    cli("add backup -- true")
    cli("add prune --after backup -- true")
    assert "Due after it, when an owner runs: prune" in cli("now backup")
    assert "will set them off no more: prune" in cli("remove backup")


def test_on_a_shared_store_set_leaves_a_command_on_its_machine_and_add_moves_it(cli, own, postgres, monkeypatch):
    own.configure(store=postgres.new_store())
    own.migrate()
    monkeypatch.setenv("BIDE_DEVICE", "server")
    cli("add backup -- true")
    monkeypatch.setenv("BIDE_DEVICE", "laptop")
    cli("set backup --timeout 1h")
    with own.running():
        own.drain()
        assert "other_device" in own.why("backup").codes
        cli("add backup --timeout 1h -- true")
        assert cli("now backup").startswith("Run 1 of backup succeeded")


def test_show_takes_a_number_for_a_run_unless_a_job_has_that_name(cli):
    cli("add backup -- true")
    cli("now backup")
    assert cli("show 1").startswith("Run 1 of backup is succeeded.")
    cli("add 1 -- true")
    assert (cli("show 1")[:9], cli("show --run 1")[:6]) == ("[jobs.1]\n", "Run 1 ")


def test_an_option_of_the_root_is_refused_twice(cli):
    assert "--data-dir is given 2 times" in cli("--data-dir a --data-dir=b status", expect=2)


def test_a_cycle_is_found_however_far_away_it_closes(cli):
    for words in ("a", "b --after a", "c --after b", "d --after c"):
        cli(f"add {words} -- true")
    assert "set each other off for ever" in cli("set a --after d", expect=2)


@pytest.mark.skipif(os.name != "posix", reason="it is about a file's mode")
@pytest.mark.parametrize(
    ("words", "mode"), [("crontab tab", 0o600), ("show --secrets", 0o600), ("show", 0o644)], ids=str
)
def test_a_file_that_is_given_secrets_becomes_private(cli, project, words, mode):
    cli("add job --env PASSWORD=hunter2 -- true")
    (project.folder / "tab").write_text("PASSWORD=hunter2\n@daily true\n")
    (saved := project.folder / "saved.toml").touch()
    saved.chmod(0o644)
    with saved.open("w") as file:
        subprocess.run([sys.executable, "-m", "bide", *words.split()], stdout=file, check=True)
    assert (saved.stat().st_mode & 0o777, "hunter2" in saved.read_text()) == (mode, mode == 0o600)


def test_a_path_that_nothing_will_expand_is_pointed_out(cli, project):
    lines = (
        f'jobs.{name} = {{ command = "true", shell = true, env.PATH = "{path}" }}'
        for name, path in {"a": "/opt/bin:$PATH", "b": "~/bin:~/tools", "c": "~/bin:/bin"}.items()
    )
    (project.folder / "jobs.toml").write_text("\n".join(lines))
    for command in ("apply jobs.toml --dry-run", "apply jobs.toml"):
        assert "in the PATH of a, b: write its folders out" in cli(command)


def test_a_no_break_space_is_named(cli, project):
    for text, code in (('jobs.a.command =\xa0"true"', 2), ('jobs.a = { command = "ls\xa0-l", shell = true }', 0)):
        (project.folder / "jobs.toml").write_text(text, encoding="utf-8")
        assert "no-break space" in cli("apply jobs.toml", expect=code)
