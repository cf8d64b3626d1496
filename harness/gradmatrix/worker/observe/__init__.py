"""The one observer: how operations, backward passes, steps, threads and the user's lines are seen.

`diagnose`, `compare`, the recorder of calls and the cases all watch torch through these modules.
"""
