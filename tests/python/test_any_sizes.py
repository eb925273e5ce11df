"""One program takes every size: 0, sizes from data, sizes that are computed in floats, and sizes that change."""

import itertools
import re

import numpy as np
import pytest
import xlalite
from support import COMPILE_EVERYTHING, assert_same, counting

import tensorflow as tf

Spec = tf.TensorSpec
VECTOR, MATRIX, ROWS = Spec([None]), Spec([None, None]), Spec([None, 4])
IDS, NUMBER, IMAGE = Spec([None], tf.int32), Spec([], tf.int32), Spec([None, None, 3])
TABLE = np.random.default_rng(1).standard_normal((5, 4), np.float32)


def repeated(count, step, *start):
    """A loop in which all sizes may change."""
    shapes = (tf.TensorShape([]), *(tf.TensorShape([None] * len(value.shape)) for value in start))
    return tf.while_loop(lambda i, *_: i < count, lambda i, *v: (i + 1, *step(i, *v)), (0, *start), shapes)[1:]


def stacked(count, item, **options):
    start = (0, tf.TensorArray(tf.float32, **({"size": count} | options)))
    return tf.while_loop(lambda i, _: i < count, lambda i, items: (i + 1, item(i, items)), start)[1].stack()


def halvings(x):
    start = (0, tf.reduce_sum(tf.abs(x)) + 1, tf.TensorArray(tf.float32, 0, True, element_shape=[None]))
    step = lambda i, total, items: (i + 1, total / 2, items.write(i, x * total))  # noqa: E731
    return tf.while_loop(lambda _, total, __: total > 0.4, step, start)[2].stack()


