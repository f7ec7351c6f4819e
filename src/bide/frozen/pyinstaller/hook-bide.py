"""PyInstaller reads these names when an app imports Bide."""

from PyInstaller.config import CONF
from PyInstaller.utils.hooks import check_requirement, collect_data_files, copy_metadata

from bide.frozen import build

if not check_requirement("pyinstaller >= 6.10"):
    raise SystemExit("Bide needs PyInstaller 6.10 or later, whose helper processes share the app's files: upgrade it")

datas = [*build.data_files(CONF["workpath"]), *collect_data_files("tzdata"), *copy_metadata("bide")]
hiddenimports = ["bide.serving", "tzdata", *build.compiled_standard_modules()]
