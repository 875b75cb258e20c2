"""Code versions: reading a flow module and the workspace code that it imports, and hashing them."""

import ast
import importlib.util
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from hashlib import sha1
from pathlib import Path

from data_engine.storage.names import short_hash
from data_engine.workspace.meaning import has_memory, what_makes_results

HELPERS = "flow_helpers"


@dataclass(frozen=True)
class FlowCode:
    """A flow's source files as read at one moment. A run imports these bytes, so it records what it ran."""

    module: Path
    sources: Mapping[Path, bytes]

    @cached_property
    def digest(self) -> str:
        """It changes with anything but comments, layout and descriptions."""
        return self.digest_as(self.module.stem)

    def digest_as(self, name: str) -> str:
        """The digest that this code would have if its module were called `name`."""
        renamed = self.module.with_name(f"{name}.py")
        sources = {renamed if path == self.module else path: text for path, text in self.sources.items()}
        return short_hash(*(self._line(path, sources[path]) for path in sorted(sources, key=Path.as_posix)))

    @cached_property
    def version(self) -> str:
        """It changes only with what could change a result."""
        helpers = sorted(self._line(path, text) for path, text in self.sources.items() if path != self.module)
        knows_its_name = any(
            word in source for source in self.sources.values() for word in (b"flow_name", b"__file__")
        )
        own = ast.unparse(what_makes_results(_without_prose(self.sources[self.module])))
        return short_hash(self.module.stem if knows_its_name else "", own, *helpers)

    @cached_property
    def remembers(self) -> bool:
        """Whether the code may keep what it has read from one file to the next."""
        return any(has_memory(source) for path, source in self.sources.items() if path.suffix == ".py")

    def _line(self, path: Path, source: bytes) -> str:
        name = path.relative_to(self.module.parent).as_posix()
        return f"{name} {_digest_and_imports(path.suffix, source)[0]}"


def read_code(module: Path) -> FlowCode:
    folder = module.parent
    sources: dict[Path, bytes] = {}
    waiting = [module]
    while waiting:
        if (path := waiting.pop()) in sources:
            continue
        sources[path] = path.read_bytes()
        package = path.relative_to(folder).parts[:-1]
        for level, name in _digest_and_imports(path.suffix, sources[path])[1]:
            parts = (*package[: len(package) + 1 - level], *name) if level else name
            if parts and is_local(folder, parts[0]):
                waiting.extend(_imported_files(folder, parts))
    if any(HELPERS in path.relative_to(folder).parts for path in sources):
        # Helpers may read files that lie beside them, such as SQL, or pick a module by a computed name.
        computed = any(b"import_module" in source for source in sources.values())
        for path in (folder / HELPERS).rglob("[!.~]*[!~]"):
            if path.is_file() and "__pycache__" not in path.parts and (computed or path.suffix != ".py"):
                sources.setdefault(path, path.read_bytes())
    return FlowCode(module, sources)


def is_local(folder: Path, name: str) -> bool:
    """Whether `import name` means the workspace's own code. A flow named `csv` does not hide the library."""
    if name == HELPERS:
        return True
    file = folder / f"{name}.py"
    return file.is_file() and ((spec := importlib.util.find_spec(name)) is None or spec.origin == str(file))


def _imported_files(folder: Path, parts: tuple[str, ...]) -> Iterator[Path]:
    """The files that importing this dotted name would run."""
    for depth in range(1, len(parts) + 1):
        stem = folder.joinpath(*parts[:depth])
        yield from (
            file for file in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")) if file.is_file()
        )


@lru_cache(maxsize=4096)
def _digest_and_imports(suffix: str, source: bytes) -> tuple[str, tuple[tuple[int, tuple[str, ...]], ...]]:
    """A file's digest, which ignores comments, layout and descriptions, and its imports as (level, name)."""
    try:
        tree = _without_prose(source) if suffix == ".py" else None
    except (SyntaxError, ValueError):
        tree = None
    if tree is None:
        return sha1(source).hexdigest(), ()
    imports: list[tuple[int, tuple[str, ...]]] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [(0, tuple(alias.name.split("."))) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = node.module.split(".") if node.module else []
            imports += [(node.level, (*start, alias.name)) for alias in node.names]
    return short_hash(ast.unparse(tree)), tuple(imports)


def _without_prose(source: bytes) -> ast.Module:
    for node in ast.walk(tree := ast.parse(source)):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            node.body = [line for line in node.body if not _is_prose(line)]
        elif isinstance(node, ast.Constant):
            node.kind = None  # Otherwise u"text" would differ from "text".
    return tree


def _is_prose(line: ast.stmt) -> bool:
    match line:
        case ast.Expr(ast.Constant()) | ast.Assign([ast.Name("DESCRIPTION")], ast.Constant()):
            return True
    return False
