trials: null
seconds: 20
patience: null
