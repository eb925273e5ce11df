"""A thread that looks at the script's stacks every few milliseconds, and books the time since its last look."""

import _thread
import collections
import dataclasses
import gc
import signal
import sys
from collections.abc import Callable
from time import perf_counter, process_time, sleep, thread_time  # The script may replace those of the module.

from xlalite import _native
from xlalite._hooks import observing
from xlalite._reports.script.eager_ops import EagerOps
from xlalite._reports.script.stacks import Activity, Frames, Role, Stack, Stacks

_INTERVAL = 0.005
_LONGEST_INTERVAL = 0.1
_MOST_SHARE = 0.03  # Of the time. Deep stacks and many threads take longer to read, and are read less often.
# Python's usual 5 ms would let the script run on until it next calls an op, and all time would seem to be the ops'.
_SHORT_SWITCH_INTERVAL = 0.00005
_NEVER = 2**31 - 1  # As the collector's threshold.
_IN_TENSORFLOW = (Activity.TRACING, Activity.CALL, Activity.EAGER)


@dataclasses.dataclass
class Spent:
    seconds: float = 0
    cpu_seconds: float = 0  # Of all threads.
    eager_ops: float = 0
    eager_arithmetic: float = 0  # In seconds.

    def add(self, other: "Spent", share: float = 1) -> None:
        self.seconds += share * other.seconds
        self.cpu_seconds += share * other.cpu_seconds
        self.eager_ops += share * other.eager_ops
        self.eager_arithmetic += share * other.eager_arithmetic


Samples = dict[Stack, Spent]


class Sampler:
    """It follows the thread that made it. While that waits, it follows those that use TensorFlow."""

    def __init__(self, stacks: Stacks) -> None:
        self.samples: Samples = collections.defaultdict(Spent)
        self.called_by_graphs: Samples = collections.defaultdict(Spent)  # Python that ran on TensorFlow's threads.
        self.seconds_of_command = 0.0  # After the script, the command may import TensorFlow to check its flags.
        self.eager_ops: EagerOps | None = None
        self.at_each_look: Callable[[], None] = lambda: None
        self._stacks = stacks
        self._main = _thread.get_ident()
        self._users_of_tensorflow: set[int] = set()
        self._frames_of_main: Frames = []
        self._scripts_threshold = gc.get_threshold()[0]
        self._own_switch_interval = self._scripts_switch_interval = sys.getswitchinterval()
        self._is_running = _thread.allocate_lock()
        self._must_stop = False

    def start(self) -> None:
        self._is_running.acquire()
        # The module `threading` would show the thread to the script.
        _thread.start_new_thread(self._run, (perf_counter(), process_time()))

    def stop(self) -> None:
        self._must_stop = True
        with self._is_running:
            pass

    def leave_no_trace(self) -> None:
        self._set_switch_interval(is_short=False)
        self._let_collector_run()
        if self.eager_ops is not None:
            self.eager_ops.stop()

    def _run(self, then: float, cpu_then: float) -> None:
        try:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            cost, pause = 0.0, _INTERVAL
            while not self._must_stop:
                start = thread_time()
                sleep(pause)
                self._hold_collector()
                self._set_switch_interval(is_short=False)
                now, cpu_now = perf_counter(), process_time()
                ops = self.eager_ops.end_interval(now - then) if self.eager_ops else (0, 0.0)
                active_threads = self._look(Spent(now - then, cpu_now - cpu_then, *ops))
                self.at_each_look()
                then, cpu_then = now, cpu_now
                # Threads that compete for the interpreter must take turns as they would without us.
                self._set_switch_interval(is_short=active_threads <= 1)
                cost += 0.05 * (thread_time() - start - cost)
                pause = min(max(_INTERVAL, cost / _MOST_SHARE), _LONGEST_INTERVAL)
                self._let_collector_run()  # Last, since even `min` makes an object that may start it.
        except Exception as error:
            observing.failures["the script's threads"] = repr(error)
        finally:
            self.leave_no_trace()
            self._is_running.release()

    def _set_switch_interval(self, *, is_short: bool) -> None:
        if sys.getswitchinterval() != self._own_switch_interval:
            self._scripts_switch_interval = sys.getswitchinterval()
        # Python rounds down to microseconds, so without the tenth a value would shrink each time that it is put back.
        sys.setswitchinterval((_SHORT_SWITCH_INTERVAL if is_short else self._scripts_switch_interval) + 1e-7)
        self._own_switch_interval = sys.getswitchinterval()

    def _hold_collector(self) -> None:
        """Or this thread would run the script's finalizers, and some, such as those of Tk, abort on another thread."""
        if (threshold := gc.get_threshold()[0]) != _NEVER:
            self._scripts_threshold = threshold
        gc.set_threshold(_NEVER)

    def _let_collector_run(self) -> None:
        if gc.get_threshold()[0] == _NEVER:
            gc.set_threshold(self._scripts_threshold)

    def _look(self, spent: Spent) -> int:
        """Returns how many threads are not waiting for another."""
        threads = _native.lines_of_threads()
        del threads[_thread.get_ident()]
        frames_of_main = threads.pop(self._main, [])  # At exit, it has none between two handlers.
        has_moved, self._frames_of_main = frames_of_main != self._frames_of_main, frames_of_main
        main = self._stacks.read(frames_of_main)
        stacks = {thread: self._stacks.read(frames) for thread, frames in threads.items()}
        if Role.COMMAND in main.roles:
            self.seconds_of_command += spent.seconds
            return 1
        others = {thread: stack for thread, stack in stacks.items() if not stack.is_waiting}
        for thread, stack in others.items():
            if Role.CALLED_BY_GRAPH in stack.roles:
                self.called_by_graphs[stack].add(spent)
            elif stack.activity in _IN_TENSORFLOW and stack.places:
                self._users_of_tensorflow.add(thread)
        workers = [stack for thread, stack in others.items() if thread in self._users_of_tensorflow]
        is_idle = main.activity is Activity.PYTHON and (main.is_waiting or not has_moved)
        followed = workers if workers and is_idle else [main]
        for stack in followed:
            self.samples[stack].add(spent, 1 / len(followed))
        return len(others) + (not main.is_waiting)
