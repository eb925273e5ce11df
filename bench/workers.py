"""Times a transformer's training step on one worker and on two, with one core each, and predicts larger groups.

The model of a step on n workers is compute + 2 (n - 1) (latency + bytes / (n bandwidth)), which is a ring all-reduce.
Latency and bandwidth are fitted to all-reduces between the two workers, and compute is the rest of their step.
"""

import contextlib
import json
import multiprocessing
import os
import socket
import statistics
import time
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import xlalite
from workloads import encoder

import tensorflow as tf

REDUCED_BYTES = [1 << 10, 1 << 20, 1 << 22, 1 << 23, 1 << 24]
BATCH_PER_WORKER = 16


def _serve(pipe: Any, config: dict[str, Any], work: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    os.environ["TF_CONFIG"] = json.dumps(config)
    pipe.send(work(config["task"]["index"], *arguments))
    pipe.recv()  # Its peers may still need it.


def on_workers(count: int, work: Callable[..., Any], *arguments: Any) -> list[Any]:
    """Calls `work(index, *arguments)` in processes on the loopback address. A worker that dies gives None."""
    with contextlib.ExitStack() as stack:
        ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
    cluster = {"worker": [f"127.0.0.1:{port}" for port in ports]}
    context = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        pipes = []
        for index in range(count):
            pipe, far_end = context.Pipe()
            config = {"cluster": cluster, "task": {"type": "worker", "index": index}}
            worker = context.Process(target=_serve, args=(far_end, config, work, arguments))
            worker.start()
            stack.callback(worker.kill)
            far_end.close()
            pipes.append(pipe)
        results: list[Any] = [None] * count
        for index, pipe in enumerate(pipes):
            if not pipe.poll(300):
                raise TimeoutError(f"worker {index} hangs")
            with contextlib.suppress(EOFError):
                results[index] = pipe.recv()
        return results


def distributed_step(strategy: Any, model: Any, optimizer: Any, batch: int) -> Any:
    """The step takes the tokens and labels of each replica, and gives the mean loss over `batch` of them."""
    with strategy.scope():
        optimizer.build(model.trainable_variables)

    def step(tokens: Any, labels: Any) -> Any:
        with tf.GradientTape() as tape:
            losses = tf.nn.softmax_cross_entropy_with_logits(tf.one_hot(labels, 10), model(tokens, training=True))
            loss = tf.reduce_sum(losses) / batch
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    return tf.function(lambda *inputs: strategy.reduce("SUM", strategy.run(step, inputs), None))


def median_seconds(functions: list[Callable[[], Any]]) -> list[float]:
    """All workers make the same calls, in turns."""

    def seconds(function: Callable[[], Any]) -> float:
        start = time.perf_counter()
        function().numpy()
        return time.perf_counter() - start

    rounds = [[statistics.median(seconds(function) for _ in range(3)) for function in functions] for _ in range(21)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def measure(index: int) -> tuple[list[float], int]:
    os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[index]})
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    random = np.random.default_rng(index)
    tokens = tf.constant(random.integers(8000, size=(BATCH_PER_WORKER, 64), dtype=np.int32))

    def warmed_step() -> Callable[[], Any]:
        step = distributed_step(strategy, model, adam(), BATCH_PER_WORKER * strategy.num_replicas_in_sync)
        for _ in range(30):
            step(tokens, tokens[:, 0] % 10)
            xlalite.wait_for_compiles()
        return lambda: step(tokens, tokens[:, 0] % 10)

    def adam() -> Any:
        with strategy.scope():
            return keras.optimizers.Adam()

    def all_reduce(size: int) -> Callable[[], Any]:
        function = tf.function(lambda x: strategy.reduce("SUM", strategy.run(tf.identity, [x]), None)[0])
        zeros = tf.zeros([size // 4])
        function(zeros)
        return lambda: function(zeros)

    with strategy.scope():
        model = encoder(2, 128, 4)
    reductions = [all_reduce(size) for size in REDUCED_BYTES]
    plain = warmed_step()
    xlalite.enable()
    return median_seconds([plain, warmed_step(), *reductions]), 4 * model.count_params()


def main() -> None:
    for count in (1, 2):
        (plain, ours, *reductions), size = on_workers(count, measure)[0]
        print(f"{count} worker(s): {1e3 * plain:.1f} ms a step, {1e3 * ours:.1f} with xlalite: {plain / ours:.2f}x")
    # Each is weighted by its relative error, or the largest would decide the latency.
    per_byte, twice_the_latency = np.polyfit(REDUCED_BYTES, reductions, 1, w=1 / np.array(reductions))
    print(f"latency {500 * twice_the_latency:.2f} ms, bandwidth {1e-6 / per_byte:.0f} MB/s, {size / 1e6:.1f} MB a step")

    def ring(workers: int) -> float:
        return float((workers - 1) * (twice_the_latency + 2 * size * per_byte / workers))

    for workers in (8, 32, 256):
        without, with_it = (1e3 * (step - ring(2) + ring(workers)) for step in (plain, ours))
        print(f"predicted for {workers}: {without:.0f} and {with_it:.0f} ms: {without / with_it:.2f}x")


if __name__ == "__main__":
    main()
