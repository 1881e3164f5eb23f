# An XGBoost model learns from the measured times, and corrects the analytic model's score.
name: boosted
features: per_store
trees: 60
depth: 4
learning_rate: 0.15
experience: 200
