"""A JIT compiler that plugs into stock TensorFlow: ``import xlalite; xlalite.enable()``."""

from xlalite._control import Stats, disable, enable, stats, wait_for_compiles

__all__ = ["Stats", "disable", "enable", "stats", "wait_for_compiles"]
