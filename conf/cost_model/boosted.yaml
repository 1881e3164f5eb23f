# XGBoost, trained to rank, corrects the analytic score.
name: boosted
features: per_store   # or itervar; the analytic model's terms are added to either
trees: 60
depth: 4
learning_rate: 0.15
experience: 200       # records of other workloads on this target that it starts from
