# Registers, vectors, caches and balance, from the target's data. It needs no measurement.
defaults: [boosted, _self_]
name: analytic