def gradient_of(fn):
    def gradient(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            loss = tf.reduce_sum(fn(*inputs) ** 2)
        return [tf.convert_to_tensor(one) for one in tape.gradient(loss, inputs)]

    return gradient


def shrunk(x):
    return tf.while_loop(lambda x: tf.reduce_sum(x * x) > 0.1, lambda x: [tf.sin(x) * 0.7], [x])[0]


def bags_of(lengths):
    return tf.RaggedTensor.from_row_lengths(tf.range(tf.reduce_sum(lengths)) * 7 % 5, lengths)


def nested(lengths):
    return tf.RaggedTensor.from_row_lengths(tf.gather(bags_of(lengths), bags_of(lengths).value_rowids()), lengths)


def entries_of(x):
    """In the order of the columns."""
    places = tf.where(tf.transpose(x) > 0.5)[:, ::-1]
    return tf.SparseTensor(places, tf.gather_nd(x, places), tf.shape(x, tf.int64))


def parts_of(sparse):
    return sparse.indices, sparse.values, sparse.dense_shape


def stray_entries(ids, n):
    """Some lie outside the tensor, and one of the new shapes is the old one."""
    rows, ids = tf.cast(n, tf.int64), tf.cast(ids, tf.int64)
    entries = tf.SparseTensor(tf.stack([ids - 2, ids * ids - 3], 1), ids, tf.stack([rows, 2]))
    return [tf.sparse.reshape(entries, shape).indices * 2 for shape in ([2, rows], [-1], [1, 2, rows])]


def square(x):
    side = tf.cast(tf.sqrt(tf.cast(tf.size(x), tf.float32)), tf.int32)
    return tf.reduce_sum(tf.reshape(x[: side * side], [side, side]), 0)


def detections(boxes):
    kept = tf.boolean_mask(boxes, boxes[:, 0] > -0.5)
    return tf.gather(kept, tf.image.non_max_suppression(kept, tf.round(kept[:, 1] * 4), 5, 0.3))


def partitioned(x):
    parts = tf.cast(x[:, 0] > 0, tf.int32) + tf.cast(x[:, 1] > 0, tf.int32)
    pieces = [piece * (number + 1) for number, piece in enumerate(tf.dynamic_partition(x, parts, 3))]
    return *pieces, tf.dynamic_stitch(tf.dynamic_partition(tf.range(tf.shape(x)[0]), parts, 3), pieces)


PROGRAMS = {
    "where": (lambda x: tf.where(x > 0) * 2, MATRIX),
    "mask": (lambda x: tf.nn.softmax(tf.boolean_mask(x, x[:, 0] > 0) @ TABLE.T, 0), ROWS),
    "product over a mask": (lambda x: tf.matmul(*[x[x[:, 0] > 0]] * 2, transpose_a=True), Spec([None, 40])),
    "mean of a mask": (lambda x: tf.reduce_mean(x[x > 1] * 2), MATRIX),
    "two masks": (lambda x: x[x > 1] + x[x < -1], VECTOR),
    "unique": (lambda ids: [one + 1 for one in tf.unique_with_counts(ids * 3)], IDS),
    "unique floats": (lambda x: [one * 2 for one in tf.unique(tf.sqrt(tf.round(x)) * tf.sign(x))], VECTOR),
    "partitions": (partitioned, ROWS),
    "repeat": (lambda ids: tf.repeat(ids * 2, ids), IDS),
    "sequence mask": (lambda ids: tf.sequence_mask(ids + 1, dtype=tf.float32) * 2, IDS),
    "counts": (lambda ids: tf.math.bincount(ids * 2) + 1, IDS),
    "multi-hot": (lambda x: tf.math.bincount(tf.cast(x * x, tf.int32), axis=-1, binary_output=True), MATRIX),
    "frames": (lambda x: tf.signal.frame(x * 2, 5, 2, pad_end=True), VECTOR),
    "range of floats": (lambda x: tf.range(0.0, tf.reduce_sum(tf.abs(tf.round(x))), 0.75), VECTOR),
    "slice from data": (lambda x: x[tf.cast(tf.reduce_sum(x), tf.int32) :] * 2, VECTOR),
    "square root of a size": (square, VECTOR),
    "padding to a multiple": (lambda x: tf.pad(x, [[0, -tf.size(x) % 7]]) + 1, VECTOR),
    "padded resize": (lambda x: tf.image.resize_with_pad(x, 8, 8) * 2, IMAGE),
    "central crop": (lambda x: tf.image.resize(tf.image.central_crop(x, 0.875), [4, 4]), IMAGE),
    "crop or pad": (lambda x: tf.image.resize_with_crop_or_pad(x * 2, 5, 5), IMAGE),
    "detections": (detections, ROWS),
    "soft suppression": (
        lambda x: tf.image.non_max_suppression_with_scores(x * 2, x[:, 2] + 3, 9, 0.5, 1.0, 0.4)[1] * 2,
        ROWS,
    ),
    "ragged to dense": (lambda ids: bags_of(ids).to_tensor(-1) * 2, IDS),
    "nested ragged": (
        lambda ids: (nested(ids).to_tensor(shape=[None, 2, None]), *parts_of(nested(ids).to_sparse())),
        IDS,
    ),
    "ragged mean": (lambda ids: tf.reduce_mean(tf.one_hot(bags_of(ids), 5), 1) * 2, IDS),
    "ragged by rows": (lambda ids: tf.RaggedTensor.from_value_rowids(ids * 2, tf.sort(ids)).to_tensor() + 1, IDS),
    "ragged range": (lambda ids: tf.ragged.range(ids, ids * ids, 2).to_tensor() * 2, IDS),
    "ragged counts": (lambda ids: tf.math.bincount(bags_of(ids).with_row_splits_dtype(tf.int64), axis=-1) * 2, IDS),
    "sparse lookup": (
        lambda ids: tf.nn.safe_embedding_lookup_sparse(tf.constant(TABLE), bags_of(ids).to_sparse()),
        IDS,
    ),
    "filled rows": (lambda x: [one * 2 for one in parts_of(tf.sparse.fill_empty_rows(entries_of(x), 7.0)[0])], MATRIX),
    "sparse to dense": (lambda x: tf.sparse.to_dense(tf.sparse.reshape(entries_of(x), [-1]), 3.0, False) * 2, MATRIX),
    "sparse product": (lambda x: tf.sparse.sparse_dense_matmul(entries_of(x), TABLE.T) * 2, ROWS),
    "growing value": (lambda x, n: repeated(n, lambda _, y: [tf.concat([y, tf.sin(y[-1:]), x], 0)], x), VECTOR, NUMBER),
    "shrinking values": (lambda x, n: repeated(n, lambda _, a, b: (b[1:] * 2, a[a > -1]), x, x), VECTOR, NUMBER),
    "prefixes": (lambda x, n: repeated(n, lambda i, y: [y + tf.reduce_sum(x[:i])], tf.ones([2])), VECTOR, NUMBER),
    "drifting broadcast": (lambda x, y, n: repeated(n, lambda _, z: [z + y], x), VECTOR, VECTOR, NUMBER),
    "windows": (lambda x, n: stacked(n + 1, lambda i, items: items.write(i, x[i : i + 2] * 2)), VECTOR, NUMBER),
    "growing list": (halvings, VECTOR),
    "list with gaps": (
        lambda x, n: stacked(n + 1, lambda i, items: items.write(3 * i, x * 2), size=1, dynamic_size=True),
        Spec([3]),
        NUMBER,
    ),
    "branches of two sizes": (
        lambda x: tf.cond(tf.reduce_sum(x) > 0, lambda: x[1:], lambda: tf.tile(x, [2])) * 2,
        VECTOR,
    ),
    "gradient of a broadcast": (gradient_of(lambda x, y: tf.tanh(x * y) - y), MATRIX, VECTOR),
    "gradient of an unbounded loop": (gradient_of(shrunk), VECTOR),
    "gradient of a batched product": (gradient_of(tf.matmul), Spec([None, 3, 4]), Spec([None, None, 4, 2])),
    "gradient of an ellipsis": (
        gradient_of(lambda x, y: tf.einsum("...j,...j->...", x, y)),
        *[Spec([None, None, 1])] * 2,
    ),
    "hashed size": (lambda x, n: x[: (n * 1103515245 + 12345) % 7] * 2, VECTOR, NUMBER),
    "unique halves": (lambda x: tf.unique(tf.cast(tf.round(x / 2), tf.float16)).idx * 2, VECTOR),
    "consumed rows": (
        lambda x, n: repeated(n, lambda _, a, b: (a[1:-1], b + tf.reduce_sum(a[:1])), x, TABLE),
        ROWS,
        NUMBER,
    ),
    "squeeze": (lambda x: tf.squeeze(x * 2), MATRIX),
    "equal sequences": (lambda a, b: (tf.reduce_all(a == b), a[1:] != b), IDS, IDS),
    "equal after a squeeze": (lambda x, a: (a + tf.size(tf.squeeze(x))) == a[:2], Spec([None] * 3), IDS),
    "equal rows": (lambda x, y: tf.where(tf.round(x) == tf.round(y), x, 2.0), MATRIX, VECTOR),
    "equal masks": (lambda a, x: tf.reduce_sum(tf.cast(a[a > 1] == (a * a - 2)[a > 1], tf.float32)) * x, IDS, VECTOR),
    "stray entries": (stray_entries, IDS, NUMBER),
    "stray ids of empty rows": (
        lambda x, n: tf.math.unsorted_segment_sum(x, tf.range(len(x)) % 2 * n, 2),
        MATRIX,
        NUMBER,
    ),
}
# Their shapes differ from call to call in ways that only an export must take.
ONLY_EXPORTED = ("two masks", "drifting broadcast", "windows", "gradient of a broadcast", "squeeze")
ONLY_EXPORTED += (
    "gradient of a batched product",
    "gradient of an ellipsis",
    "equal sequences",
    "equal rows",
    "equal after a squeeze",
)
ONLY_EXPORTED += ("stray entries", "stray ids of empty rows")


def calls_for(specs, sizes, random):
    for chosen in itertools.product(sizes, repeat=sum(list(spec.shape).count(None) for spec in specs)):
        given = iter(chosen)
        shapes = [[size or next(given) for size in spec.shape] for spec in specs]
        for _ in range(3):
            draws = [
                random.integers(0, 5, shape) if spec.dtype.is_integer else random.standard_normal(shape)
                for spec, shape in zip(specs, shapes, strict=True)
            ]
            yield [np.asarray(draw, spec.dtype.as_numpy_dtype) for spec, draw in zip(specs, draws, strict=True)]


def flat(fn):
    return lambda *inputs: tf.nest.flatten(fn(*inputs))


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_export_takes_every_call_that_tensorflow_takes(name, tmp_path):
    fn, *specs = PROGRAMS[name]
    xlalite.export(flat(fn), tmp_path, specs)
    model, plain = xlalite.load(tmp_path), tf.function(flat(fn), input_signature=specs)
    results = 0
    for inputs in calls_for(specs, (0, 1, 2, 7, 67), np.random.default_rng(0)):
        try:
            expected = plain(*inputs)
        except tf.errors.OpError:
            with pytest.raises(ValueError, match=r"^\S+ \(\w+\): "):
                model(*inputs)
            continue
        actual = model(*inputs)
        note = str([x.shape or x for x in inputs])
        assert_same(list(actual.values()) if isinstance(actual, dict) else [actual], expected, 1e-4, note)
        results += 1
    assert results > 2


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name not in ONLY_EXPORTED])
def test_a_function_is_one_program(name, tmp_path, monkeypatch):
    monkeypatch.setenv("TF_DUMP_GRAPH_PREFIX", str(tmp_path))
    fn, *specs = PROGRAMS[name]
    plain, ours = (tf.function(flat(fn), input_signature=specs) for _ in range(2))
    calls = list(calls_for(specs, (9, 30, 41), np.random.default_rng(0)))
    expected = [plain(*inputs) for inputs in calls]
    with counting(**COMPILE_EVERYTHING, clustering_debug=True) as grown:
        assert_same([ours(*inputs) for inputs in calls], expected, 1e-4)
    assert [file.read_text() for file in tmp_path.glob("*_failure.txt")] == []
    assert (grown.clusters, grown.compiled_runs, grown.fallback_runs) == (1, len(calls), 0)


