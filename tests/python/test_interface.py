"""Which TensorFlows a build of the plug-in serves."""

import json
import shutil
from pathlib import Path

import pytest
import xlalite
from xlalite._core import interface, plugin

import tensorflow as tf

MINOR = ".".join(tf.__version__.split(".")[:2])
HEADER = "tensorflow/core/graph/graph.h"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Loads the plug-in as if it were built for another patch release, after `edit` has changed its record."""
    plugin.library()
    built = Path(xlalite.__file__).parent
    monkeypatch.setattr(plugin, "FOLDER", tmp_path)
    monkeypatch.setattr(plugin.atexit, "register", lambda function: None)
    (tmp_path / "libxlalite.so").symlink_to(built / "libxlalite.so")

    def load_with(edit=lambda record: None, version=f"{MINOR}.99"):
        record = json.loads((built / "tensorflow_interface.json").read_text())
        edit(record)
        (tmp_path / "tensorflow_interface.json").write_text(json.dumps(record))
        (tmp_path / "tensorflow_version.txt").write_text(version)
        return plugin._load.__wrapped__()

    return load_with


def test_another_patch_release_with_the_same_interface_is_served(load):
    assert json.loads(load().xlalite_flags())


def test_a_wheel_has_a_build_for_each_version(load, tmp_path):
    load()
    own = tmp_path / f"tensorflow-{MINOR}"
    own.mkdir()
    for file in [file for file in tmp_path.iterdir() if file != own]:
        file.rename(own / file.name)
    (tmp_path / "tensorflow_version.txt").write_text("2.99.0")
    assert json.loads(plugin._load.__wrapped__().xlalite_flags())
    (own / "tensorflow_version.txt").write_text("2.1.0")
    with pytest.raises(ImportError, match=r"built for TensorFlow 2.1.0, 2.99.0, but this is"):
        plugin._load.__wrapped__()


def test_the_same_release_reads_no_header(load):
    assert load(dict.clear, tf.__version__)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda record: record["headers"].update({HEADER: record["headers"][HEADER] + 1}), f"{HEADER} differs"),
        (lambda record: record["headers"].update({"gone.h": 0}), "gone.h cannot be read"),
        (lambda record: record["flags"].append("-DOTHER"), "compile flags are .* -DOTHER"),
    ],
    ids=["header", "missing header", "flag"],
)
def test_another_interface_gets_the_cause_and_the_command_that_rebuilds(load, edit, cause):
    with pytest.raises(ImportError, match=f"built for TensorFlow {MINOR}.99.*{cause}.*--no-build-isolation"):
        load(edit)


def test_a_missing_symbol_gets_the_command_that_rebuilds(load, tmp_path):
    library = tmp_path / "libxlalite.so"
    code = library.read_bytes().replace(b"_ZN10tensorflow5Graph7AddEdge", b"_ZN10tensorflow5Graph7AddEdgy")
    library.unlink()
    library.write_bytes(code)
    with pytest.raises(ImportError, match=r"undefined symbol.*--no-build-isolation"):
        load()


def test_only_the_headers_in_use_count_wherever_they_lie(tmp_path):
    built, other = tmp_path / "my #1 env", tmp_path / "other"
    built.mkdir()
    for name in ("used.h", "unused.h"):
        (built / name).write_text("struct Old;")
    rule = f"null.o: /usr/include/stdio.h \\\n {tmp_path}/my\\ \\#1\\ env/used.h\n"
    record = interface.record(str(built), rule, [f"-I{built}", "-DA"])
    shutil.copytree(built, other)
    for name, change in (("unused.h", None), ("used.h", "its header used.h differs")):
        (other / name).write_text("struct New;")
        assert interface.first_change(record, str(other), [f"-I{other}", "-DA"]) == change
