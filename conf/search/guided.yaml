# Starts from the space's defaults, evolves candidates under the cost model, and varies the best one.
name: guided
breadth: 8
explore: 0.1

# For every search.
round_trials: 8
finalists: 6
untimed_seconds: 20
