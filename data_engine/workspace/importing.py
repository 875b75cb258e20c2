"""Importing a flow module, so that `flow_helpers` means the present helpers of its own workspace.

Python caches modules by name, so two workspaces' helpers would clash, and an edit would go unseen. Each state
of a workspace's helpers is therefore imported as a package of its own, named by a hash.
"""

import builtins
import importlib.util
import sys
import threading
from collections.abc import Mapping, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from data_engine.model.lookups import Lookups
from data_engine.storage.names import short_hash
from data_engine.workspace.code import FlowCode, is_local
from data_engine.workspace.lookups import remembering

_installing = threading.Lock()


def import_flow_module(code: FlowCode) -> tuple[ModuleType, Lookups]:
    """The module, and the lookups that it and its helpers hold in memory."""
    helpers = {path: source for path, source in code.sources.items() if path != code.module}
    package = "_flows_" + short_hash(str(code.module), repr(sorted(helpers.items())))
    with _installing:
        if package in _finder.packages and _finder.packages[package].lookups.have_changed():
            for name in [name for name in sys.modules if name.partition(".")[0] == package]:
                del sys.modules[name]
        if package not in sys.modules:
            loader = _HelperLoader(package, code.module.parent, helpers)
            sys.modules[package] = importlib.util.module_from_spec(
                ModuleSpec(package, loader, is_package=True)
            )
            _finder.packages[package] = loader
        if _finder not in sys.meta_path:
            sys.meta_path.insert(0, _finder)
    module = ModuleType(f"{package}.{code.module.stem}")
    module.__file__, module.__package__ = str(code.module), package
    sys.modules[module.__name__] = module
    loader = _finder.packages[package]
    loader.lookups.remembers = code.remembers
    loader.run(module, code.module, code.sources[code.module])
    return module, loader.lookups


class _HelperLoader(Loader):
    """Loads one state of one workspace's helpers, and redirects their imports of each other."""

    def __init__(self, name: str, folder: Path, sources: Mapping[Path, bytes]) -> None:
        self._name, self._folder, self._sources = name, folder, sources
        self._builtins = {**vars(builtins), "__import__": self._import}
        self.lookups = Lookups()

    def find(self, name: str) -> ModuleSpec | None:
        stem = self._folder.joinpath(*name.split(".")[1:])
        for file in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")):
            if file in self._sources or file.is_file():
                spec = ModuleSpec(name, self, origin=str(file), is_package=file.parent == stem)
                spec.has_location = True
                return spec
        return ModuleSpec(name, self, is_package=True) if stem.is_dir() else None

    def exec_module(self, module: ModuleType) -> None:
        if origin := getattr(module, "__file__", None):
            file = Path(origin)
            self.run(module, file, self._sources[file] if file in self._sources else file.read_bytes())

    def run(self, module: ModuleType, file: Path, source: bytes) -> None:
        # The module's functions keep these built-ins, so their imports are redirected too, on any thread.
        vars(module)["__builtins__"] = self._builtins
        with remembering(self.lookups):
            exec(compile(source, str(file), "exec", dont_inherit=True), vars(module))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        first = name.partition(".")[0]
        if level or not is_local(self._folder, first):
            return builtins.__import__(name, globals, locals, fromlist, level)
        try:
            module = builtins.__import__(f"{self._name}.{name}", globals, locals, fromlist)
        except ImportError as error:
            error.msg = str(error.msg).replace(f"{self._name}.", "")
            raise
        return module if fromlist else sys.modules[f"{self._name}.{first}"]


class _HelperFinder(MetaPathFinder):
    def __init__(self) -> None:
        self.packages: dict[str, _HelperLoader] = {}

    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        package = self.packages.get(fullname.partition(".")[0])
        return package.find(fullname) if package else None


_finder = _HelperFinder()
