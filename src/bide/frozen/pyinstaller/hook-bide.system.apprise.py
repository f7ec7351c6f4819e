"""Apprise finds its services by listing its own folders, so they must be there as files."""

from PyInstaller.utils.hooks import check_requirement, collect_data_files, collect_submodules

if check_requirement("apprise"):
    hiddenimports = collect_submodules("apprise")
    datas = collect_data_files("apprise")
    module_collection_mode = {"apprise": "pyz+py"}
