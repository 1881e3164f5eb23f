trials: null
seconds: 25
patience: null
