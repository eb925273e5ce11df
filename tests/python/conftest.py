import os
import threading

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ["COLUMNS"] = "120"  # A narrower terminal would wrap the lines of reports that tests look for.
pytest.register_assert_rewrite("support", "direct")


@pytest.fixture(autouse=True)
def _switch_off_afterwards():
    yield
    from support import switch_off

    switch_off()


def pytest_addoption(parser):
    parser.addoption("--beside-a-gpu", action="store_true", help="load the test device, and run all on the CPU")


@pytest.fixture(autouse=True, scope="session")
def _beside_a_gpu(request):
    if not request.config.getoption("--beside-a-gpu"):
        yield
        return
    from device import load_the_device

    import tensorflow as tf

    load_the_device()
    run = threading.Thread.run

    def run_on_the_cpu(thread):
        with tf.device("CPU:0"):
            run(thread)

    with pytest.MonkeyPatch.context() as patch, tf.device("CPU:0"):
        patch.setattr(threading.Thread, "run", run_on_the_cpu)
        patch.setattr("keras.src.backend.tensorflow.rnn._is_gpu_available", lambda: False)  # The device has no cuDNN.
        yield
