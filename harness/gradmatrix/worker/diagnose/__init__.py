"""Watching a training script for the faults that `diagnose` reports.

`taps` hands every operation to the `tape`, which notes on each graph node where it was made and
what it saved. `facts` adds what became of values and gradients, and tells the `checks` of each
event. `summary` makes findings of what they claim. Nothing is put between torch and its saved
tensors, so torch computes, and raises, as it would unwatched.
"""