def test_a_loop_that_consumes_rows_copies_none(tmp_path, monkeypatch):
    monkeypatch.setenv("TF_DUMP_GRAPH_PREFIX", str(tmp_path))

    def total(x):
        start, shapes = (x, tf.zeros([4])), (tf.TensorShape([None, 4]), tf.TensorShape([4]))
        return tf.while_loop(lambda a, _: tf.size(a) > 0, lambda a, b: (a[1:], b + a[0]), start, shapes)[1]

    with counting(**COMPILE_EVERYTHING, clustering_debug=True) as grown:
        assert_same(tf.function(total)(TABLE), TABLE.sum(0), 1e-5)
    assert (grown.compiled_runs, grown.fallback_runs) == (1, 0)
    (program,) = tmp_path.glob("*_lower.txt")
    assert not re.search(r"= input \d+ f32\[s\d+, 4\]", program.read_text())


def test_the_general_program_of_a_function_has_the_gradient_of_any_broadcast():
    fn, *specs = PROGRAMS["gradient of an ellipsis"]
    plain, ours = (tf.function(flat(fn), input_signature=specs) for _ in range(2))
    random = np.random.default_rng(0)
    sides = [(3, 3, 1), (3, 1, 1), (1, 3, 1), (1, 1, 1)]
    calls = [[random.standard_normal(shape, np.float32) for shape in (a, b)] for a in sides for b in sides]
    expected = [plain(*inputs) for inputs in calls]
    with counting(**COMPILE_EVERYTHING) as grown:
        assert_same([ours(*inputs) for inputs in calls], expected, 1e-4)
    assert (grown.compiled_runs, grown.fallback_runs) == (len(calls), 0)


