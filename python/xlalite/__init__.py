"""A JIT compiler that plugs into stock TensorFlow: ``import xlalite; xlalite.enable()``."""

from xlalite._control import Stats, disable, enable, stats, wait_for_compiles
from xlalite._explain import explain
from xlalite._export import export
from xlalite._function import function
from xlalite._load import LoadedModel, load
from xlalite._report import Report
from xlalite._verify import Verdict, verify

__all__ = [
    "LoadedModel",
    "Report",
    "Stats",
    "Verdict",
    "disable",
    "enable",
    "explain",
    "export",
    "function",
    "load",
    "stats",
    "verify",
    "wait_for_compiles",
]
