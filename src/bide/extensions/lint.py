"""Finding what will keep an extension's code from loading in the sandbox. The code is parsed, and never run."""

import ast
import sys
from collections.abc import Iterator

from bide.extensions.manifests import Manifest
from bide.extensions.packages import Package
from bide.extensions.sandbox import context

_COMPILED = (".so", ".pyd", ".dylib", ".dll")
_USELESS = {
    "multiprocessing": "it cannot start processes",
    "socketserver": "it has no sockets",
    "subprocess": "it cannot start programs",
    "tkinter": "it has no screen",
    "urllib.request": "it has no sockets, so use ctx.http",
    "http.client": "it has no sockets, so use ctx.http",
}
_CATCHES_IMPORT_ERRORS = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}


def problems(package: Package, manifest: Manifest) -> list[str]:
    """It follows imports from the handlers, so a file that nothing imports is no problem."""
    compiled = [name for name in package.files if name.endswith(_COMPILED)]
    found = [f"{name} is compiled, so it will not load on other systems: use pure Python" for name in compiled]
    entries = sorted({spec.sandboxed.entry for spec in manifest.jobs.values() if spec.sandboxed})
    unread = [file for entry in entries for file in _files_of(entry.partition(":")[0], package)]
    trees: dict[str, ast.Module | None] = {}
    while unread:
        file = unread.pop(0)
        if file in trees:
            continue
        try:
            tree = trees[file] = ast.parse(package.files[file], file)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            trees[file] = None
            found.append(f"{file}:{getattr(error, 'lineno', None) or 1}: {getattr(error, 'msg', 'it is not Python')}")
            continue
        for line, module, names in _imports(tree, file):
            for each in (module, *(f"{module}.{name}" for name in names)):
                unread += _files_of(each, package)
            if problem := _import_problem(module, names, package, is_vendored=file.startswith("vendor/")):
                found.append(f"{file}:{line}: {problem}")
    for entry in entries:
        module, _, function = entry.partition(":")
        handlers = trees[_files_of(module, package)[-1]]
        if handlers and not _may_define(handlers, function):
            found.append(f"the handler {entry} is not defined")
    return found


def _files_of(module: str, package: Package) -> list[str]:
    """The package's files that importing the module loads, outermost first."""
    parts, files = module.split("."), []
    for root in ("", "vendor/"):
        for length in range(1, len(parts) + 1):
            path = root + "/".join(parts[:length])
            files += [file for file in (f"{path}/__init__.py", f"{path}.py") if file in package.files][:1]
        if files:
            break
    return files


def _import_problem(module: str, names: list[str], package: Package, is_vendored: bool) -> str | None:
    path, top = module.replace(".", "/"), module.partition(".")[0]
    places = (f"{path}.py", f"{path}/", f"vendor/{path}.py", f"vendor/{path}/")
    if any(file.startswith(places) for file in package.files):
        return None
    if top == "bide":
        lacking = [name for name in names if name != "*" and not hasattr(context, name)]
        if module != "bide" or lacking:
            return f"an extension's `bide` has no {lacking[0] if module == 'bide' else module}"
        return None
    if top not in sys.stdlib_module_names:
        return f"{module} is not in the standard library or the package: add it with `pip install --target vendor`"
    if module in _USELESS and not is_vendored:
        return f"{module} will not work in the sandbox: {_USELESS[module]}"
    return None


def _imports(tree: ast.Module, file: str) -> Iterator[tuple[int, str, list[str]]]:
    """Each import that is sure to be needed: its line, its module, and the names that it takes from that."""
    is_vendored = file.startswith("vendor/")
    unread: list[ast.AST] = [tree]
    while unread:
        node = unread.pop()
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name, []) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = file.removeprefix("vendor/").split("/")[: -node.level] if node.level else []
            yield node.lineno, ".".join([*parents, *filter(None, [node.module])]), [alias.name for alias in node.names]
        # A library's imports in functions and branches are mostly for features and systems that are not used.
        elif not (_is_optional(node) or (is_vendored and isinstance(node, ast.FunctionDef | ast.If | ast.ClassDef))):
            unread += reversed(list(ast.iter_child_nodes(node)))


def _is_optional(node: ast.AST) -> bool:
    if isinstance(node, ast.If):
        return bool(_names_in(node.test) & {"TYPE_CHECKING", "__name__"})
    if isinstance(node, ast.Try):
        return any(each.type is None or _names_in(each.type) & _CATCHES_IMPORT_ERRORS for each in node.handlers)
    return False


def _names_in(tree: ast.AST) -> set[str]:
    return {getattr(node, "id", None) or getattr(node, "attr", "") for node in ast.walk(tree)}


def _may_define(tree: ast.Module, name: str) -> bool:
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) and node.name == name:
            return True
        if isinstance(node, ast.alias) and (node.asname or node.name) in (name, "*"):
            return True
        if isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store):
            return True
    return False
