import os
import random
import subprocess

import pytest
from support.programs import require

import bide
from bide.execution.runners.env_files import read_env_file

INHERITED = {"PATH": "/usr/bin:/bin", "HOME": "/home/me"}


def read(tmp_path, text):
    (tmp_path / "env").write_text(text, encoding="utf-8")
    return read_env_file(str(tmp_path / "env"), INHERITED)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (r"A='\\nas\backup'", r"\\nas\backup"),
        ("A=$PATH:/opt/bin", "/usr/bin:/bin:/opt/bin"),
        ('B=1\nA="${B}x \\$B \\d"', "1x $B \\d"),
        ("A=~/bin:~/go", "/home/me/bin:/home/me/go"),
        (r"A='it'\''s $5'", "it's $5"),
        ("A='two\nlines' # why", "two\nlines"),
        ("A=two words  ", "two words"),
        ("A= # nothing", ""),
        ("A=https://h/?a=1&b=2#c$", "https://h/?a=1&b=2#c$"),
    ],
)
def test_a_value_is_what_its_author_meant(tmp_path, text, value):
    assert read(tmp_path, text)["A"] == value


@pytest.mark.parametrize(
    "value",
    ["pa$sword", "$(hunter)", "`hunter`", "$2b$10$x", "${A:-x}", "'open", '{"a":1}', "$A$A" * 10**5],
    ids=lambda value: value[:10],
)
def test_what_a_shell_would_change_is_refused_by_its_line_and_not_quoted(tmp_path, value):
    with pytest.raises(bide.InvalidInput, match=r"^line 3 of") as refusal:
        read(tmp_path, f"A=0123456789\n\nB={value}\n")
    assert value not in str(refusal.value)


@pytest.mark.skipif(os.name != "posix", reason="it needs a POSIX shell")
def test_whatever_is_accepted_agrees_with_a_real_shell(tmp_path):
    draw, accepted = random.Random(1), {}
    pieces = ["'", "'", '"', '"', "\\", "$HOME", "${PATH}", "$", "a", "é", "/", ":", "~", "#", "=", "n"]
    for _ in range(1500):
        line = "A=" + "".join(draw.choices(pieces, k=draw.randint(1, 6)))
        try:
            accepted[line] = read(tmp_path, line)["A"]
        except bide.InvalidInput:
            continue
    script = "".join(f'{line}\nprintf "%s\\n" "$A"\n' for line in accepted)
    printed = subprocess.run([require("sh")], input=script, env=INHERITED, capture_output=True, encoding="utf-8")
    assert len(accepted) > 300
    assert dict(zip(accepted, printed.stdout.splitlines(), strict=True)) == accepted


@pytest.mark.skipif(os.name != "posix", reason="it needs a POSIX locale")
def test_an_owner_in_the_c_locale_passes_any_text_on(project):
    (folder := project.folder / "café").mkdir()
    (folder / "é.env").write_text("WHO=Zoë", encoding="utf-8")
    options = ["--at-start", "--env-file", "é.env", "--env", "WHERE=Köln", "--shell"]
    project.bide("add", "job", *options, "--", "echo $WHO $WHERE ü > ../notes", cwd=folder)
    project.bide("run", "--until-idle", env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"})
    assert project.notes() == ["Zoë Köln ü"]
