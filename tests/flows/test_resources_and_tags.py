import polars as pl
import pytest

from data_engine import Flow, FlowExecutionError, FlowValidationError
from data_engine.testing import run_flow

CHAIN = """Flow(group="Docs", resources=["rates"], tags={})
    .watch(mode="manual", source="../../inbox").mirror(root="../../out").read()
    .step(lambda context: context.current * context.resources.rates * context.resources["rates"])
    .write_parquet()"""


def test_resources_are_given_to_a_preview_a_run_and_a_test(files):
    files.drop("a.csv", 2)
    files.flow(CHAIN)
    flow, given = files.load(), {"rates": 10}
    assert flow.preview(resources=given)["n"].to_list() == [200]
    assert flow.run_once(resources=given)[0].current["n"].to_list() == [200]
    tested = run_flow("docs", files={"a.csv": pl.DataFrame({"n": [3]})}, resources=given)
    assert tested.outputs["docs"]["n"].to_list() == [300]
    with pytest.raises(FlowExecutionError, match=r"give the resource as resources=\{'rates'"):
        flow.preview()


def test_a_resource_must_be_declared():
    flow = Flow(group="Docs").step(lambda context: context.resources.rates)
    with pytest.raises(FlowExecutionError, match=r"Name it in Flow\(resources="):
        flow.preview(resources={"rates": 1})


def test_tags_become_text_and_are_no_part_of_the_code_version(files):
    files.flow(CHAIN)
    before = files.load().version
    files.flow(CHAIN.replace("tags={}", "tags={'team': 'x', 'dagster-k8s/config': {'a': 1}}"))
    assert files.load().tags == {"team": "x", "dagster-k8s/config": '{"a": 1}'}
    assert files.load().version == before
    with pytest.raises(FlowValidationError, match="tags must be a dict"):
        Flow(group="Docs", tags=["x"])
