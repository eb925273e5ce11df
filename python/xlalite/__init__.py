"""A JIT compiler that plugs into stock TensorFlow: ``import xlalite; xlalite.enable()``."""

from xlalite._control import Stats, disable, enable, stats, wait_for_compiles
from xlalite._exports.exporting import export
from xlalite._exports.load import LoadedModel, load
from xlalite._function import function
from xlalite._reports.explain import explain
from xlalite._reports.report import Report
from xlalite._reports.verify import Verdict, verify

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
