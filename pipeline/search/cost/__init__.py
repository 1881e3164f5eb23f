"""Cost models, which predict the speed of a candidate without running it."""
