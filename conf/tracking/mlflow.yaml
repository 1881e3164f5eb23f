kind: mlflow
uri: ${oc.env:MLFLOW_TRACKING_URI,null}
experiment: ${oc.env:MLFLOW_EXPERIMENT_NAME,tilewright}
interval: 4
timeout: 5
