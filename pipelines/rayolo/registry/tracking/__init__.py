"""The MLflow store in use: the one at MLFLOW_TRACKING_URI, or SQLite inside a local storage root."""