def test_comparisons_of_open_sizes_never_keep_a_model_from_exporting(tmp_path):
    def matches(*ids):
        seen = tf.while_loop(lambda i, _: i < 2, lambda i, s: (i + 1, s | (ids[0] > i)), (0, ids[0] == ids[1]))[1]
        return tf.add_n([tf.cast(one, tf.int32) for one in [seen, *(a == b for a, b in itertools.pairwise(ids))]])

    xlalite.export(matches, tmp_path, [IDS] * 9)
    ids = np.random.default_rng(0).integers(0, 3, (9, 5), np.int32)
    assert_same(xlalite.load(tmp_path)(*ids), matches(*map(tf.constant, ids)))


def test_a_comparison_leaves_room_for_ranks_that_depend_on_five_sizes(tmp_path):
    def squeezed(a, b, x):
        return tf.squeeze(x * tf.reduce_sum(tf.cast(a == b, tf.float32)))

    xlalite.export(squeezed, tmp_path, [IDS, IDS, Spec([None] * 5)])
    assert xlalite.load(tmp_path)([1, 2], [1, 2], np.ones([1, 2, 1, 1, 1])).tolist() == [2, 2]


def test_items_of_two_shapes_are_an_error_only_if_their_list_is_stacked(tmp_path):
    def total_of_pairs(x, n):
        empty = tf.TensorArray(tf.float32, 3, infer_shape=False, element_shape=[None])
        pairs = tf.while_loop(lambda k, _: k < 3, lambda k, a: (k + 1, a.write(k, x[2 * k : 2 * k + 2])), (0, empty))[1]
        return tf.cond(n > 0, lambda: tf.reduce_sum(pairs.stack()), lambda: tf.reduce_sum(x) * 2)

    xlalite.export(total_of_pairs, tmp_path, [VECTOR, NUMBER])
    ours, plain = xlalite.load(tmp_path), tf.function(total_of_pairs, input_signature=[VECTOR, NUMBER])
    for size, stacks in itertools.product(range(8), (0, 1)):
        x = np.arange(1, size + 1, dtype=np.float32)
        if stacks and 0 < size < 6:
            with pytest.raises(tf.errors.InvalidArgumentError):
                plain(x, stacks)
            with pytest.raises(ValueError):
                ours(x, stacks)
        else:
            assert ours(x, stacks) == plain(x, stacks)


