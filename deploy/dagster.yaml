# The instance that the webserver, the daemon, the code server and every worker share.
storage:
  postgres:
    postgres_url:
      env: DAGSTER_POSTGRES_URL

run_launcher:
  module: celery_launcher
  class: Launcher
  config:
    broker:
      env: DAGSTER_REDIS_URL
    # Run monitoring asks the backend whether a run's task is still going.
    backend:
      env: DAGSTER_REDIS_URL

# Relative to the project folder, which is every process's working directory. Flows keep no output here.
local_artifact_storage:
  module: dagster.core.storage.root
  class: LocalArtifactStorage
  config:
    base_dir: .dagster/storage
compute_logs:
  module: dagster.core.storage.local_compute_log_manager
  class: LocalComputeLogManager
  config:
    base_dir: .dagster/logs

run_queue:
  # Keep this at the number of workers times --concurrency. More runs would wait in Redis, and time out there.
  max_concurrent_runs: 4
  dequeue_interval_seconds: 1
run_monitoring:
  enabled: true
  poll_interval_seconds: 30
  start_timeout_seconds: 300
  # A dead run is not resumed, because the sensor launches a new one for the files that it had not finished.
  max_resume_run_attempts: 0
retention:
  sensor:
    purge_after_days:
      skipped: 1
      success: 30
      failure: 30
  schedule:
    purge_after_days: 30

nux:
  enabled: false
telemetry:
  enabled: false
