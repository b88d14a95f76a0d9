"""What every stage stands on: storage, leases, progress, outages and the connection to Ray."""

import os

from rayolo.runtime.caches import cache_variables

# MLflow reads these as it is imported, wherever that happens first.
_MLFLOW_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",  # It logs each error of its database, with a traceback, and then raises it.
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # MLflow's own defaults hold a call to a dead server for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}
os.environ.update(_MLFLOW_DEFAULTS | cache_variables() | os.environ.copy())
