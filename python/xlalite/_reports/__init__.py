"""`explain`, `verify` and the forms in which their results are shown."""
