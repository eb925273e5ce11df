"""`export` and `load`."""
