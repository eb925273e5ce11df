"""Products that leave out zeros and masked keys, take narrow instructions or have thin shapes, and direct lookups."""

import platform
import re
import subprocess

import keras
import numpy as np
import pytest
import xlalite
from support import COMPILE_EVERYTHING, assert_same, counting, fresh, normal, run_script

import tensorflow as tf


@pytest.fixture
def compare(tmp_path, monkeypatch):
    """Compares the calls with TensorFlow's, and returns the text of the kernels."""
    monkeypatch.setenv("TF_DUMP_GRAPH_PREFIX", str(tmp_path))

    def compared(fn, *calls, tolerance=1e-4, open_sizes=False):
        signature = [tf.TensorSpec([None] * a.ndim if open_sizes else a.shape, a.dtype) for a in calls[0]]
        plain, ours = (tf.function(lambda *a: fn(*a), input_signature=signature) for _ in range(2))
        expected = [plain(*call) for call in calls]
        with counting(**COMPILE_EVERYTHING, clustering_debug=True) as grown:
            for call, wanted in zip(calls, expected, strict=True):
                for a, e in zip(tf.nest.flatten(ours(*call)), tf.nest.flatten(wanted), strict=True):
                    scale = max(np.nan_to_num(np.abs(e), posinf=0).mean(), 1)
                    assert_same(a / scale, e / scale, tolerance)
        assert (grown.clusters, grown.compiled_runs, grown.fallback_runs) == (1, len(calls), 0)
        return "".join(file.read_text() for file in tmp_path.glob("*_kernel.txt"))

    return compared


def with_element(array, place, value):
    changed = array.copy()
    changed[place] = value
    return changed


def sparse(share, *shape):
    return normal(*shape) * (np.random.default_rng(5).random(shape) > share)


