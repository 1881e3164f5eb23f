# Every knob drawn uniformly, with no repeats.
defaults: [guided, _self_]
name: random
