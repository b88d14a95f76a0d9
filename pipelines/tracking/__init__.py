"""The MLflow store in use: the one at MLFLOW_TRACKING_URI, or SQLite inside a local storage root."""

from pipelines.tracking.failures import describe_failure, refusal_in
from pipelines.tracking.redaction import redact, redacted_errors
from pipelines.tracking.store import check_store, client, experiment_id, run_artifacts
from pipelines.tracking.ui import serve_ui, ui_address
from pipelines.tracking.uri import tracking_uri

__all__ = [
    "check_store",
    "client",
    "describe_failure",
    "experiment_id",
    "redact",
    "redacted_errors",
    "refusal_in",
    "run_artifacts",
    "serve_ui",
    "tracking_uri",
    "ui_address",
]
