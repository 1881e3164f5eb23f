"""A sweep: its jobs run one after another, and then share one table, one report and one MLflow run."""
