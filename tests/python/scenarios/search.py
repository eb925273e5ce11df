"""Has Hypothesis draw scenarios and shrink those that fail, and watches the worker's time and memory."""

import contextlib
import dataclasses
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import hypothesis

from .draws import Outcome
from .draws import scenarios as drawn_scenarios

# A call spins if it takes this much processor time, beside a multiple of all that TensorFlow's run has taken.
MOST_SECONDS, MOST_FACTOR = 30, 10
# It is stuck if it gets under a second of that in so many looks. Those pause with the machine, as a clock would not.
MOST_IDLE_LOOKS, SECONDS_PER_LOOK = 1200, 0.05
MOST_NEW_BYTES = 2 << 30
# TensorFlow keeps something of every graph.
SCENARIOS_PER_WORKER = 400


class Breakdown(Exception):
    pass


class Worker:
    def __init__(self):
        self.connection, theirs = multiprocessing.Pipe()
        self.process = subprocess.Popen(
            [sys.executable, "-m", "scenarios.worker", str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "TF_CPP_MIN_LOG_LEVEL": "3"},
            start_new_session=True,  # With the children that it forks.
        )
        theirs.close()
        self.connection.recv()
        self.scenarios, self.is_spent = 0, False

    def resident_bytes(self):
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    def processor_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def next_message(self, most_seconds, most_bytes):
        start = latest = self.processor_seconds()
        idle_looks = 0
        while not self.connection.poll(SECONDS_PER_LOOK):
            now, idle_looks = self.processor_seconds(), idle_looks + 1
            if now > latest + 1:
                latest, idle_looks = now, 0
            if idle_looks > MOST_IDLE_LOOKS:
                raise Breakdown("it hangs")
            if now - start > most_seconds:
                raise Breakdown(f"a call still runs after {most_seconds:.0f} s of processor time")
            if self.resident_bytes() > most_bytes:
                raise Breakdown(f"it takes more than {MOST_NEW_BYTES >> 30} GiB")
        try:
            return self.connection.recv()
        except EOFError:
            raise Breakdown(f"the process ends with status {self.process.wait()}") from None

    def check(self, scenario):
        """A crash is always a finding. A scenario that plain TensorFlow cannot finish within the limits is none."""
        self.scenarios += 1
        start, most_bytes = self.processor_seconds(), self.resident_bytes() + MOST_NEW_BYTES
        self.connection.send(scenario)
        message, plain_seconds = "tensorflow", None
        try:
            while not isinstance(message, Outcome):
                if message == "xlalite" and plain_seconds is None:
                    plain_seconds = self.processor_seconds() - start
                message = self.next_message(MOST_SECONDS + MOST_FACTOR * (plain_seconds or 0), most_bytes)
        except Breakdown as breakdown:
            self.is_spent = True
            is_tensorflows = plain_seconds is None and self.process.returncode is None
            return Outcome(None if is_tensorflows else str(breakdown))
        self.is_spent = self.scenarios == SCENARIOS_PER_WORKER or message.needs_a_fresh_process
        return message

    def stop(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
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
        is_fresh, outcome = self.worker.scenarios == 0, self.worker.check(scenario)
        if self.worker.is_spent:
            self.__exit__()
        if outcome.needs_a_fresh_process and not is_fresh:
            return self.check(scenario)
        self.tally.scenarios += outcome.calls > 0
        self.tally.calls += outcome.calls
        self.tally.compiled_calls += outcome.compiled_calls
        return outcome.finding

    def run(self, seed, scenarios, until=float("inf"), only_exports=False):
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
        @hypothesis.given(drawn_scenarios(seed, only_exports))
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
