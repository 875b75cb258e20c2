from data_engine import Flow


def scale(context):
    return context.current * context.config.require("rates")["factor"]


def build():
    flow = Flow(group="Docs").watch(mode="poll", source="../../inbox", interval="1s", settle=0)
    return flow.mirror(root="../../out/docs").read().step(scale, asset=True).write_parquet()
