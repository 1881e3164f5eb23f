# Every key and its default. docs/keys.md explains them.
defaults:
  - _self_
  - target: cpu
  - search: guided
  - cost_model: boosted
  - budget: auto
  - runner: local
  - tracking: mlflow

mode: tune
op:
  name: null
  shape: {}
  dynamic: {}
  dtype: null
  constants: null
  data: null
suite: null
model: null
network: null
math: strict
space: auto
schedule: best
against: null
trial: null
database: sqlite
schedules: null
seed: 0
output_dir: outputs
report: true

onnx:
  dims: {}
  layout: channels_last
cache:
  dir: ${oc.env:TILEWRIGHT_CACHE,'~/.cache/tilewright'}
  gigabytes: 10.0
bench:
  seconds: 2.4
  rounds: 5
  constants: false
  peers: [numpy, torch, inductor, onnxruntime, openvino, scipy, opencv]
  reference: null
export:
  path: null
review:
  tolerance: 0.1
db:
  action: list
  file: null
  keep: 10
ui:
  port: 5000

hydra:
  run:
    dir: ${output_dir}/${now:%Y-%m-%d_%H-%M-%S}
  sweep:
    dir: ${output_dir}/${now:%Y-%m-%d_%H-%M-%S}
    subdir: ${hydra.job.num}
