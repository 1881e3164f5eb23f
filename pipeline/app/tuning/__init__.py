"""The tuning run of one workload or of a suite, with its folder, its trial log and its MLflow run."""
