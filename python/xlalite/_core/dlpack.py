"""Tells the plug-in of each tensor that DLPack lends to another library, which may then write to a packed weight."""

import ctypes
from typing import Any

from xlalite._core.capsules import address_in


def report_exports_to(plugin: ctypes.CDLL) -> None:
    """Wraps the one function behind both `to_dlpack` and a tensor's `__dlpack__`."""
    from tensorflow.python import pywrap_tfe
    from tensorflow.python.eager import context

    export = pywrap_tfe.TFE_ToDlpackCapsule

    def export_and_report(tensor: Any) -> Any:
        capsule = export(tensor)
        plugin.xlalite_note_dlpack_export(address_in(capsule))
        return capsule

    pywrap_tfe.TFE_ToDlpackCapsule = export_and_report
    plugin.xlalite_watch_dlpack(context.context()._initialized)
