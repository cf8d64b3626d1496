"""`gpu`: everything that waits for a GPU, in order of value, within a time limit."""
