"""What explain() returns: its findings, and the ways to show and save them."""

import dataclasses
import html
import json
import os
from pathlib import Path
from typing import Any

from xlalite._reports.findings import Findings
from xlalite._reports.page import page


@dataclasses.dataclass(frozen=True, repr=False)
class Report(Findings):
    """Clusters and their kernels, and why each other op stayed with TensorFlow. Print it, or save it."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes JSON or one self-contained HTML page, as the suffix says."""
        is_json = suffix_of(path) == ".json"
        content = json.dumps(dataclasses.asdict(self), indent=1) if is_json else page(self)
        Path(path).write_text(content, encoding="utf-8", errors="replace")

    def __rich__(self) -> Any:
        from xlalite._reports.terminal import rendered  # Importing rich takes a while.

        return rendered(self)

    def __repr__(self) -> str:
        from xlalite._reports.terminal import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        style = "width:100%;height:640px;border:0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page(self))}"></iframe>'


def suffix_of(path: str | os.PathLike[str]) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in (".json", ".html", ".htm"):
        raise ValueError(f"a report is saved as .json or .html, not as {os.fspath(path)!r}")
    return suffix
