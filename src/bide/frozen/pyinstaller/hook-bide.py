"""PyInstaller reads these names when an app imports Bide."""

from PyInstaller.config import CONF
from PyInstaller.utils.hooks import collect_data_files, copy_metadata

from bide.frozen import build

datas = [*build.data_files(CONF["workpath"]), *collect_data_files("tzdata"), *copy_metadata("bide")]
hiddenimports = ["bide.serving", "tzdata", *build.compiled_standard_modules()]
