"""Passes from loop nest to loop nest. `pipeline.lowering` lists them in the order that they run."""
