# Hardware-aligned starts, evolution ranked by the cost model, and descent round the best.
name: guided
breadth: 8            # new candidates that the model scores for each trial
explore: 0.1          # the share of trials that ignore what looks best

# For every search.
round_trials: 8       # the cost model learns, and a suite chooses a workload, after this many trials
finalists: 6          # the fastest trials that are re-timed in turns at the end
untimed_seconds: 20   # with no device, the search stops after this long at the latest
