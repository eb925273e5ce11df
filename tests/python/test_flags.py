"""Each flag, by its effect in a running TensorFlow."""

import keras
import numpy as np
import pytest
import xlalite
from support import (
    COMPILE_EVERYTHING,
    assert_all_compiled,
    assert_same,
    compare,
    counting,
    fresh,
    normal,
    run_python,
    run_script,
)

import tensorflow as tf

X = normal(4, 9)


def chain(x):
    """Six ops that Grappler leaves as they are."""
    y = tf.tanh(x * x + x, name="squashed")
    return tf.exp(tf.reduce_sum(tf.maximum(y, x), 1))


def shape_of(grown):
    return grown.clusters, grown.ops_clustered, grown.ops_left


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, (1, 6, 0)),
        ({"auto_jit": -1}, (0, 0, 6)),
        ({"auto_jit": 0}, (0, 0, 6)),
        ({"auto_jit": "fusible"}, (1, 6, 0)),
        ({"auto_jit": "single-gpu(2)"}, (0, 0, 6)),
        ({"cpu_global_jit": False}, (0, 0, 6)),
        ({"ops_to_cluster": "red, tanh"}, (2, 2, 4)),
        ({"ops_to_cluster": ["PW"]}, (2, 5, 1)),
        ({"cluster_exclude_ops": "Exp,Sum"}, (1, 4, 2)),
        ({"fusion_only": True}, (2, 5, 1)),
        ({"min_cluster_size": 6}, (1, 6, 0)),
        ({"min_cluster_size": 7}, (0, 0, 6)),
        ({"max_cluster_size": 2}, (3, 6, 0)),
        ({"compile_on_demand": True, "min_cluster_size": 4}, (6, 6, 0)),
        ({"async_compilation": False, "deterministic_cluster_names": False}, (1, 6, 0)),
    ],
    ids=str,
)
def test_flags_decide_what_is_clustered(flags, expected):
    grown = compare(chain, X, **flags)
    assert shape_of(grown) == expected
    assert (grown.compiled_runs, grown.fallback_runs) == (grown.clusters, 0)


def test_level_one_leaves_a_cluster_that_cannot_gain():
    def views(x):
        return tf.squeeze(tf.reshape(x, [1, -1]), 0)

    assert compare(views, X, auto_jit=1, direct_calls=False).clusters == 0
    assert_all_compiled(compare(views, X, auto_jit=2))


def test_an_op_can_be_named_beside_a_category():
    def layer(x):
        return tf.tanh(tf.matmul(x, x, transpose_b=True))

    assert compare(layer, X, auto_jit="fusible").ops_left == 1
    assert_all_compiled(compare(layer, X, ops_to_cluster="fusible, Matmul"))


@pytest.mark.parametrize(("level", "clusters"), [("ON_1", 1), ("OFF", 0), ("DEFAULT", 0)])
def test_level_zero_follows_the_session(level, clusters):
    config = tf.compat.v1.ConfigProto()
    config.graph_options.optimizer_options.global_jit_level = getattr(tf.compat.v1.OptimizerOptions, level)
    with (
        counting(**COMPILE_EVERYTHING | {"auto_jit": 0}) as grown,
        tf.Graph().as_default(),
        tf.compat.v1.Session(config=config) as session,
    ):
        x = tf.compat.v1.placeholder(tf.float32, X.shape)
        session.run(chain(x), {x: X})
    assert grown.compiled_runs == clusters


def test_fuel_is_spent_over_the_whole_process():
    assert compare(chain, X, clustering_fuel=8).ops_clustered == 6
    assert compare(chain, X, clustering_fuel=8).ops_clustered == 2
    assert compare(chain, X, clustering_fuel=8).ops_clustered == 0
    assert compare(chain, X, clustering_fuel=3).ops_clustered == 3


def test_clustering_debug_dumps_each_stage(tmp_path, monkeypatch):
    monkeypatch.setenv("TF_DUMP_GRAPH_PREFIX", str(tmp_path / "new"))
    compare(chain, X, clustering_debug=True)
    dumps = {path.stem.split("_", 2)[2]: path.read_text() for path in sorted((tmp_path / "new").iterdir())}
    assert "squashed = Tanh(" in dumps["before_clustering"]
    assert "cluster = 0" in dumps["after_clustering"]
    assert "@cluster_" in dumps["after_encapsulating"]
    assert "_XlaliteRun" in dumps["after_building_ops"]
    assert any(name.endswith("kernel") and "tanh" in content for name, content in dumps.items())


