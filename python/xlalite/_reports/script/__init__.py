"""The report of `xlalite run --report`: where a whole script's time went, and what would gain most."""
