"""The user's own modules, which travel as source because no worker has them installed."""

from __future__ import annotations

import ast
import importlib.util
import site
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from ._bundle import Bundle
from ._storage import Folder

_CODE = "call/code/"


def sources(*pickles: bytes) -> dict[str, bytes]:
    """The files of the local modules that the pickles name, and of those that they import."""
    paths = sysconfig.get_paths()
    installed = [paths["stdlib"], paths["platstdlib"], site.getusersitepackages(), *site.getsitepackages()]
    libraries = tuple(Path(path).resolve() for path in [*installed, str(Path(__file__).parent.parent)])

    def local_file(name: str) -> Path | None:
        module = sys.modules.get(name)
        file = vars(module).get("__file__") if hasattr(module, "__dict__") else None
        if module is None and name.split(".")[0] in found_tops | {name}:
            with suppress(ImportError, ValueError, AttributeError):
                file = importlib.util.find_spec(name).origin  # type: ignore[union-attr]
        if not isinstance(file, str) or not file.endswith(".py") or "site-packages" in file:
            return None
        path = Path(file).resolve()
        is_local = path.is_file() and not any(path.is_relative_to(library) for library in libraries)
        return path if is_local and name not in ("__main__", "__mp_main__") else None

    found: dict[str, bytes] = {}
    found_tops: set[str] = set()
    seen: set[str] = set()
    waiting = [name for name in list(sys.modules) if local_file(name) and _is_named(name, pickles)]
    while waiting:
        name = waiting.pop()
        path = None if name in seen else local_file(name)
        seen.add(name)
        if path:
            is_package = path.name == "__init__.py"
            source = path.read_bytes()
            found[_CODE + name.replace(".", "/") + ("/__init__.py" if is_package else ".py")] = source
            found_tops.add(name.split(".")[0])
            parent = name.rpartition(".")[0]
            waiting += filter(None, [parent, *_imports(source, name if is_package else parent)])
    return found


def _is_named(module: str, pickles: Sequence[bytes]) -> bool:
    """Whether the name is a string of a pickle, or stands in the JSON of a model within it."""
    name = module.encode()
    spellings = (b"\x8c%c%s" % (len(name) % 256, name), b',"%s",' % name, b',"%s"]' % name)
    return any(spelling in pickled for pickled in pickles for spelling in spellings)


def _imports(source: bytes, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)


@cache
def _unpacked() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="unmoor-code-")


def make_importable(bundle: Bundle) -> None:
    """Puts the bundle's modules first on the path.

    A package of which this machine has the same sources is left to it, since there it has its data files too.
    """
    packages: dict[str, dict[str, bytes]] = {}
    for name in bundle.files:
        if name.startswith(_CODE):
            relative = name[len(_CODE) :]
            packages.setdefault(relative.split("/")[0], {})[relative] = bundle.read(name).tobytes()
    lacking = [files for files in packages.values() if not any(_holds(Path(top), files) for top in sys.path)]
    if lacking:
        folder = Folder(Path(tempfile.mkdtemp(dir=_unpacked().name)))
        for files in lacking:
            for name, source in files.items():
                folder.put(name, source)
        sys.path.insert(0, folder.location)


def _holds(folder: Path, files: dict[str, bytes]) -> bool:
    return all(
        (folder / name).is_file() and (folder / name).read_bytes() == text for name, text in files.items()
    )
