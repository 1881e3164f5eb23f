# Starts from the space's defaults, evolves candidates under the cost model, and varies the best one.
name: guided
breadth: 8            # new candidates that the model scores for each trial
explore: 0.1          # the share of trials that start from random points

# For every search.
round_trials: 8       # the cost model learns, and a suite chooses a workload, after this many trials
finalists: 6          # this many of the fastest trials are timed again at the end, in alternation
untimed_seconds: 20   # with no device, the search stops after this long at the latest
