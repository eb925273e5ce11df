"""Runs a test's scenario on a group of workers."""

import contextlib
import json
import multiprocessing
import os
import socket
from collections.abc import Callable
from typing import Any

import tensorflow as tf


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
