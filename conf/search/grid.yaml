# Tries every point in order, with the last knob changing fastest.
defaults: [guided, _self_]
name: grid
