"""Has Hypothesis draw scenarios and shrink those that fail, and watches the worker's time and memory."""

import contextlib
import dataclasses
import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path

import hypothesis

from .draws import scenarios as drawn_scenarios

# No scenario comes near either, even on a busy machine.
MOST_SECONDS = 180
MOST_NEW_BYTES = 2 << 30
# TensorFlow keeps something of every graph.
SCENARIOS_PER_WORKER = 400


class Worker:
    def __init__(self):
        self.connection, theirs = multiprocessing.Pipe()
        self.process = subprocess.Popen(
            [sys.executable, "-m", "scenarios.worker", str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TF_CPP_MIN_LOG_LEVEL": "3"},
        )
        theirs.close()
        self.connection.recv()
        self.scenarios = 0

    def resident_bytes(self):
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    def check(self, scenario):
        self.scenarios += 1
        start, before = time.monotonic(), self.resident_bytes()
        self.connection.send(scenario)
        while not self.connection.poll(0.05):
            if time.monotonic() - start > MOST_SECONDS:
                return f"it still runs after {MOST_SECONDS} s", 0, 0
            if self.resident_bytes() - before > MOST_NEW_BYTES:
                return f"it takes more than {MOST_NEW_BYTES >> 30} GiB", 0, 0
        try:
            return self.connection.recv()
        except EOFError:
            return f"the process ends with status {self.process.wait()}", 0, 0

    def stop(self):
        self.process.kill()
        self.process.wait()
        self.connection.close()


@dataclasses.dataclass
class Tally:
    scenarios: int = 0
    calls: int = 0
    compiled_calls: int = 0

    def __str__(self):
        return f"{self.scenarios} scenarios, {self.calls} calls, {self.compiled_calls} of them with compiled code"


class Finding(Exception):
    pass


class Search(contextlib.AbstractContextManager):
    def __init__(self, shrink_seconds):
        self.shrink_seconds, self.tally, self.worker = shrink_seconds, Tally(), None

    def __exit__(self, *_):
        if self.worker:
            self.worker.stop()
        self.worker = None

    def check(self, scenario):
        """Returns what is wrong with the scenario, or None."""
        self.worker = self.worker or Worker()
        finding, calls, compiled_calls = self.worker.check(scenario)
        self.tally.scenarios += calls > 0
        self.tally.calls += calls
        self.tally.compiled_calls += compiled_calls
        if (finding and calls == 0) or self.worker.scenarios == SCENARIOS_PER_WORKER:
            self.__exit__()
        return finding

    def run(self, seed, scenarios, until=float("inf")):
        """Returns the smallest failing scenario that it finds, with what is wrong, or None."""
        findings = {}  # A fault that needs a race stays found, though it may not come again.

        @hypothesis.seed(seed)
        @hypothesis.settings(
            max_examples=scenarios,
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(drawn_scenarios(seed))
        def agrees_with_tensorflow(scenario):
            nonlocal until
            if scenario not in findings and time.monotonic() < until and (finding := self.check(scenario)):
                until = until if findings else time.monotonic() + self.shrink_seconds
                findings[scenario] = finding
            if scenario in findings:
                raise Finding(f"{findings[scenario]}\n{scenario}")

        try:
            agrees_with_tensorflow()
        except Finding as finding:
            return str(finding)
        return None
