"""Retraining passes on a cron expression: kept in storage, and run on the Ray cluster by a server."""
