"""Keeping a watched script from changing anything of the user's.

`guard` is the controller's side. For each run it starts a `keeper`, which builds a private view of
the files (an overlay, or else a confined `mirror`), runs the script in it, and ends all that the
script started. A `janitor` removes the scratch folder however the controller ends.
"""
