"""Looking at flows and running them. Sensors, the command line, `run_once()` and `preview()` all come here.

One file, from listing to event:

1. `tick.py` is where a sensor starts. It brings the ledger up to date (`preparing.py`), cleans up after any
   run that died (`recovery.py`), and looks.
2. `looking/look.py` gathers the listing, the ledger's records and the receipts, and `planning/` gives each
   file a status. The caller launches a run for the files that are due.
3. `running/run.py` takes a lease on those files (`lease.py`), and looks at them again.
4. `running/unit.py` fetches and hashes one file, and makes an `Attempt` at it.
5. `steps/run_steps.py` runs the steps. Declared outputs are only staged. What a step writes by itself is
   tracked in `handwritten/`, so that it can be undone.
6. `running/attempt_change.py` turns the finished attempt into a `Change`. `running/group_commit.py` joins the
   changes of many files, and `committing/commit.py` publishes them and stores their records.
7. `Run.outcomes()` gives each file's `Outcome` to the caller, which reports it to Dagster as an event.

A deleted file needs no steps, so `running/sweeping.py` takes it from step 3 straight to the commit.

The rest:

- `open_flow.py` joins a flow to its ledger, source and destinations. Most functions here take an `OpenFlow`.
- `failures.py` decides whether an error fails one file or pauses the flow.
- `retyping.py` converts stored rows to new column types, and `scratch.py` provides temporary folders.
- `commands/` has what a person asks for directly, and `alerting/` sends alerts.
"""
