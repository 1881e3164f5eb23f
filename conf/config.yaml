# Every key and its default. docs/configuration.md explains them.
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
  name: null       # set by op=NAME or op=PATH
  shape: {}
  dynamic: {}      # sizes that vary at run time, as in op.dynamic.M=[1,512]
  dtype: null
  constants: null
  data: null       # an .npz file with your own inputs, for timing and for one more check
suite: null
model: null
network: null      # an ONNX file, or the network.yaml of a run
math: strict       # or fast
space: auto
schedule: best
against: null      # mode=replay: a second schedule or network.yaml; mode=review: a second folder
trial: null        # mode=features: a trial of the run whose folder `schedule` names
database: sqlite
schedules: null
seed: 0
output_dir: outputs
report: true

onnx:
  dims: {}         # sizes of a model's symbolic dimensions: onnx.dims.batch=1; for a network, also [1,32]
  layout: channels_last   # of its convolutions and poolings; or channels_first, as ONNX has them
cache:             # of networks' graphs and compiled kernels
  dir: ${oc.env:TILEWRIGHT_CACHE,'~/.cache/tilewright'}   # null: no cache
  gigabytes: 10.0  # beyond this, the entries that were used longest ago are deleted
bench:
  seconds: 2.4     # of timing for each row, shared by the contenders
  rounds: 5
  constants: false # true: time each row with its weights variable, and again with them constant
  peers: [numpy, torch, inductor, onnxruntime, openvino, scipy, opencv]
  reference: null  # your own MODULE:FUNCTION to time; it runs code, so only an override may set it
export:
  path: null       # NAME.so in the run's folder
review:
  tolerance: 0.1   # a schedule may take this much longer than its baseline
db:
  action: list     # or export, merge, validate, prune
  file: null       # JSON Lines; an export goes to output_dir/tuning.jsonl
  keep: 10         # records that prune leaves for each workload and target
ui:
  port: 5000

hydra:
  run:
    dir: ${output_dir}/${now:%Y-%m-%d_%H-%M-%S}
  sweep:
    dir: ${output_dir}/${now:%Y-%m-%d_%H-%M-%S}
    subdir: ${hydra.job.num}