def test_lazy_compilation_runs_in_tensorflow_until_the_code_is_ready():
    with counting() as grown:
        function = fresh(chain, X)
        first = function(X)
        xlalite.wait_for_compiles()
        np.testing.assert_allclose(function(X), first, rtol=1e-5)
    assert (grown.fallback_runs, grown.compiles, grown.compiled_runs) == (1, 1, 1)
    assert grown.compile_seconds > 0


@pytest.mark.parametrize("is_lazy", [True, False])
def test_a_failure_to_compile_is_a_hand_back_and_without_lazy_compilation_one_warning(is_lazy, capfd):
    past_the_rank_limit = tf.ones([1] * 48 + [3])
    with counting(**COMPILE_EVERYTHING | {"enable_lazy_compilation": is_lazy}) as grown:
        function = fresh(tf.exp, past_the_rank_limit)
        for _ in range(3):
            np.testing.assert_allclose(tf.squeeze(function(past_the_rank_limit)), np.e, rtol=1e-6)
    assert (grown.fallback_runs, grown.compiled_runs) == (3, 0)
    assert capfd.readouterr().err.count("more than 48 axes") == (0 if is_lazy else 1)


def test_deferred_clusters_never_compile():
    grown = compare(chain, X, always_defer_compilation=True)
    assert (grown.clusters, grown.fallback_runs, grown.compiles) == (1, 1, 0)


@pytest.mark.parametrize("defer", [False, True])
def test_outputs_are_printed(capfd, defer):
    compare(
        lambda x: tf.add(x * x, x, name="sum"),
        np.float32([1, 2]),
        print_cluster_outputs=True,
        always_defer_compilation=defer,
    )
    assert ":0 = f32[2] {2, 6}" in capfd.readouterr().err


def test_numerics_checks_name_the_cluster_and_the_tensor():
    def root(x):
        return tf.sqrt(x, name="root")

    assert_all_compiled(compare(root, np.float32([1, -1]), check_cluster_input_numerics=True))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"input 0 of cluster_\w+, the tensor \w+:0, holds Inf"):
        compare(root, np.float32([1, np.inf]), check_cluster_input_numerics=True)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"output 0 of cluster_\w+, the tensor \w+:0, holds NaN"):
        compare(root, np.float32([1, -1]), check_cluster_output_numerics=True)


@pytest.mark.parametrize(
    ("flag", "kernels"), [(None, 0), ("disable_constant_folding", 1), ("noresolve_compile_time_constants", 1)]
)
def test_constants_are_folded_unless_a_flag_says_otherwise(tmp_path, monkeypatch, flag, kernels):
    monkeypatch.setenv("TF_DUMP_GRAPH_PREFIX", str(tmp_path))
    with counting(**COMPILE_EVERYTHING, clustering_debug=True, **({flag: True} if flag else {})) as grown:
        # Grappler cannot fold what depends on an open size; the program for the first call's sizes can.
        result = fresh(lambda x: tf.sqrt(tf.cast(tf.shape(x), tf.float32)), X, open_sizes=True)(X)
    assert result.numpy().tolist() == [2, 3]
    assert_all_compiled(grown)
    assert len(list(tmp_path.glob("*kernel.txt"))) == kernels


def test_jitter_is_added_to_the_named_tensors():
    def doubled(x):
        return tf.exp(x, name="grown") * 2

    with counting(
        **COMPILE_EVERYTHING,
        introduce_floating_point_jitter_to_tensors="grown:0, other:1",
        introduce_floating_point_jitter_amount=0.25,
    ) as grown:
        assert fresh(doubled)(tf.zeros(3)).numpy().tolist() == [2.5] * 3
    assert_all_compiled(grown)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"autojit": 1}, "'autojit' is no flag; did you mean 'auto_jit'"),
        ({"auto_jit": "fusable"}, "did you mean 'fusible'"),
        ({"min_cluster_size": None}, "tf_xla_min_cluster_size cannot be 'None'"),
        ({"ops_to_cluster": "Tahn"}, "'Tahn' is neither a category nor a supported op; did you mean 'Tan"),
    ],
)
def test_a_bad_argument_is_named_and_changes_nothing(flags, message):
    with counting(**COMPILE_EVERYTHING) as grown:
        with pytest.raises(ValueError, match=message):
            xlalite.enable(**flags)
        fresh(chain)(X)
    assert_all_compiled(grown)


