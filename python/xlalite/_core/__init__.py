"""Loads the plug-in, and passes flags and objects to it."""
