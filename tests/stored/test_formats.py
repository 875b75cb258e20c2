"""Each `format_N` folder is a project as a release left it, with `.state` named `state`. Never edit one."""

import json
import shutil
from pathlib import Path

import dagster as dg
import polars as pl
import pytest

from data_engine import DataEngineError

HERE = Path(__file__).parent


def restore(site, stored, **changes):
    shutil.copytree(stored, site.root, dirs_exist_ok=True)
    for state in list(site.root.glob("workspaces/**/state")):
        state.rename(state.with_name(".state"))
    record = json.loads((stored / "record.json").read_text()) | changes
    event = dg.AssetMaterialization(
        ["ws", "docs"], partition="a.csv", metadata={"data_engine/record": record}
    )
    site.instance.report_runless_asset_event(event)


@pytest.mark.parametrize("stored", sorted(HERE.glob("format_*")), ids=lambda folder: folder.name)
def test_what_a_release_stored_still_opens(site, stored):
    restore(site, stored)
    assert not any(run.get_asset_materialization_events() for run in site.sync())
    assert site.states() == {"a.csv": "done"}

    site.flow("Flow(group='Docs').load('docs')", name="rollup")
    assert site.load("rollup").preview().collect().item() == 2

    site.write("config/rates.toml", "factor = 5")
    assert site.launch(asset_selection=[dg.AssetKey(["ws", "docs", "scale"])], partition_key="a.csv").success
    assert pl.read_parquet(site.metadata("docs", "scale")["path"]).item() == 5


def test_a_record_from_a_later_release_is_refused(site):
    restore(site, HERE / "format_1", format=99)
    with pytest.raises(DataEngineError, match="format 99"):
        site.tick()
