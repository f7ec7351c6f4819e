"""Tests that are written in terms of one kind of system. tests/windows has Windows's counterparts."""

import sys

_LINUX_FILES = ["system/test_sensors_bus.py", "system/test_sensors_routes.py", "system/test_sensors_sysfs.py"]
_POSIX_FILES = [f"{folder}/*" for folder in ("execution", "runtime", "system", "cli", "extensions", "proof")]
_POSIX_FILES += ["workflows/test_sagas.py", "test_package.py"]
_POSIX_TESTS = {
    "test_odd_things_among_the_logs_do_no_harm": "named pipes",
    "test_the_store_is_private_and_synced": "file modes",
    "test_the_lock_follows_the_files_real_path": "symbolic links",
    "test_sigkill_at_any_point": "signals",
    "test_an_alert_says_what_happened": "a POSIX shell and signals",
    "test_a_file_truncated_under_a_workers_mapping_costs_only_that_attempt": "mapped logs",
}

ANY_PROGRAM = ["hostname" if sys.platform == "win32" else "true"]
OTHER_SYSTEMS_FILES = {"linux": [], "win32": _POSIX_FILES}.get(sys.platform, _LINUX_FILES)


def lacking(test):
    """What the test needs and this system does not have."""
    return _POSIX_TESTS.get(test) if sys.platform == "win32" else None
