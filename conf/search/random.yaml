# Draws every knob uniformly, and never repeats a point.
defaults: [guided, _self_]
name: random
