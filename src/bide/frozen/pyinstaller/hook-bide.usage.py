"""Adapters are imported by name, and the price list and its HTTP client read their own versions as they load."""

from PyInstaller.utils.hooks import check_requirement, collect_submodules, copy_metadata

hiddenimports = collect_submodules("bide.usage.adapters")
datas = copy_metadata("genai-prices", recursive=True) if check_requirement("genai-prices") else []
