"""The examples of docs/dagster-projects.md, so that the tests run what the page says."""

import re

from tests.support.site import REPO

_PAGE = (REPO / "docs" / "dagster-projects.md").read_text(encoding="utf-8")


def _blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", _PAGE, re.DOTALL | re.MULTILINE)


[SCAFFOLD] = [block.removeprefix("$ ").split() for block in _blocks("console")]
[DEFS_YAML] = _blocks("yaml")
DEFINITIONS, DOWNSTREAM_ASSET, STORED_ASSET = _blocks("python")
