"""The strategies that choose the next point of a space to measure."""
