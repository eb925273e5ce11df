"""xlalite run --report."""

import html
import json
import re
import signal
import subprocess
import textwrap

import pytest
from support import run_python

PARTS = ["imports", "tracing", "first_calls", "input", "compiled", "kernels", "eager", "python"]


def run(folder, source, *options, name="script.py"):
    (folder / name).write_text(textwrap.dedent(source))
    return run_python("-m", "xlalite", "run", *options, folder / name, COLUMNS="160")


def report_on(folder, source, *options):
    result = run(folder, source, "--report", folder / "report.json", *options)
    assert result.returncode == 0, result.stderr
    report = json.loads((folder / "report.json").read_text())
    assert list(report["parts"]) == PARTS
    assert sum(report["parts"].values()) == pytest.approx(report["seconds"], rel=0.05)
    assert report["notes"] == []
    return report, result


def advice_in(report):
    return {advice["kind"]: advice for advice in report["advice"]}


def function_in(report, name):
    (found,) = (function for function in report["functions"] if function["name"] == name)
    return found


def test_each_function_has_its_calls_and_blockers_also_once_it_is_gone(tmp_path):
    source = """
        import gc, os, threading, time
        import tensorflow as tf
        import xlalite

        def nap(x):
            time.sleep(0.05)
            return x

        def main():
            @tf.function
            def mixed(x):
                y = tf.numpy_function(nap, [tf.tanh(x * x + x)], tf.float32)
                return tf.tanh(y * y + y)

            @tf.function
            def whole(x):
                return tf.linalg.eigvalsh(tf.tanh(x * x + x))

            x = tf.ones([400, 400])
            mixed(x), whole(x)
            xlalite.wait_for_compiles()
            worker = threading.Thread(target=lambda: [mixed(x) for _ in range(29)])
            worker.start()
            worker.join()
            xlalite.disable()
            xlalite.enable()
            start, calls = time.monotonic(), 1
            while time.monotonic() - start < 1:
                whole(x)
                calls += 1
            print(calls, xlalite.stats().direct_calls, xlalite.stats().compiled_runs)

        os.chdir("/")
        main()
        gc.collect()
    """
    report, result = report_on(tmp_path, source, "--tf_xla_auto_jit=2", "--tf_xla_min_cluster_size=1")
    calls, direct_calls, compiled_runs = map(int, result.stdout.split())
    mixed, whole = function_in(report, "mixed"), function_in(report, "whole")
    assert compiled_runs > 0 and whole["compiled_seconds"] > 0
    assert (whole["calls"], whole["direct_calls"], whole["traces"]) == (calls, direct_calls, 1)
    assert direct_calls == calls - 1
    assert (mixed["calls"], mixed["direct_calls"]) == (30, 0)
    outside, host_call = mixed["blockers"][0], whole["blockers"][0]
    assert (outside["type"], outside["is_host_call"]) == ("PyFunc", False)
    assert "numpy_function" in outside["source"]["text"] and outside["reason"]
    assert host_call["is_host_call"] and "eigvalsh" in host_call["source"]["text"]
    assert report["parts"]["kernels"] > 30 * 0.05  # The main thread only waited for most of those naps.
    assert outside["source"] in [advice["source"] for advice in report["advice"]]
    assert re.search(r"What would gain most\n1\. Gains", result.stderr)


def test_an_eager_loop_a_slow_map_and_retracing_each_get_their_advice(tmp_path):
    source = """
        import time
        import tensorflow as tf

        def until(seconds):
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                yield

        def fetch(i):
            time.sleep(0.02)
            return i

        @tf.function
        def scale(x, factor):
            time.sleep(0.2)
            return x * factor

        x = tf.ones([4])
        for epoch in range(2):
            for _ in until(1):
                x = tf.tanh(x + x)
        data = tf.data.Dataset.range(75).map(lambda i: tf.numpy_function(fetch, [i], tf.int64))
        for i in data.batch(5):
            pass
        for factor in range(6):
            scale(x, factor)
    """
    report, _ = report_on(tmp_path, source)
    advice = advice_in(report)
    assert advice["tf_function"]["source"]["text"] == "for _ in until(1):"
    assert "num_parallel_calls" in advice["parallel_input"]["change"]
    assert ".map(" in advice["parallel_input"]["source"]["text"]
    assert "`factor`" in advice["retracing"]["change"]
    assert function_in(report, "scale")["traces"] == 6
    assert min(report["parts"][part] for part in ("eager", "input", "tracing")) > 1  # They are set by the clock.