def test_later_sources_win_and_xla_takes_nothing(tmp_path):
    (tmp_path / "flags").write_bytes(b"\r\n--TF_XLA_min_cluster_size=1\r\n--tf_xla_ops_to_cluster=Tanh,Exp\r\n")
    printed = run_script(
        """
        import xlalite
        from support import *
        from test_flags import X, chain
        for flags in ({}, {"ops_to_cluster": "RED"}):
            with counting(**flags) as grown:
                fresh(chain, X)(X)
            print(grown.ops_clustered)
        """,
        TF_XLA_FLAGS="--tf_xla_auto_jit=2 --tf_xla_cpu_global_jit --tf_xla_min_cluster_size=2 "
        "--tf_xla_enable_xla_devices=false",
        XLALITE_FLAGS=str(tmp_path / "flags"),
        XLA_FLAGS=f"--xla_dump_to={tmp_path / 'xla'}",
    )
    assert printed.split() == ["2", "1"]
    assert not (tmp_path / "xla").exists()


def test_a_bad_variable_is_an_exception():
    result = run_python("-c", "import xlalite; xlalite.enable()", XLALITE_FLAGS="--tf_xla_fusion_onyl")
    assert result.returncode == 1
    assert (
        "ValueError: XLALITE_FLAGS: 'tf_xla_fusion_onyl' is no flag; did you mean 'tf_xla_fusion_only'?"
        in result.stderr
    )


def test_a_function_keeps_its_settings_when_a_seed_is_set():
    printed = run_script("""
        import tensorflow as tf, xlalite
        from support import COMPILE_EVERYTHING, fresh

        x = tf.ones([8])
        before_loading, on, off, traced = (fresh(lambda x: tf.tanh(x * x), x) for _ in range(4))
        before_loading(x)
        traced.get_concrete_function()
        xlalite.enable(**COMPILE_EVERYTHING)
        on(x)
        tf.random.set_seed(0)
        xlalite.disable()
        off(x)

        def compiled_runs(function):
            tf.random.set_seed(1)
            before = xlalite.stats().compiled_runs
            function(x)
            return xlalite.stats().compiled_runs - before

        print(*map(compiled_runs, (before_loading, on, off)))
        xlalite.enable(**COMPILE_EVERYTHING)
        print(*map(compiled_runs, (before_loading, on, off, traced)))
        xlalite.enable(always_defer_compilation=True)
        print(*map(compiled_runs, (before_loading, on, off, traced)))
    """)
    assert printed.splitlines() == ["0 1 0", "0 1 0 1", "0 1 0 1"]


def test_keras_keeps_xla_where_tensorflows_kernels_fail_it():
    def outcomes():
        results = [keras.ops.mean(halves := tf.ones([100_000], tf.float16))]
        results.append(tf.function(lambda x: tf.tanh(keras.ops.mean(x) * 2), jit_compile=True)(halves))
        for kind, dtype, rank in (keras.layers.Conv3D, "float32", 3), (keras.layers.Conv2D, "float64", 2):
            layer, x = kind(4, 2, groups=2, kernel_initializer="ones", dtype=dtype), tf.ones([4] * (rank + 2), dtype)
            layer.build(x.shape)

            def gradient(x, layer=layer):
                with tf.GradientTape() as tape:
                    loss = tf.reduce_sum(layer(x) ** 2)
                return tape.gradient(loss, layer.kernel)

            results += [layer(x), gradient(x), fresh(gradient)(x)]
        return results

    expected = outcomes()
    with counting(**COMPILE_EVERYTHING, replace_xla=True) as grown:
        assert_same(outcomes(), expected, 1e-3)
    assert grown.compiled_runs > 0
