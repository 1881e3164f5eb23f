# An XGBoost model learns from the measured times, and corrects the analytic model's score.
name: boosted
features: per_store   # or itervar; the analytic model's terms are added to either
trees: 60
depth: 4
learning_rate: 0.15
experience: 200       # the model starts from this many records of other workloads on this target
