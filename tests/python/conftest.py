import os

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
pytest.register_assert_rewrite("support")


@pytest.fixture(autouse=True)
def _switch_off_afterwards():
    import xlalite
    from xlalite import _plugin

    import tensorflow as tf

    yield
    xlalite.enable()  # The latest flags outlast `disable`, for `xlalite.function`.
    xlalite.disable()
    tf.random.set_seed(None)
    xlalite.wait_for_compiles()
    _plugin.library().xlalite_forget_graphs()
