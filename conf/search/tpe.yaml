# Optuna's tree-structured Parzen estimator.
defaults: [guided, _self_]
name: tpe
