"""The dashboard's pages and styles."""

from PyInstaller.utils.hooks import collect_data_files

datas = collect_data_files("bide.web")
