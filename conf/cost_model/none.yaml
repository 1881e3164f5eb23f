# No predictions: the guided search goes by measured times alone.
defaults: [boosted, _self_]
name: none