def test_a_stacked_list_keeps_its_shape_when_later_items_have_another(tmp_path):
    def stacked_before(x, y, n):
        def filled(items, item):
            return tf.while_loop(lambda k, _: k < 2, lambda k, a: (k + 1, a.write(k, item(k))), (0, items))[1]

        pairs = filled(tf.TensorArray(tf.float32, 2, infer_shape=False, element_shape=[None]), lambda k: x[k : k + 2])
        stacked = pairs.stack()
        with tf.control_dependencies([stacked]):
            tails = filled(pairs, lambda k: y[k:])
        return stacked + tf.cond(n > 0, lambda: tf.reduce_sum(tails.stack()), lambda: 0.0)

    xlalite.export(stacked_before, tmp_path, [VECTOR, VECTOR, NUMBER])
    ours, x = xlalite.load(tmp_path), np.float32([1, 2, 3])
    for size in (1, 3, 200):
        assert ours(x, np.ones(size), 0).tolist() == [[1, 2], [2, 3]]
        with pytest.raises(ValueError):
            ours(x, np.ones(size), 1)


def test_a_list_that_each_iteration_fills_anew_with_another_shape_is_refused(tmp_path):
    def totals(x, n):
        empty = tf.TensorArray(tf.float32, 2, infer_shape=False)

        def filled(i):
            return tf.while_loop(lambda k, _: k < 2, lambda k, a: (k + 1, a.write(k, x[k : k + i])), (0, empty))[1]

        return repeated(n, lambda i, y: [y + tf.reduce_sum(filled(i).stack())], x)

    with pytest.raises(ValueError, match="items of several shapes"):
        xlalite.export(totals, tmp_path, [VECTOR, NUMBER])


@pytest.mark.parametrize(("sets", "pads"), [(1, False), (3, True)])
def test_an_export_suppresses_within_classes(sets, pads, tmp_path):
    def best(boxes, scores):
        return list(tf.image.combined_non_max_suppression(boxes, scores, 4, 14, 0.4, 0.3, pads))

    xlalite.export(best, tmp_path, [Spec([None, None, sets, 4]), Spec([None, None, 3])])
    model, random = xlalite.load(tmp_path), np.random.default_rng(0)
    for images, count in itertools.product((1, 3), (1, 2, 50)):
        inputs = random.uniform(-0.1, 1.1, (images, count, sets, 4)), random.random((images, count, 3))
        assert_same(list(model(*inputs).values()), best(*map(np.float32, inputs)), 1e-6)
