"""A C program loads the plug-in through TensorFlow's C API."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import xlalite
from support import ROOT, run_script

import tensorflow as tf

PACKAGE = Path(xlalite.__file__).parent


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    folder, libraries = tmp_path_factory.mktemp("host"), tf.sysconfig.get_lib()
    module = tf.Module()
    module.scale = tf.Variable(tf.range(8.0))
    module.call = tf.function(lambda x: tf.nn.softmax(tf.tanh(x * module.scale + 1) - x))
    tf.saved_model.save(module, str(folder), module.call.get_concrete_function(tf.TensorSpec([None, 8])))
    sources = [ROOT / "examples/saved_model_host.c", f"-I{tf.sysconfig.get_include()}", f"-I{PACKAGE}/include"]
    links = [f"-L{libraries}", "-l:libtensorflow_cc.so.2", "-l:libtensorflow_framework.so.2", f"-Wl,-rpath,{libraries}"]
    subprocess.run(["cc", "-Wall", "-Werror", "-o", folder / "host", *sources, *links], check=True)

    def run(**environment):
        arguments = [PACKAGE / "libxlalite.so", folder, "serving_default_x", "StatefulPartitionedCall", "100", "8"]
        result = subprocess.run(
            [folder / "host", *arguments], env=os.environ | environment, capture_output=True, text=True, check=True
        )
        *numbers, stats = result.stdout.splitlines()
        assert list(map(float, numbers)) == pytest.approx(
            [module.call(tf.range(8.0)[None] % 7 / 7)[0, 0].numpy()] * 2, abs=1e-5
        )
        return json.loads(stats)["compiled_runs"], result.stderr

    return run


def test_the_variable_switches_it_on(host):
    assert [
        host(**flags)[0]
        for flags in ({"XLALITE_FLAGS": ""}, {"XLALITE_FLAGS": "--tf_xla_enable_lazy_compilation=false"}, {})
    ] == [1, 2, 0]


def test_a_bad_flag_leaves_it_off(host):
    runs, messages = host(XLALITE_FLAGS="--tf_xla_auto_jot=2")
    assert runs == 0
    assert "it stays off" in messages
    assert "tf_xla_auto_jot" in messages


def test_another_tensorflow_leaves_it_off(host, tmp_path):
    (tmp_path / "older.c").write_text('const char* TF_Version(void) { return "2.2.0"; }')
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "older.so", "older.c"], cwd=tmp_path, check=True)
    runs, messages = host(XLALITE_FLAGS="", LD_PRELOAD=str(tmp_path / "older.so"))
    assert runs == 0
    assert "but the process has TensorFlow 2.2.0" in messages


def test_in_python_the_variable_alone_switches_nothing_on():
    script = """
        from support import *

        xlalite.stats()
        fresh(lambda x: tf.tanh(x) * x + 1)(normal(100, 100))
        print(xlalite.stats().clusters, os.environ["XLALITE_FLAGS"])
    """
    assert run_script(script, XLALITE_FLAGS="--tf_xla_auto_jit=2") == "0 --tf_xla_auto_jit=2\n"
