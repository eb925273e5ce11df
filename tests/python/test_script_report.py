"""xlalite run --report."""

import html
import itertools
import json
import re
import signal
import subprocess
import textwrap
import types

import pytest
from support import run_python
from xlalite._hooks import observing
from xlalite._reports.script.stacks import Stacks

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


def test_advice_is_about_what_the_user_can_change(tmp_path):
    source = """
        import time
        import keras, numpy as np, tensorflow as tf

        class Slow(keras.layers.Layer):
            def build(self, shape):
                time.sleep(0.4)

            def call(self, x):
                time.sleep(0.1)
                return x + 1

        @tf.function(
            autograph=False,
        )
        def choose(x, first, second):
            time.sleep(0.25)
            return x + 1 if first and second else x

        def fetch(i):
            time.sleep(0.03)
            return i

        for size in range(1, 5):
            model = keras.Sequential([keras.Input((size,)), Slow()])
            model.predict(np.ones((8, size)), verbose=0)
            choose(tf.ones(2), size > 2, size % 2 == 0)
        for epoch in range(4):
            for i in tf.data.Dataset.range(10).map(lambda i: tf.numpy_function(fetch, [i], tf.int64)):
                pass
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            nap = tf.numpy_function(fetch, [1], tf.int32)
            session.run(nap)
            for _ in range(20):
                session.run([nap])
    """
    report, _ = report_on(tmp_path, source, f"--tf_xla_persistent_cache_directory={tmp_path}")
    assert sorted(advice["kind"] for advice in report["advice"]) == ["parallel_input", "retracing"]
    retracing = advice_in(report)["retracing"]
    assert retracing["change"].startswith("Pass `first` and `second` to choose")
    assert retracing["source"]["text"] == "def choose(x, first, second):"
    assert function_in(report, "Session.run")["source"]["text"] == "session.run([nap])"


def test_finalizers_run_when_and_where_they_do_without_a_report(tmp_path):
    source = """
        import faulthandler, gc, sys, threading, time
        faulthandler.dump_traceback_later(60, exit=True)
        late, threads = 0, set()
        gc.callbacks.append(lambda *_: threads.add(threading.get_ident()))

        class Cycle:
            def __init__(self):
                self.cycle, self.local = self, threading.local()  # Freeing it takes the lock of the list of threads.

        class File:
            def __del__(self):
                File.is_open = False

        def write():
            file, File.is_open = File(), True
            Cycle()
            for _ in range(100):
                pass

        def at_depth(depth):
            global late
            if depth:
                return at_depth(depth - 1)
            end = time.monotonic() + 2
            while time.monotonic() < end:
                write()
                late += File.is_open

        at_depth(40)
        print(late, threads == {threading.get_ident()})
        sys.exit()
    """
    assert report_on(tmp_path, source)[1].stdout == "0 True\n"


def test_a_script_that_is_edited_while_it_runs_shows_the_lines_that_ran(tmp_path):
    source = """
        import pathlib, sys, time
        time.sleep(0.5)
        pathlib.Path(__file__).write_text("edited\\n" * 9)
        sys.exit()
    """
    assert report_on(tmp_path, source)[0]["lines"][0]["source"]["text"] == "time.sleep(0.5)"


def test_a_recursion_has_few_different_stacks():
    stacks = Stacks(__file__)

    def walk(path):
        if not path:
            return stacks.here()
        if path[0]:
            return walk(path[1:])
        return walk(path[1:])

    assert len({walk(path) for path in itertools.product([False, True], repeat=8)}) == 4


def test_what_a_signal_raises_inside_an_observer_reaches_the_script():
    def time_out(*_):
        raise TimeoutError

    owner = types.SimpleNamespace(work=lambda: None)
    observing.observe(owner, "work", lambda: signal.raise_signal(signal.SIGUSR1))
    before = signal.signal(signal.SIGUSR1, time_out)
    try:
        with pytest.raises(TimeoutError):
            owner.work()
    finally:
        signal.signal(signal.SIGUSR1, before)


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


def test_the_trials_of_explain_are_no_blockers_and_get_no_advice(tmp_path):
    source = """
        import tensorflow as tf
        import xlalite

        for _ in range(4):
            xlalite.explain(lambda x: tf.tanh(x @ x) + x, tf.ones([300, 300]))
        """
    report, _ = report_on(tmp_path, source)
    assert function_in(report, "xlalite.explain or xlalite.verify")["blockers"] == []
    assert not {"retracing", "replace_op", "disk_cache"} & set(advice_in(report))
