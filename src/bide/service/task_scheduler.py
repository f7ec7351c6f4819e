"""A task of the Windows Task Scheduler, through COM."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from bide.model.errors import ServiceError
from bide.service import task_xml
from bide.system.registration import Found, Registration

assert sys.platform == "win32"

T = TypeVar("T")
_CREATE_OR_UPDATE, _INTERACTIVE_TOKEN = 6, 3
_NOT_FOUND = (0x80070002, 0x80070003)


class ScheduledTask(Registration):
    system = "Windows"
    precision = "within about a minute, while the device is awake and you are logged in"

    def look(self) -> Found:
        xml = in_root_folder(lambda folder, empty: str(folder.GetTask(self.launch.name).Xml))
        if xml is None:
            return Found("absent")
        if self.launch.marker not in (task_xml.field(xml, "RegistrationInfo/Description") or ""):
            return Found("foreign", f"the task {self.launch.name}")
        changed = task_xml.differences(xml, self.launch)
        if changed == ["Enabled"]:
            return Found("disabled", "the task has been disabled")
        return Found("outdated", f"the task's {', '.join(changed)} has been changed") if changed else Found("active")

    def register(self) -> None:
        name, xml = self.launch.name, task_xml.definition(self.launch)
        in_root_folder(
            lambda folder, empty: bool(
                folder.RegisterTask(name, xml, _CREATE_OR_UPDATE, empty, empty, _INTERACTIVE_TOKEN, empty)
            )
        )

    def remove(self) -> None:
        in_root_folder(lambda folder, empty: folder.DeleteTask(self.launch.name, 0))


def in_root_folder(action: Callable[[Any, Any], T]) -> T | None:
    """Call `action` with the ITaskFolder and an empty VARIANT. None if there is no such task."""
    with ThreadPoolExecutor(1) as thread:  # The caller's thread may be in a COM apartment of another kind.
        result, code = thread.submit(_in_apartment, action).result()
    if code and code not in _NOT_FOUND:
        import ctypes

        cause = ctypes.FormatError(ctypes.c_int32(code).value).strip()
        raise ServiceError(f"Task Scheduler refused ({cause} {code:#x}): check that this user may create tasks")
    return result


def _in_apartment(action: Callable[[Any, Any], T]) -> tuple[T | None, int]:
    import comtypes
    import comtypes.automation
    import comtypes.client

    def connected() -> T:
        library, empty = comtypes.client.GetModule("taskschd.dll"), comtypes.automation.VARIANT()
        scheduler = comtypes.client.CreateObject("Schedule.Service", interface=library.ITaskService)
        scheduler.Connect(empty, empty, empty, empty)
        return action(scheduler.GetFolder("\\"), empty)

    comtypes.CoInitializeEx()
    try:
        return connected(), 0
    except comtypes.COMError as error:
        # Only the code leaves this thread, since the traceback holds objects of its apartment.
        return None, error.hresult & 0xFFFFFFFF
    except OSError as error:
        return None, (error.winerror or 1) & 0xFFFFFFFF
    finally:
        comtypes.CoUninitialize()
