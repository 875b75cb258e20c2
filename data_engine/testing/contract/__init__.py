"""The tests that a destination must pass, for pytest. They are provisional, as `Destination` is.

Subclass `DestinationContract` and `TableContract` with names that begin with `Test`, and give them a fixture
`place` that makes a `Place` on a new, empty table.
"""

import pytest

pytest.register_assert_rewrite(f"{__name__}.outputs", f"{__name__}.tables")

from data_engine.testing.contract.outputs import DestinationContract  # noqa: E402
from data_engine.testing.contract.place import Place  # noqa: E402
from data_engine.testing.contract.tables import TableContract  # noqa: E402

__all__ = ["DestinationContract", "Place", "TableContract"]
