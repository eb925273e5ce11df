"""What the plug-in's machine code assumes of TensorFlow: the headers that it was compiled from, and their flags.

The build runs this file to record them: interface.py RECORD INCLUDE_FOLDER DEPENDENCY_FILE FLAG...
"""

import json
import os
import re
import sys
import zlib
from collections.abc import Iterable
from pathlib import Path


def record(include: str, dependencies: str, flags: Iterable[str]) -> str:
    """`dependencies` is the rule for make that the compiler writes under -M."""
    words = re.findall(r"(?:\\.|[^\s\\])+", dependencies)
    paths = {os.path.normpath(re.sub(r"\\([ #])|\$(\$)", r"\1\2", word)) for word in words}
    headers = sorted(path.removeprefix(f"{include}/") for path in paths if path.startswith(f"{include}/"))
    if not headers:
        raise ValueError(f"the compiler names no header in {include}")
    return json.dumps({"flags": _portable(flags), "headers": {name: _checksum(include, name) for name in headers}})


def first_change(recorded: str, include: str, flags: Iterable[str]) -> str | None:
    """How this TensorFlow departs from the record, if it does."""
    built = json.loads(recorded)
    if _portable(flags) != built["flags"]:
        return f"its compile flags are {' '.join(_portable(flags))}, and not {' '.join(built['flags'])}"
    for name, checksum in built["headers"].items():
        try:
            if _checksum(include, name) != checksum:
                return f"its header {name} differs"
        except OSError as error:
            return f"its header {name} cannot be read ({error.strerror})"
    return None


def _portable(flags: Iterable[str]) -> list[str]:
    return [flag for flag in flags if not flag.startswith("-I")]


def _checksum(include: str, header: str) -> int:
    with open(os.path.join(include, header), "rb", buffering=0) as file:
        return zlib.crc32(file.read())


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(record(sys.argv[2], os.fsdecode(Path(sys.argv[3]).read_bytes()), sys.argv[4:]))
