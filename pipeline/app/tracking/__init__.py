"""Logging to MLflow, which runs in a separate process, the sidecar.

The sidecar works only while the tuner waits for it, so it never disturbs a timing. It leaves the MLflow state
and the environment of a host program alone. A store that fails or hangs causes a warning, never an error.
"""

from pipeline.app.tracking.client import mlflow_environment
from pipeline.app.tracking.tracker import Span, TrackedRun, Tracker, store_uri, ui_command

__all__ = ["Span", "TrackedRun", "Tracker", "mlflow_environment", "store_uri", "ui_command"]
