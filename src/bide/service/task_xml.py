"""A Windows task's definition and command line. Nothing here calls Windows, so it is tested everywhere."""

import ntpath
import os
import re
import subprocess
from xml.etree import ElementTree

from bide.launch import DISGUISE
from bide.model.errors import ServiceError
from bide.system import frozen
from bide.system.registration import Launch

NAMESPACE = "http://schemas.microsoft.com/windows/2004/02/mit/task"
# Windows leaves these out of a task that it reads back, if they have the value given here.
_DEFAULTS = {
    "Settings/DisallowStartIfOnBatteries": "true",
    "Settings/StopIfGoingOnBatteries": "true",
    "Settings/WakeToRun": "false",
    "Settings/MultipleInstancesPolicy": "IgnoreNew",
    "Settings/Enabled": "true",
}
_ACTION = ("Actions/Exec/Command", "Actions/Exec/Arguments", "Triggers/TimeTrigger/Repetition/Interval")


def command(launch: Launch) -> tuple[str, str]:
    """The program, which opens no console, and its arguments as the C runtime splits them. No shell reads them."""
    is_frozen = frozen.FLAG in launch.arguments
    program = launch.python if is_frozen else ntpath.join(ntpath.dirname(launch.python), "pythonw.exe")
    for word in (program, *launch.arguments):
        names = re.findall(r"(?=%([^%]+)%)", word)
        if "$(Arg" in word or any(name.upper() in os.environ for name in names):
            raise ServiceError(f"Windows would expand a variable in the path {word}: install Bide in another folder")
    return program, subprocess.list2cmdline([*launch.arguments, launch.folder.translate(DISGUISE)])


def _fields(launch: Launch) -> dict[str, str]:
    program, arguments = command(launch)
    return {
        "RegistrationInfo/Description": f"Runs the jobs that are due. Written by bide service install: {launch.marker}",
        "Triggers/TimeTrigger/StartBoundary": "2020-01-01T00:00:00",
        "Triggers/TimeTrigger/Repetition/Interval": "PT1M",
        "Principals/Principal/LogonType": "InteractiveToken",
        "Principals/Principal/RunLevel": "LeastPrivilege",
        "Settings/MultipleInstancesPolicy": "IgnoreNew",
        "Settings/DisallowStartIfOnBatteries": "false",  # Bide decides that itself, job by job
        "Settings/StopIfGoingOnBatteries": "false",
        "Settings/StartWhenAvailable": "true",
        "Settings/WakeToRun": "false",
        "Settings/Enabled": "true",
        "Settings/ExecutionTimeLimit": f"PT{-(-launch.time_limit // 60_000)}M",
        "Actions/Exec/Command": f'"{program}"',
        "Actions/Exec/Arguments": arguments,
    }


def definition(launch: Launch) -> str:
    task = ElementTree.Element("Task", version="1.3", xmlns=NAMESPACE)
    for path, text in _fields(launch).items():
        element = task
        for tag in path.split("/"):
            child = element.find(tag)
            element = ElementTree.SubElement(element, tag) if child is None else child
        element.text = text
    # The schema makes a principal's id a key, so it may not be left out.
    next(task.iter("Principal")).set("id", "Author")
    next(task.iter("Actions")).set("Context", "Author")
    return ElementTree.tostring(task, encoding="unicode")


def field(xml: str, path: str) -> str | None:
    return ElementTree.fromstring(xml).findtext(path, _DEFAULTS.get(path), {"": NAMESPACE})


def differences(xml: str, launch: Launch) -> list[str]:
    """The settings of a registered task that are not as we wrote them."""
    wanted = _fields(launch)
    # Windows keeps no task without an action. Wine reads back none, and no trigger, so there they cannot be compared.
    paths = (*_DEFAULTS, *(_ACTION if field(xml, _ACTION[0]) else ()))
    return [path.rpartition("/")[2] for path in paths if field(xml, path) != wanted[path]]
