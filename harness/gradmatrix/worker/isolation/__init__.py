"""What the kernel can do to keep a script from the user's files and from the network.

`overlay` gives a private view of the files, `confine` refuses writes instead, and `network` cuts a
process off. `runner.isolation` chooses among them for a watched script, and `shelter` for a plain
script under `run`. All of it runs on Python 3.8.
"""