def test_fit_runs_as_it_does_without_a_report_and_a_python_loader_is_input(tmp_path):
    source = """
        import dataclasses, time
        import keras, numpy as np, xlalite

        def load(i):
            time.sleep(0.05)
            return np.full((8, 4), i / 10, "float32")

        def log(loss):
            time.sleep(0.02)

        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(np.ones((80, 4)), np.ones(80), batch_size=8, epochs=2, verbose=0)
        for i in range(20):
            x = load(i)
            loss = model.predict_on_batch(x)
            log(loss)
        print(model.get_weights(), dataclasses.replace(xlalite.stats(), compile_seconds=0))
    """
    flags = "--tf_xla_enable_lazy_compilation=false"
    report, result = report_on(tmp_path, source, flags)
    assert result.stdout == run(tmp_path, source, flags).stdout
    step = function_in(report, "one_step_on_data in fit")
    assert (step["calls"], step["direct_calls"], step["traces"]) == (20, 19, 1)
    assert step["compiled_seconds"] > 0 and "model.fit" in step["source"]["text"]
    assert advice_in(report)["parallel_input"]["source"]["text"] == "x = load(i)"
    parts = {line["source"]["text"]: line["part"] for line in report["lines"]}
    assert (parts["time.sleep(0.05)"], parts["time.sleep(0.02)"]) == ("input", "python")


@pytest.mark.parametrize(
    ("ending", "status"),
    [("sys.exit(3)", 3), ("1 / 0", 1), ("signal.raise_signal(signal.SIGINT)", -signal.SIGINT)],
)
def test_any_ending_gets_a_report_and_keeps_its_status_and_traceback(ending, status, tmp_path):
    source = f"""
        import os, signal, sys, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if os.fork() == 0:
            print(sys.getswitchinterval(), threading.active_count())
            sys.exit()
        os.wait()
        time.sleep(0.2)
        {ending}
    """
    result, plain = run(tmp_path, source, "--report", tmp_path / "report.json"), run(tmp_path, source)
    assert (result.returncode, result.stdout) == (plain.returncode, plain.stdout) == (status, "0.005 1\n")
    assert result.stderr.startswith(plain.stderr + "xlalite: the report is in")
    assert result.stderr.count("What would gain most") == 1
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["parts"]["python"] >= 0.15 and report["advice"] == []


@pytest.mark.parametrize(
    ("file", "cause"),
    [("report.txt", ".json or .html"), ("nowhere/report.html", "No such file"), ("folder.html", "Is a directory")],
)
def test_a_bad_file_is_refused_before_the_script_starts(file, cause, tmp_path):
    (tmp_path / "folder.html").mkdir()
    result = run(tmp_path, "print('started')", "--report", tmp_path / file)
    assert (result.returncode, result.stdout) == (1, "")
    assert re.fullmatch(rf"xlalite: --report: .*{cause}.*\n", result.stderr)


def test_the_page_works_in_a_browser_and_text_stays_text(tmp_path):
    line, name = 'time.sleep(0.2)  # <img src="x"> [bold] $style', "<b>&.py"
    page = tmp_path / "report.html"
    result = run(tmp_path, f"import sys, time\n{line}\nsys.exit()", "--report", page, name=name)
    assert line in result.stderr
    survey = """{
        title: document.querySelector("h1").textContent,
        code: document.querySelector("code").textContent,
        filled: document.querySelector("#bar .python").offsetWidth > document.querySelector("#bar").offsetWidth / 2,
        fetched: performance.getEntriesByType("resource").length + document.images.length,
    }"""
    page.write_text(f"{page.read_text()}<script>document.body.dataset.found = JSON.stringify({survey})</script>")
    options = ["--headless", "--no-sandbox", "--disable-background-networking", f"--user-data-dir={tmp_path / 'data'}"]
    shown = subprocess.run(
        ["chromium", *options, "--dump-dom", page.as_uri()], capture_output=True, text=True, timeout=120, check=True
    )
    found = json.loads(html.unescape(re.search('data-found="([^"]*)"', shown.stdout)[1]))
    assert found == {"title": str(tmp_path / name), "code": line, "filled": True, "fetched": 0}
