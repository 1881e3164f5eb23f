"""Operators, schedule spaces, cost models and the loop that tunes."""
