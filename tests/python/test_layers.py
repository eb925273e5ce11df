"""The check of includes and imports that scripts/lint runs."""

import shutil
import subprocess
import sys

import pytest
from support import ROOT


def check(root):
    return subprocess.run([sys.executable, ROOT / "tools/check_layers.py", root], capture_output=True, text=True)


def test_the_sources_follow_the_table():
    outcome = check(ROOT)
    assert (outcome.returncode, outcome.stderr) == (0, "")


@pytest.mark.parametrize(
    ("file", "header"),
    [
        ("runtime/call.h", '"graph/graph.h"'),
        ("runtime/call.h", '"../jit/cluster.h"'),
        ("jit/cluster.cc", '"cpu/backend.h"'),
        ("ops/families/new.cc", '"schedule/cost.h"'),
        ("tensorflow/api/api.cc", "<llvm/IR/Module.h>"),
        ("replay/main.cc", '"tensorflow/core/graph/graph.h"'),
        ("new/folder.cc", "<vector>"),
    ],
)
def test_an_include_against_the_table_fails(tmp_path, file, header):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    (tmp_path / "src" / file).parent.mkdir(parents=True)
    (tmp_path / "src" / file).write_text(f"#include {header}\n")
    outcome = check(tmp_path)
    assert outcome.returncode == 1
    assert file in outcome.stderr


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ({"_core/a": "from xlalite._hooks import b", "_hooks/b": ""}, "_core may not import xlalite._hooks.b"),
        (
            {"_core/a": "from xlalite._core.b import f", "_core/b": "def f():\n  from xlalite._core import a"},
            "import each other: xlalite._core.a, xlalite._core.b",
        ),
    ],
)
def test_an_import_against_the_table_or_in_a_circle_fails(tmp_path, sources, message):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    for name, source in {"_core/__init__": "", "_hooks/__init__": "", **sources}.items():
        file = tmp_path / "python/xlalite" / f"{name}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(source)
    outcome = check(tmp_path)
    assert outcome.returncode == 1
    assert message in outcome.stderr
