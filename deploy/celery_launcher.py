"""dagster-celery's run launcher, with a Terminate button that cancels."""

from dagster_celery.launcher import CeleryRunLauncher


class Launcher(CeleryRunLauncher):
    def terminate(self, run_id: str) -> bool:
        # The stock launcher only signals the worker, so the run counts as crashed, and its file as failed.
        run = self._instance.get_run_by_id(run_id)
        if run is None or run.is_finished:
            return False
        self._instance.report_run_canceling(run)
        return super().terminate(run_id)
