kind: mlflow
uri: ${oc.env:MLFLOW_TRACKING_URI,null}  # null: mlflow.db in output_dir
experiment: ${oc.env:MLFLOW_EXPERIMENT_NAME,tilewright}
interval: 4  # seconds of search between two updates of the run
timeout: 5   # seconds to wait for a server's answer
