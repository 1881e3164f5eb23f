# Every point in order, the last knob changing fastest.
defaults: [guided, _self_]
name: grid
