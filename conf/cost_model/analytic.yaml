# Estimates a kernel's time from its loop nest and the target's data. It needs no measurement.
defaults: [boosted, _self_]
name: analytic
