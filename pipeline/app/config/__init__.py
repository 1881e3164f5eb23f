"""The typed config, and the code that composes it from `conf/` and the user's overrides."""
