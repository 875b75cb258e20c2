"""Looking at flows and running them. Sensors, the command line, `run_once()` and `preview()` all come here.

One file, from listing to event:

1. `tick.py` is where a sensor starts. It brings the ledger up to date (`preparing/`), cleans up after any run
   that died (`recovery.py`), and looks.
2. `looking/look.py` gathers the listing, the ledger's facts and the receipts, and `planning/` gives each file
   a status. The caller launches a run for the files that are due.
3. `running/run.py` takes a lease on those files (`lease.py`), and looks at them again.
4. **Make.** `running/unit.py` fetches and hashes one file, and runs its `steps/` as an `Attempt`. What it
   made goes to the store and the ledger. What a step writes by itself is tracked in `handwritten/`.
5. **Choose** and **sync.** `syncing/sync.py` asks `planning/choose.py` what counts, and makes each
   destination a copy of that. Then the sinks run.
6. `Run.outcomes()` gives each file's `Outcome` to the caller, which reports it to Dagster as an event.

The rest:

- `open_flow.py` joins a flow to its ledger, store, source and destinations. Most functions take an
  `OpenFlow`.
- `quiet/` lets all of this pass over the unchanged files of a large flow.
- `failures.py` decides whether an error fails one file or pauses the flow.
- `commands/` has what a person asks for directly, `alerting/` sends alerts, and `feedback/` tells
  senders what to correct.
"""
