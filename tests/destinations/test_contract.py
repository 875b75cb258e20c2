"""What every destination does."""

from dataclasses import replace

import pytest

from data_engine.errors import UnavailableError
from data_engine.testing.contract import DestinationContract
from data_engine.testing.contract.outputs import numbers
from tests.support.places import EVERY, REMOTE, on


@on(EVERY)
class TestEveryDestination(DestinationContract):
    pass


@on([pytest.param("parquet on smb", marks=pytest.mark.server)])
def test_a_name_that_a_share_refuses_is_one_files_fault(place):
    with pytest.raises(OSError, match="NAME_INVALID"):
        place.put("a*", numbers(1))


@on([kind for kind in REMOTE if kind.values[0].startswith("parquet on")])
def test_a_large_object_is_read_in_ranges(place, monkeypatch):
    monkeypatch.setattr("data_engine.filesystems.folders.LARGE", 512)
    place.put("a", numbers(*range(1000)))
    assert sorted(place.values("n")) == list(range(1000))


@on(REMOTE)
def test_a_server_that_goes_away_in_mid_change_is_unavailable_until_it_is_back(place):
    old, cable = place.put("a", numbers(1)), place.server.cable
    change = place.change(new := place.make("a", numbers(2)))

    def rows_with_the_cable_cut():
        cable.cut()
        return change.rows()

    with pytest.raises(UnavailableError) as cut_short:
        place.apply(replace(change, rows=rows_with_the_cable_cut))
    errors = [cut_short.value]
    for call in (place.destination.probe, place.receipts, lambda: place.read([old])):
        with pytest.raises(UnavailableError) as raised:
            call()
        errors.append(raised.value)
    assert not [error for error in errors if "dummy" in str(error) or error.__cause__]

    cable.mend()
    place.destination.probe()
    assert place.values("n") == [1]
    place.apply(change)
    assert place.values("n") == [2]
    assert place.receipts() == [new]
