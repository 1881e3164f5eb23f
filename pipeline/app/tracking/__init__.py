"""MLflow, kept in a process of its own.

That process works only while the tuner waits for it, so it never disturbs a timing. It leaves a host
program's MLflow state and environment alone, and a store that fails or hangs costs one warning.
"""

from pipeline.app.tracking.tracker import Span, TrackedRun, Tracker, mlflow_environment, store_uri, ui_command

__all__ = ["Span", "TrackedRun", "Tracker", "mlflow_environment", "store_uri", "ui_command"]
