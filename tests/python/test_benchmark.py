"""The benchmark's runners, its file of figures, and the pages that are made from that."""

import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
import turns
from figures import pages
from figures.plan import Figures
from support import ROOT, run_python


@pytest.fixture
def root(tmp_path):
    (tmp_path / "docs").mkdir()
    for page in ("README.md", "docs/performance.md"):
        shutil.copy(ROOT / page, tmp_path / page)
    return tmp_path


def result(name, group, missing=(), **times):
    rows = {engine: {"ms": ms, "peak_mb": 100, "wrong": False} for engine, ms in times.items()}
    return turns.Result(name, group, rows, list(missing))


def test_the_pages_show_the_file_of_figures():
    for path, text in pages.rendered(ROOT).items():
        assert path.read_text() == text, f"run scripts/benchmark --pages to write {path.name}"


def test_pages_say_what_was_measured_and_what_was_not(root):
    ahead = result("ahead", "fit", tf=160, xla=16, xlalite=2)
    ahead.rows["tf"]["alone_ms"] = 100
    ahead.rows["xlalite"] |= {"alone_ms": 125, "waiting_slowdown": 1.9, "waiting_steps": 7, "peak_mb": 130}
    results = [ahead, result("behind", "fit", tf=3, xlalite=6), result("broken", "guard", ["xlalite"], tf=1)]
    Figures("Some CPU", 2, ["2020-01-01"], ["keras 3"], {"fit": 5, "guard": 1, "text": 3}, results).write(root)
    readme, manual, chart = pages.rendered(root).values()
    assert "| Whole runs of Keras's `fit` | 2 of 5 | **6.3x** | 0.80x | 2.0x | XLA |" in readme
    assert "takes 1.90x as long as in TensorFlow" in readme
    assert "1.25x at worst" in readme
    assert "`behind` (0.50x the speed of TensorFlow)" in readme
    assert "On `broken`, xlalite failed" in readme
    assert "SmolLM2" not in readme
    assert "| `ahead` | fit | 160 | XLA 16.0 | 2.00 | 8.0x | 0.80x | 30 |" in manual
    assert "| `broken` | guard | 1.00 | failed |" in manual
    assert "only in part: `fit`, `text`." in manual
    assert f"<!-- figures: text -->\n{pages.NOT_MEASURED}" in manual
    assert "2.00x" in {element.text for element in ElementTree.fromstring(chart).iter()}


@pytest.mark.parametrize("ours", [[np.float32([np.nan, 1])], [np.ones(3)], [], [np.complex64([1, 1 + 1j])]])
def test_a_wrong_result_is_far_from_the_reference(ours):
    assert turns.distance(ours, [np.ones(2, np.complex64)]) > 0.5


def test_a_run_goes_on_where_it_stopped(root):
    def benchmark(*arguments):
        return run_python("-m", "figures.measure", f"--root={root}", "--rounds=1", *arguments)

    first = benchmark("black_scholes")
    assert first.returncode == 0, first.stderr
    [graph] = Figures.read(root).results
    assert graph.rows["xlalite"].keys() >= {"ms", "alone_ms", "ready_ms"}  # The last says that it compiled.
    assert graph.rows["xlalite"]["error"] > 0

    second = benchmark("black_scholes", "map_audio")
    assert second.returncode == 0, second.stderr
    kept, job = Figures.read(root).results
    assert (kept, job.name, list(job.rows)) == (graph, "map_audio", ["tf", "xlalite"])
    assert "| `map_audio` | pipelines |" in (root / "docs/performance.md").read_text()


def test_figures_of_two_machines_are_not_mixed(root):
    Figures("Some CPU", 2, results=[result("nbody", "fusion", tf=2, xlalite=1)]).write(root)
    refused = run_python("-m", "figures.measure", f"--root={root}")
    assert refused.returncode == 2
    assert "another machine (Some CPU)" in refused.stderr
