"""The construction of a loop nest from an operator and its schedule. `builder` is the entry point."""
