"""What a module's syntax says of its flow: which parts can change a result, and whether it keeps things."""

import ast
import re
from collections import Counter
from functools import lru_cache
from itertools import compress

_WHEN_AND_WHAT_COUNTS = {
    *("mode", "interval", "time", "timezone", "settle", "max_parallel", "skip_unchanged"),
    *("on_delete", "on_code_change", "archive", "storage_options", "senders"),
}
"""The arguments of `watch` that no step can see."""
_PLACE_ARGUMENTS = {
    "mirror": ("root", "storage_options"),
    "feedback": ("folder", "smtp", "contacts"),
    "keep_history": ("duration",),
    "write_parquet": ("name",),
    "write_excel": ("name",),
    "write_table": ("database", "table"),
    "write_delta": ("location", "storage_options"),
}
"""The arguments that say where results are copied to, or for how long they are kept, in their order."""
_NOTHING = "\0"
"""The name given to a call that has no argument left, so that `_WithoutEmptyWrites` takes it out."""


def what_makes_results(tree: ast.Module) -> ast.Module:
    """The module without the arguments that say when a flow runs and where its outputs go.

    Only calls that are surely the builder's are touched. Anything else counts, which at worst runs files
    again.
    """
    names_before = _names_read(tree)
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and _is_flow(call):
            call.keywords = [one for one in call.keywords if one.arg != "tags"]
    spread = Counter(name for call in _builder_calls(tree) for name in _strip_arguments(call))
    _WithoutEmptyWrites().visit(tree)
    _strip_settings(tree, names_before, spread)
    return tree


def _strip_arguments(call: ast.Call) -> list[str]:
    """Take out what changes no result. Gives the names of the dictionaries that are spread into `watch`."""
    assert isinstance(call.func, ast.Attribute)
    method, places = call.func.attr, _PLACE_ARGUMENTS.get(call.func.attr, ())
    has_star = any(isinstance(one, ast.Starred) for one in call.args)
    if method == "watch":
        call.keywords = [one for one in call.keywords if one.arg not in _WHEN_AND_WHAT_COUNTS]
        return [one.value.id for one in call.keywords if one.arg is None and isinstance(one.value, ast.Name)]
    if method == "expect_files":  # Only `each` reaches a step, by how it spells a file's fields.
        call.keywords = [one for one in call.keywords if one.arg in ("each", None)]
    elif places and len(call.args) <= len(places) and not has_star:
        call.args, call.keywords = [], [one for one in call.keywords if one.arg not in (*places, "label")]
        if not call.keywords and method != "mirror":
            call.func.attr = _NOTHING
    return []


def _strip_settings(tree: ast.Module, names_before: Counter[str], spread: Counter[str]) -> None:
    """Take out the constants, and the entries of dictionaries, that only stripped arguments used."""
    names_now = _names_read(tree)
    settings = {
        line.targets[0].id: line
        for line in tree.body
        if isinstance(line, ast.Assign) and len(line.targets) == 1 and isinstance(line.targets[0], ast.Name)
    }
    for name, line in settings.items():
        if names_before[name] and not names_now[name] and isinstance(line.value, ast.Constant):
            tree.body.remove(line)
        elif names_now[name] and names_now[name] == spread[name] and isinstance(line.value, ast.Dict):
            stays = [getattr(key, "value", None) not in _WHEN_AND_WHAT_COUNTS for key in line.value.keys]
            line.value.keys = list(compress(line.value.keys, stays))
            line.value.values = list(compress(line.value.values, stays))


@lru_cache(maxsize=4096)
def has_memory(source: bytes) -> bool:
    """Whether a module has a cached function, or an object or a variable that functions could fill."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return False
    values = [line.value for line in tree.body if isinstance(line, ast.Assign | ast.AnnAssign) and line.value]
    for node in ast.walk(tree):
        name = node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""
        may_cache = re.search("cache|memo|setattr", name, re.I)
        assigns = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and name != "current"
        if may_cache or assigns or isinstance(node, ast.Global | ast.Nonlocal | ast.ClassDef):
            return True
        if isinstance(node, ast.arguments):
            values += filter(None, [*node.defaults, *node.kw_defaults])
    return any(
        re.fullmatch(r"\{\}|\[\]|\[None\]|[\w.]*(dict|list|set|Namespace)\(\w*\)", ast.unparse(value))
        for value in values
    )


class _WithoutEmptyWrites(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        match node.func:
            case ast.Attribute(chain, method) if method == _NOTHING:
                return chain
        return node


def _builder_calls(tree: ast.Module) -> list[ast.Call]:
    """The method calls of each chain that starts with `Flow(...)`, or that `build` returns."""
    build = next(
        (line for line in tree.body if isinstance(line, ast.FunctionDef) and line.name == "build"), None
    )
    returned = [line.value for line in build.body if isinstance(line, ast.Return)] if build else []
    found: dict[int, ast.Call] = {}
    for end in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        chain, start = [], end
        while isinstance(start.func, ast.Attribute):
            chain.append(start)
            if not isinstance(start.func.value, ast.Call):
                break
            start = start.func.value
        if end in returned or _is_flow(start):
            found |= {id(call): call for call in chain}
    return list(found.values())


def _is_flow(call: ast.Call) -> bool:
    return isinstance(call.func, ast.Name) and call.func.id == "Flow"


def _names_read(tree: ast.Module) -> Counter[str]:
    return Counter(
        node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
    )
