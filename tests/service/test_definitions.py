"""What macOS and Windows are given, checked by parsing it. launchctl is a stand-in."""

import errno
import plistlib
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import bide
from bide.service import task_xml
from bide.system.registration import Launch, write_whole

PYTHON, SCRIPT = r"C:\Program Files\Py & <co>\python.exe", r"C:\数据\launch.py"
TASK = Launch("on-demand", "name", "marker", PYTHON, ("-P", SCRIPT), r"C:\100% %TEMP% $(Arg0) 'a' & 数据", 300_000)
AGENT = TASK._replace(python="/opt/a b/python", folder='/数据 "$HOME" <&> %s')
on_posix = pytest.mark.skipif(sys.platform == "win32", reason="launchd's module is not for Windows")


def leaves(element, path=""):
    name = element.tag.removeprefix(f"{{{task_xml.NAMESPACE}}}")
    return [leaf for child in element for leaf in leaves(child, f"{path}{name}/")] or [(path + name, element.text)]


def test_the_task():
    task = ElementTree.fromstring(task_xml.definition(TASK))
    found = {path.removeprefix("Task/"): text for path, text in leaves(task)}
    assert "marker" in found.pop("RegistrationInfo/Description")
    assert task.tag == "{http://schemas.microsoft.com/windows/2004/02/mit/task}Task"
    assert list(found.items()) == [
        ("Triggers/TimeTrigger/StartBoundary", "2020-01-01T00:00:00"),
        ("Triggers/TimeTrigger/Repetition/Interval", "PT1M"),
        ("Principals/Principal/LogonType", "InteractiveToken"),
        ("Principals/Principal/RunLevel", "LeastPrivilege"),
        ("Settings/MultipleInstancesPolicy", "IgnoreNew"),
        ("Settings/DisallowStartIfOnBatteries", "false"),
        ("Settings/StopIfGoingOnBatteries", "false"),
        ("Settings/StartWhenAvailable", "true"),
        ("Settings/WakeToRun", "false"),
        ("Settings/Enabled", "true"),
        ("Settings/ExecutionTimeLimit", "PT5M"),
        ("Actions/Exec/Command", r'"C:\Program Files\Py & <co>\pythonw.exe"'),
        ("Actions/Exec/Arguments", r'''-P C:\数据\launch.py "C:\100* *TEMP* |(Arg0) 'a' & 数据"'''),
    ]


def test_the_actions_name_the_principal_by_its_key():
    task = ElementTree.fromstring(task_xml.definition(TASK))
    assert task.find("{*}Principals/{*}Principal").attrib["id"] == task.find("{*}Actions").attrib["Context"]


def test_a_task_is_compared_as_windows_reads_it_back():
    xml = '<?xml version="1.0" encoding="UTF-16"?>' + task_xml.definition(TASK)
    assert task_xml.differences(xml.replace("<Enabled>true</Enabled>", ""), TASK) == []
    assert task_xml.differences(xml.replace("<StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>", ""), TASK) == [
        "StopIfGoingOnBatteries"
    ]
    assert task_xml.differences(xml, TASK._replace(python=r"D:\python.exe")) == ["Command"]


def test_a_python_whose_path_windows_would_expand_is_refused():
    with pytest.raises(bide.ServiceError, match="would expand"):
        task_xml.command(TASK._replace(python=r"C:\50% %Path%\python.exe"))


@pytest.fixture
def launchd(monkeypatch):
    """The jobs that are loaded, by their service target."""
    from bide.service import launchd

    loaded = {}

    def launchctl(program, verb, target, file=None, check=True):
        failed = {"print": target not in loaded, "bootout": target not in loaded}.get(verb, False)
        if verb == "bootstrap":
            agent = plistlib.loads(Path(file).read_bytes())
            assert loaded.setdefault(f"{target}/{agent['Label']}", agent) is agent, "it was loaded already"
        elif verb == "bootout":
            del loaded[target]
        return subprocess.CompletedProcess([], 113 * failed, str(loaded.get(target)), "")

    monkeypatch.setattr(launchd, "call", launchctl)
    return launchd.LaunchAgent, loaded


@on_posix
@pytest.mark.parametrize(
    ("form", "own"),
    [
        ("resident", {"KeepAlive": {"SuccessfulExit": False}}),
        ("on-demand", {"StartInterval": 60, "QueueDirectories": [f"{AGENT.folder}/knocks"]}),
    ],
)
def test_the_launch_agent(launchd, form, own):
    agent, loaded = launchd[0](AGENT._replace(form=form)), launchd[1]
    assert agent.look().actual == "absent"
    agent.register()
    agent.register()
    assert list(loaded.values()) == [
        {
            "Label": "name",
            "ProgramArguments": ["/opt/a b/python", "-P", SCRIPT, AGENT.folder],
            "EnvironmentVariables": {"BIDE_SERVICE": "marker"},
            "RunAtLoad": True,
            "ExitTimeOut": 604800,
            **own,
        }
    ]
    assert agent.look().actual == "active"
    assert launchd[0](agent.launch._replace(python="/moved")).look().actual == "outdated"
    assert launchd[0](agent.launch._replace(marker="another's")).look().actual == "foreign"
    agent.remove()
    assert (agent.look().actual, loaded, list(Path.home().glob("Library/LaunchAgents/*"))) == ("absent", {}, [])


@on_posix
def test_an_agent_that_is_unloaded_or_unreadable_is_not_active(launchd):
    agent = launchd[0](AGENT)
    agent.register()
    launchd[1].clear()
    assert agent.look().actual == "disabled"
    (Path.home() / "Library/LaunchAgents/name.plist").write_text("<plist><dict")
    assert agent.look().actual == "foreign"


@on_posix
@pytest.mark.parametrize("supported", [True, False])
def test_macos_flushes_the_drive_before_a_file_is_replaced(monkeypatch, tmp_path, supported):
    path, flushes = tmp_path / "file", []

    def control(file, command):
        flushes.append((command, Path(file.name).read_bytes(), path.exists()))
        if not supported:
            raise OSError(errno.ENOTSUP, "not on this file system")

    with monkeypatch.context() as patch:
        patch.setattr("fcntl.F_FULLFSYNC", 51, raising=False)
        patch.setattr("fcntl.fcntl", control)
        patch.setattr(sys, "platform", "darwin")
        write_whole(str(path), b"new")
    assert (flushes, path.read_bytes()) == ([(51, b"new", False)], b"new")