@pytest.mark.parametrize("sizes", [(40, 64, 128), (150, 528, 200), (9, 400, 384), (70, 50, 256), (33, 96, 144)])
def test_sparse_and_one_hot_rows(compare, sizes):
    rows, depth, columns = sizes
    weights = normal(depth, columns, seed=1)
    one_hot = np.eye(depth, dtype=np.float32)[np.arange(rows) * 7 % depth]
    half_dense = np.concatenate([sparse(0.9, rows, depth // 2), normal(rows, depth - depth // 2)], 1)
    lefts = [sparse(share, rows, depth) for share in (0, 0.5, 0.8, 1)] + [one_hot, half_dense]
    compare(tf.matmul, *[(left, weights) for left in lefts])


@pytest.mark.parametrize("odd", [np.inf, -np.inf, np.nan])
def test_what_is_not_finite_shows_through_a_zero(compare, odd):
    left, weights = sparse(0.9, 48, 256), normal(256, 256, seed=1)
    calls = [(left, with_element(weights, place, odd)) for place in [(0, 0), (255, 255), (63, 130), (200, 17)]]
    compare(tf.matmul, *calls, (with_element(left, (3, 70), odd), weights))


def test_each_result_of_a_badly_scaled_product_is_as_exact_as_its_own_terms():
    scales = 10.0 ** np.random.default_rng(1).integers(-12, 12, 256)
    left, right = np.float32(sparse(0.8, 64, 256) * scales), normal(256, 128, seed=1)
    with counting(**COMPILE_EVERYTHING) as grown:
        actual = fresh(tf.matmul, left, right)(left, right).numpy()
    assert grown.compiled_runs == 1
    assert np.all(np.abs(actual - np.float64(left) @ right) <= 1e-6 * (np.abs(np.float64(left)) @ np.abs(right)))


def assert_the_first_example_keeps_its_bits(fn, *calls):
    with counting(**COMPILE_EVERYTHING) as grown:
        function = fresh(fn, *calls[0])
        first, *others = (function(*call)[0].numpy() for call in calls)
    assert (grown.compiled_runs, grown.fallback_runs) == (len(calls), 0)
    for other in others:
        np.testing.assert_array_equal(other, first)


@pytest.mark.parametrize("sizes", [(128, 256, 512), (64, 1040, 200)])
def test_the_zeros_of_other_rows_change_no_bit(sizes):
    rows, depth, columns = sizes
    left, weights = sparse(0.85, rows, depth), normal(depth, columns, seed=1)
    dense = np.concatenate([left[:1], normal(rows - 1, depth)])
    assert_the_first_example_keeps_its_bits(tf.matmul, (left, weights), (dense, weights))


def test_a_strided_convolution_behind_a_relu_and_its_gradients(compare):
    def fn(x, kernel):
        y = tf.nn.relu(tf.nn.conv2d(tf.nn.relu(x - 0.8), kernel, 2, "SAME") - 3)
        return y, *tf.gradients(y, [x, kernel])

    compare(fn, (normal(2, 13, 12, 128), normal(3, 3, 128, 128, seed=1) / 4))


KEYS = 300
MASKS = {
    "where": lambda scores, keep: tf.where(keep, scores, -1e9),
    "minus_infinity": lambda scores, keep: tf.where(keep, scores, -np.inf),
    "added": lambda scores, keep: scores + (1 - tf.cast(keep, tf.float32)) * -10_000,
    "capped": lambda scores, keep: tf.where(keep, 30 * tf.tanh(scores / 30), -1e30),
}


def attention(mask):
    def fn(queries, keys, values, keep):
        return tf.nn.softmax(mask(tf.matmul(queries, keys, transpose_b=True) * 0.125, keep[:, None])) @ values

    return fn


def operands_of_attention(keys=KEYS):
    return [normal(2, 2, keys, 16, seed=seed) for seed in range(3)]


def causal(keys=KEYS):
    return np.tile(np.tri(keys, dtype=bool), (2, 1, 1))


@pytest.mark.parametrize("mask", MASKS)
def test_attention_skips_the_keys_that_any_mask_hides(compare, mask):
    padded = np.broadcast_to(np.arange(KEYS) < np.array([5, 170])[:, None, None], (2, KEYS, KEYS))
    scattered = np.random.default_rng(0).random((2, KEYS, KEYS)) < 0.01
    keeps = [causal(), causal()[:, ::-1], padded, padded[..., ::-1], scattered | np.eye(KEYS, dtype=bool)]
    if mask != "added":  # There, the scores of a row with no key lose their digits.
        keeps += [scattered, np.zeros_like(scattered)]
    kernels = compare(attention(MASKS[mask]), *[(*operands_of_attention(), keep) for keep in keeps])
    assert "reduce max into" in kernels and "value(" in kernels


@pytest.mark.parametrize("mask", ["where", "added"])
@pytest.mark.parametrize("odd", [np.inf, np.nan, 3e6])
def test_what_hides_behind_a_mask_shows_as_in_tensorflow(compare, mask, odd):
    keep = np.broadcast_to(np.arange(KEYS) < 20, (2, KEYS, KEYS))
    operands = operands_of_attention()
    calls = [[*operands[:at], with_element(operands[at], (1, 0, 250, 3), odd), *operands[at + 1 :]] for at in (1, 2)]
    compare(attention(MASKS[mask]), *[(*call, keep) for call in calls])


@pytest.mark.parametrize("keys", [KEYS, 1000])
def test_an_example_that_keeps_keys_from_being_skipped_changes_no_bit_of_another(keys):
    queries, usual, values = operands_of_attention(keys)
    calls = [(queries, one, values, causal(keys)) for one in (usual, with_element(usual, (1, 0, 0, 0), 1e4))]
    assert_the_first_example_keeps_its_bits(attention(MASKS["where"]), *calls)


@pytest.mark.parametrize("open_sizes", [False, True])
def test_the_weights_and_gradients_of_causal_attention(compare, open_sizes):
    def fn(queries, keys, values, keep):
        scores = tf.matmul(queries, keys, transpose_b=True)
        weights = tf.nn.softmax(tf.where(keep[:, None], scores, -1e9))
        out = weights @ values
        return out, weights, *tf.gradients(tf.reduce_sum(out**2), [queries, keys, values])

    sizes = [KEYS, 270, 7, 333] if open_sizes else [KEYS]
    compare(fn, *[(*operands_of_attention(keys), causal(keys)) for keys in sizes], open_sizes=open_sizes)


def test_scores_that_are_a_result_are_whole(compare):
    def fn(queries, keys, values, keep):
        scores = tf.matmul(queries, keys, transpose_b=True)
        return scores, tf.nn.softmax(tf.where(keep[:, None], scores, -1e9)) @ values

    compare(fn, (*operands_of_attention(), causal()))


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_the_causal_attention_of_keras(compare, policy):
    layer = keras.layers.MultiHeadAttention(2, 16, dtype=policy)
    x = normal(2, KEYS, 32)
    layer(x, x)
    tolerance = 1e-4 if policy == "float32" else 3e-2
    assert "value(" in compare(
        lambda x: tf.cast(layer(x, x, use_causal_mask=True), tf.float32), (x,), tolerance=tolerance
    )


@pytest.mark.parametrize(
    "kernel", [(3, 39, 8, 8), (5, 5, 8, 1), (7, 3, 32, 1), (3, 3, 33, 3), (7, 7, 1, 32), (3, 3, 3, 20)]
)
@pytest.mark.parametrize("stride", [1, 3])
def test_convolutions_with_few_channels_and_their_gradients(compare, kernel, stride):
    def fn(x, kernel):
        y = tf.nn.conv2d(x, kernel, [1, stride], "SAME")
        return y, *tf.gradients(tf.reduce_sum(y**2), [x, kernel])

    compare(fn, (normal(2, 11, 47, kernel[2]), normal(*kernel, seed=1)))


@pytest.mark.parametrize(("window", "stride", "channels"), [(3, 1, 48), (3, 2, 20), (5, 1, 16), (7, 2, 35)])
def test_the_gradient_of_a_depthwise_filter(compare, window, stride, channels):
    def fn(x, kernel):
        return tf.gradients(tf.nn.depthwise_conv2d(x, kernel, [1, stride, stride, 1], "SAME") ** 2, kernel)

    compare(fn, (normal(3, 21, 26, channels), normal(window, window, channels, 1, seed=1)))


@pytest.mark.parametrize("width", [4, 5, 8, 20, 33, 96])
def test_narrow_layers_and_their_long_sums(compare, width):
    def fn(x, first, second):
        y = tf.tanh(x @ first) @ second
        return y, *tf.gradients(y**2, [first, second])

    compare(fn, (normal(3021, 130), normal(130, width, seed=1) / 10, normal(width, width, seed=2)))


def test_a_mixed_bfloat16_model_is_one_cluster(compare):
    def layer(kind, *args):
        return kind(*args, dtype="mixed_bfloat16")

    stack = [layer(keras.layers.Conv2D, 24, 3), layer(keras.layers.Conv2D, 32, 3, 2, "same")]
    model = keras.Sequential([keras.Input((12, 12, 3)), *stack, layer(keras.layers.Dense, 17)])
    compare(lambda x: tf.cast(model(x), tf.float32), (normal(6, 12, 12, 3),), tolerance=5e-2)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has AMX")
def test_products_are_host_calls_of_one_cluster_on_a_processor_with_amx(tmp_path):
    """TensorFlow is told that the processor has it. oneDNN looks for itself, and takes what is there."""
    source = """
        #include <dlfcn.h>
        #include "tsl/platform/cpu_info.h"
        bool tsl::port::TestCPUFeature(CPUFeature feature) {
          void* real = dlsym(dlopen("libtensorflow_framework.so.2", RTLD_LAZY | RTLD_NOLOAD),
                             "_ZN3tsl4port14TestCPUFeatureENS0_10CPUFeatureE");
          return feature == AMX_BF16 || reinterpret_cast<bool (*)(CPUFeature)>(real)(feature);
        }"""
    command = [
        "c++",
        "-shared",
        "-fPIC",
        *tf.sysconfig.get_compile_flags(),
        "-x",
        "c++",
        "-",
        "-o",
        tmp_path / "amx.so",
    ]
    subprocess.run(command, input=source, text=True, check=True)
    script = """
        import tensorflow as tf, xlalite
        from support import COMPILE_EVERYTHING, assert_same, counting, fresh, normal

        def fn(x, y):
            return tf.cast(tf.tanh(tf.cast(x, tf.bfloat16) @ tf.cast(y, tf.bfloat16)), tf.float32)

        operands = normal(64, 48), normal(48, 32, seed=1) / 8
        expected = tf.function(fn)(*operands)
        with counting(**COMPILE_EVERYTHING) as grown:
            assert_same(fresh(fn, *operands)(*operands), expected, 1e-2)
        assert (grown.clusters, grown.compiled_runs, grown.fallback_runs) == (1, 1, 0)
        print(xlalite.explain(fn, *operands))
    """
    assert "host call of MatMul" in run_script(script, LD_PRELOAD=str(tmp_path / "amx.so"), TF_ENABLE_ONEDNN_OPTS="1")


@pytest.mark.parametrize(("batch", "channels", "stride"), [(4, 3, 1), (3, 24, 2), (1, 17, 1), (6, 64, 1)])
def test_bfloat16_convolutions_and_their_gradients_sum_in_float32(batch, channels, stride):
    """TensorFlow's own kernels round their partial sums, so the reference computes in float32."""

    def fn(x, kernel, seed):
        y = tf.nn.conv2d(x, kernel, stride, "SAME")
        return y, *tf.gradients(y, [x, kernel], seed)

    shapes = (batch, 12, 10, channels), (3, 3, channels, 40), (batch, 12 // stride, 10 // stride, 40)
    narrow = [tf.cast(normal(*shape, seed=seed), tf.bfloat16) for seed, shape in enumerate(shapes)]
    expected = tf.function(fn)(*(tf.cast(x, tf.float32) for x in narrow))
    with counting(**COMPILE_EVERYTHING) as grown:
        actual = fresh(fn, *narrow)(*narrow)
    assert (grown.compiled_runs, grown.fallback_runs) == (1, 0)
    assert_same([tf.cast(x, tf.float32) for x in actual], list(expected), 2**-8)


@pytest.mark.parametrize(("rows", "open_sizes"), [([9], False), ([70], False), ([2, 5, 40, 1], True)])
def test_int4_weights_stay_packed_at_any_batch_size(compare, rows, open_sizes):
    layer = keras.layers.Dense(1000)
    layer.build((None, 1280))
    layer.quantize("int4")
    before = xlalite.stats().kept_bytes
    kernels = compare(
        lambda x: layer(tf.ensure_shape(x, [None, 1280])),
        *[(normal(n, 1280),) for n in rows * 4],
        open_sizes=open_sizes,
    )
    assert any("shift_right" in kernel and "multiply" in kernel for kernel in kernels.split("kernel of"))
    assert xlalite.stats().kept_bytes - before < 1280 * 1000


def rounded(array):
    return np.float64(np.float32(array.astype(tf.bfloat16.as_numpy_dtype)))


def test_product_precision_rounds_the_operands_of_large_products_and_nothing_else(tmp_path):
    left, right = normal(64, 96), normal(96, 80, seed=1)

    def fn(left, right):
        return left @ right, left[:3, :12] @ right[:12, :4], tf.tanh(left)

    def in_halves(left, right):
        return tf.cast(tf.cast(left, tf.float16) @ tf.cast(right, tf.float16), tf.float32)

    with counting(**COMPILE_EVERYTHING, product_precision="BFloat16") as grown:
        large, *others = fresh(fn, left, right)(left, right)
        halves = fresh(in_halves, left, right)(left, right)
        verdict = xlalite.verify(fn, left, right)
    assert grown.compiled_runs > 0 and verdict
    assert_same(others, list(fn(tf.constant(left), tf.constant(right))[1:]), 1e-6)
    assert_same(halves, tf.constant(np.float32(np.float16(left)) @ np.float32(np.float16(right))), 1e-3)
    gains = verdict.rounding["result 0"] > 0  # That depends on the processor.
    assert_same(large, tf.constant(np.float32(rounded(left) @ rounded(right) if gains else left @ right)), 1e-5)
    assert verdict.rounding["result 0"] < 1e-2 and verdict.rounding["result 2"] == 0
    assert ("result 0 moves most" if gains else "nothing moves") in repr(verdict)
    with pytest.raises(ValueError, match="did you mean 'bfloat16'"):
        xlalite.enable(product_precision="bfloat")


@pytest.mark.parametrize(("target", "precision"), [("znver4", "bfloat16"), ("znver4", None), ("znver3", "bfloat16")])
def test_an_export_rounds_products_for_a_processor_that_gains(tmp_path, target, precision):
    weights = tf.constant(normal(96, 80))
    xlalite.export(
        lambda x: x @ weights, tmp_path, [tf.TensorSpec([64, 96])], target=target, product_precision=precision
    )
    rounds = b"xlalite_tiles_f32_bf16_bf16" in (tmp_path / "libmodel.so").read_bytes()
    assert rounds == (target == "znver4" and precision == "bfloat16")


CACHE_KEYS = 320


def cached_attention(*, adds_mask=False, key_heads=4, caps=False, prints=False):
    """Three steps of generation. Each writes a row of the cache, and attends to the rows up to it."""

    def fn(queries, cache, start):
        def step(i, cache, total):
            q, at = queries[:, i][:, None], start + i
            row = tf.tanh(q[:, :, :key_heads] + total[:, :, :key_heads])
            keys, values = (keras.ops.slice_update(cache[k], [0, at, 0, 0], row * (k + 1)) for k in range(2))
            updated, seen = tf.stack([keys, values]), tf.range(CACHE_KEYS) <= at
            keys, values = (tf.repeat(t, 4 // key_heads, 2) for t in (keys, values))
            scores = tf.cast(tf.einsum("bqhd,bkhd->bhqk", q, keys), tf.float32) / 4
            scores = 30 * tf.tanh(scores / 30) if caps else scores
            logits = scores + tf.cast(~seen, tf.float32) * -1e9 if adds_mask else tf.where(seen, scores, -1e9)
            mixed = tf.einsum("bhqk,bkhd->bqhd", tf.cast(tf.nn.softmax(logits), q.dtype), values)
            with tf.control_dependencies([tf.print(end="")] if prints else []):
                return i + 1, tf.ensure_shape(updated, cache.shape), total + tf.reshape(mixed, tf.shape(total))

        return tf.while_loop(lambda i, *_: i < 3, step, (0, cache, tf.zeros_like(queries[:, :1])))[2]

    return fn


def skips_of_a_cache(folder):
    return max(file.read_text().count("only_where") for file in folder.glob("*_optimize-loops.txt"))


@pytest.mark.parametrize(
    "form", [{}, {"adds_mask": True}, {"key_heads": 2}, {"adds_mask": True, "caps": True}, {"prints": True}], ids=str
)
def test_generation_skips_the_unused_part_of_its_cache_unless_that_would_show(compare, tmp_path, form):
    queries, cache = normal(2, 3, 4, 32), normal(2, 2, CACHE_KEYS, form.get("key_heads", 4), 32)
    caches = [cache]
    for value in (np.nan, np.inf, 1e12):
        caches += [with_element(cache, (side, 1, 300, 0, 5), value) for side in range(2)]
    caches.append(with_element(cache, (0, 1, 300), np.inf))
    calls = [(queries, each, np.int32(start)) for each in caches for start in (0, 62, CACHE_KEYS - 3)]
    calls.append((with_element(queries, (0, 1, 0, 0), np.nan), cache, np.int32(9)))
    compare(cached_attention(**form), *calls)
    assert skips_of_a_cache(tmp_path) == 2


def test_a_row_that_a_step_writes_behind_the_mask_still_shows(compare, tmp_path):
    def fn(q, keys, values, row):
        def step(i, values, total):
            values = keras.ops.slice_update(values, [0, CACHE_KEYS - 1 - i, 0], row / tf.cast(i - 1, tf.float32))
            weights = tf.nn.softmax(tf.where(tf.range(CACHE_KEYS) <= i, tf.einsum("hd,hkd->hk", q + total, keys), -1e9))
            return i + 1, values, tf.einsum("hk,hkd->hd", weights, values)

        return tf.while_loop(lambda i, *_: i < 3, step, (0, values, tf.zeros_like(q)))[2]

    cache = normal(8, CACHE_KEYS, 32)
    compare(fn, (normal(8, 32), cache, cache + 1, normal(8, 1, 32)))
    assert skips_of_a_cache(tmp_path) == 2


def test_a_cache_of_bfloat16_is_skipped_too(compare, tmp_path):
    half = tf.bfloat16.as_numpy_dtype
    call = normal(2, 3, 4, 32).astype(half), normal(2, 2, CACHE_KEYS, 4, 32).astype(half), np.int32(70)
    compare(lambda *call: tf.cast(cached_attention()(*call), tf.float32), call, tolerance=0.05)
    assert skips_of_a_cache(tmp_path) == 2


def test_a_loop_over_windows_of_a_large_tensor_never_reads_all_of_it(compare, tmp_path):
    def fn(q, table):
        def step(i, q):
            window = table[:, i : i + CACHE_KEYS]
            scores = tf.where(tf.range(CACHE_KEYS) <= i, tf.einsum("hd,hkd->hk", q, window), -1e9)
            return i + 1, tf.ensure_shape(tf.einsum("hk,hkd->hd", tf.nn.softmax(scores), window), q.shape)

        return tf.while_loop(lambda i, _: i < 3, step, (0, q))[1]

    assert "abs" not in compare(fn, (normal(4, 32), normal(4, 8 * CACHE_KEYS, 32)))


def looked_up(table, keys, read):
    distinct, places = tf.unique(keys)
    return read(tf.gather(table, distinct), distinct, places)


def in_bags(table, keys, weights=None):
    bags = tf.RaggedTensor.from_row_lengths(keys, [3, 0, tf.size(keys) - 3])
    return tf.nn.embedding_lookup_sparse(table, bags, weights and bags.with_values(weights(keys)), combiner="mean")


LOOKUPS = {
    "pooled": (in_bags, False),
    "weighted": (lambda table, keys: in_bags(table, keys, lambda keys: tf.cast(keys + 1, tf.float32)), False),
    "spread": (lambda *a: looked_up(*a, lambda rows, _, places: tf.gather(rows, places) * 2), False),
    "rows are read": (lambda *a: looked_up(*a, lambda rows, _, places: tf.gather(rows, places) + rows[-1]), True),
    "keys are read": (lambda *a: looked_up(*a, lambda rows, keys, places: (tf.gather(rows, places), keys * 2)), True),
    "places are read": (lambda *a: looked_up(*a, lambda rows, _, places: (tf.gather(rows, places), places * 2)), True),
    "other places": (lambda *a: looked_up(*a, lambda rows, _, places: tf.gather(rows, places // 2) * 2), True),
    "other axis": (lambda *a: looked_up(*a, lambda rows, _, places: tf.gather(rows, places, axis=1) * 2), True),
    "places as ids": (lambda *a: looked_up(*a, lambda rows, _, p: tf.sparse.segment_sum(rows, p[:2], p[:2]) * 2), True),
}


@pytest.mark.parametrize("is_variable", [False, True])
@pytest.mark.parametrize("name", LOOKUPS)
def test_a_lookup_searches_for_repeated_keys_only_if_they_show(compare, tmp_path, name, is_variable):
    lookup, searches = LOOKUPS[name]
    table, variable = normal(50, 8), tf.Variable(normal(50, 8))
    calls = [(table, np.int64(keys)) for keys in ([3, 9, 3, 3, 49, 0, 9], [1, 1, 1, 1, 1, 2, 1])]
    compare(lambda table, keys: lookup(variable if is_variable else table, keys), *calls, open_sizes=True)
    assert any("distinct_keys" in file.read_text() for file in tmp_path.glob("*_lower.txt")) == searches


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
def test_a_lookup_in_a_narrow_table_stores_no_wide_rows(compare, tmp_path, dtype):
    table = tf.Variable(tf.cast(normal(50, 24), dtype))
    compare(lambda keys: tf.cast(in_bags(table, keys), tf.float32), [np.arange(71) % 5], tolerance=0.05)
    program = max(tmp_path.glob("*_inline-maps.txt")).read_text()
    assert "scatter add" in program
    assert not re.search(r"map \[i0 < (50|71), i1 < 24\]", program)


def test_rows_that_two_pools_read_are_stored_once_for_each_key(compare, tmp_path):
    table, pools = tf.Variable(normal(50, 8)), (tf.sparse.segment_sum, tf.sparse.segment_mean)

    def pooled(rows, _, places):
        return [pool(rows, places, tf.range(7) // 2) for pool in pools]

    compare(lambda keys: looked_up(table, keys, pooled), [np.arange(7) % 3])
    assert any("distinct_keys" in file.read_text() for file in tmp_path.glob("*_lower.txt"))
