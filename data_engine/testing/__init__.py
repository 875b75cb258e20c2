"""Trying a workspace's flow on files of your own making."""

from data_engine.testing.running import FlowResult, run_flow

__all__ = ["FlowResult", "run_flow"]
