"""Exports with strings, lookup tables, hashes and quantised constants give TensorFlow's results."""

import concurrent.futures

import keras
import numpy as np
import pytest
import xlalite
from keras import layers
from support import assert_same, normal

import tensorflow as tf

Spec = tf.TensorSpec
pytestmark = pytest.mark.filterwarnings("error:xlalite.export")

WORDS, NUMBERS = Spec([None], tf.string), Spec([None], tf.int64)
# Each range of lengths has a hash function of its own.
ODD_WORDS = [b"", b"\0", b"cat\0", b"\xff\xfe", "é".encode(), *(bytes(range(n)) for n in (5, 9, 17, 33, 65, 200))]
SOME_WORDS = [b"dog", b"cat", b"[UNK]", b"emu", b"dog", b" Cat\t", *ODD_WORDS]
SOME_NUMBERS = [12, 36, 0, 1, 2, 3, -1, -7, 1138, 2**63 - 1, -(2**63)]


def with_whole_bytes(result):
    """A scalar string would become one of NumPy's, which drops zeros at its end."""
    return np.array(result.numpy(), object) if tf.is_tensor(result) and result.dtype == tf.string else result


def assert_export_agrees(fn, folder, specs, *calls, tolerance=0.0):
    xlalite.export(fn, folder, specs)
    model, original = xlalite.load(folder), tf.function(fn, input_signature=specs)
    for call in calls:
        assert_same(*(tf.nest.map_structure(with_whole_bytes, f(*call)) for f in (model, original)), tolerance)
    return model


def parts_of(values):
    return [values], [values[:1]], [values[:0]]


def static_table(keys, values, default):
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)


def test_lookups_of_keras(tmp_path):
    animals, codes = ["cat", "dog", "é"], [12, 36, 1138]
    of_words = {
        "plain": layers.StringLookup(vocabulary=animals),
        "buckets": layers.StringLookup(vocabulary=animals, num_oov_indices=3, mask_token=""),
        "one hot": layers.StringLookup(vocabulary=animals, output_mode="one_hot"),
    }
    of_numbers = {
        "integers": layers.IntegerLookup(vocabulary=codes),
        "integer buckets": layers.IntegerLookup(vocabulary=codes, num_oov_indices=3, mask_token=0),
        "inverted": layers.StringLookup(vocabulary=animals, invert=True),
        "inverted integers": layers.IntegerLookup(vocabulary=codes, invert=True),
    }

    def look_up(words, numbers):
        results = {name: layer(words) for name, layer in of_words.items()}
        return results | {name: layer(numbers) for name, layer in of_numbers.items()}

    calls = [(SOME_WORDS, SOME_NUMBERS), ([b"cat"], [36]), ([], [])]
    assert_export_agrees(look_up, tmp_path, [WORDS, NUMBERS], *calls)


def test_an_assertion_may_have_strings_as_its_data(tmp_path):
    table = static_table(["cat", "dog"], [0, 1], -1)

    def known(words):
        found = table.lookup(words)
        tf.Assert(tf.reduce_all(found >= 0), ["unknown:", tf.strings.format("{}", words)])
        tf.debugging.assert_none_equal(words, "", message="a word is empty")
        return found

    model = assert_export_agrees(known, tmp_path, [WORDS], [["dog", "cat"]])
    with pytest.raises(ValueError, match="Assert"):
        model(["dog", "emu"])


def test_hashes(tmp_path):
    hashings = {
        "plain": layers.Hashing(2**62),
        "salted": layers.Hashing(1000003, salt=[133, 2**40 + 1]),
        "one hot": layers.Hashing(5, salt=7, output_mode="one_hot"),
    }
    masked = layers.Hashing(7, mask_value="")

    def hash_all(words, numbers):
        results = {f"{name} {x.dtype.name}": layer(x) for name, layer in hashings.items() for x in (words, numbers)}
        return results | {"masked": masked(words)}

    assert_export_agrees(hash_all, tmp_path, [WORDS, NUMBERS], (SOME_WORDS, SOME_NUMBERS), ([], []))


def test_crosses(tmp_path):
    def cross(words, numbers):
        few, most = (tf.sparse.cross_hashed([words, numbers, words], buckets) for buckets in (1000, 0))
        keyed = tf.sparse.cross_hashed([numbers, words], 77, hash_key=5)
        return {"most": most.values, "few": few.values, "keyed": keyed.values, "at": few.indices, "of": few.dense_shape}

    words, numbers = np.array(SOME_WORDS[:6], object).reshape(3, 2), np.int64(SOME_NUMBERS[2:]).reshape(3, 3)
    calls = [(words[:rows], numbers[:rows]) for rows in (3, 1, 0)]
    assert_export_agrees(cross, tmp_path, [Spec([None, 2], tf.string), Spec([None, 3], tf.int64)], *calls)


def test_a_cross_of_sparse_and_dense_features(tmp_path):
    def cross(words, numbers):
        sparse = tf.SparseTensor([[0, 0], [0, 1], [2, 0]], words, [3, 2])
        result = tf.sparse.cross_hashed([numbers, sparse, sparse], 100)
        return {"values": result.values, "at": result.indices, "of": result.dense_shape}

    specs = [Spec([3], tf.string), Spec([3, 2], tf.int64)]
    assert_export_agrees(cross, tmp_path, specs, (SOME_WORDS[:3], [[1, 2], [3, 4], [5, 6]]))


def test_tables_of_each_type_and_from_a_file(tmp_path):
    (tmp_path / "words.txt").write_text("".join(f"word {n}\n" for n in range(5000)) + "cat\n")
    lines = tf.lookup.TextFileIndex
    file = tf.lookup.TextFileInitializer(
        str(tmp_path / "words.txt"), tf.string, lines.WHOLE_LINE, tf.int64, lines.LINE_NUMBER
    )
    codes = tf.lookup.KeyValueTensorInitializer(np.int64([12, -7]), np.int64([0, 1]))
    changed = tf.lookup.experimental.MutableHashTable(tf.string, tf.float64, 0.5)
    changed.insert(["emu", "cat"], np.float64([1, 2]))
    of_words = {
        "file": tf.lookup.StaticVocabularyTable(file, 4),
        "floats": static_table(ODD_WORDS, normal(len(ODD_WORDS)), np.nan),
        "bools": static_table(["cat"], [True], False),
        "words": static_table(["cat", "\0"], ["chat", "a\0"], "?"),
        "empty": tf.lookup.experimental.MutableHashTable(tf.string, tf.int32, 3),
        "mutable": changed,
    }
    of_numbers = {"codes": tf.lookup.StaticVocabularyTable(codes, 3)}
    narrow = static_table(np.int32([-1, 3]), np.int32([5, 6]), 0)

    def look_up(words, numbers):
        results = {name: table.lookup(words) for name, table in of_words.items()}
        results |= {name: table.lookup(numbers) for name, table in of_numbers.items()}
        return results | {"narrow": narrow.lookup(tf.cast(numbers, tf.int32)), "size": of_words["file"].size()}

    many = [f"word {n}".encode() for n in range(0, 30000, 3)]
    model = assert_export_agrees(look_up, tmp_path / "out", [WORDS, NUMBERS], (SOME_WORDS + many, SOME_NUMBERS))
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        found = threads.map(lambda n: model([f"word {n}", f"other {n}"], [])["file"][0], range(200))
        assert list(found) == list(range(200))


def test_strings_are_moved_and_compared(tmp_path):
    labels, many = tf.constant(["no", "yes\0", ""]), [f"label {n}" for n in range(2000)]
    unknown = tf.Variable("unknown\0")

    def move(words):
        lengths = tf.strings.length(words)
        pairs = tf.stack([words, tf.gather(labels, lengths % 3)], 1)
        return {
            "equal": tf.equal(words[:, None], words),
            "chosen": tf.where(tf.not_equal(words, "dog"), words, unknown),
            "joined": tf.concat([tf.reshape(tf.transpose(pairs), [-1]), ["end"], tf.zeros_like(words)], 0),
            "many": tf.gather(many, lengths * 9),
            "same": words,
            "scalar": tf.constant("a\0"),
        }

    assert_export_agrees(move, tmp_path, [WORDS], *parts_of(SOME_WORDS))


def test_strings_are_made(tmp_path):
    def make(words, numbers):
        printed = tf.strings.as_string
        results = {t.name: printed(tf.cast(numbers, t)) for t in (tf.int8, tf.int32, tf.int64, tf.uint64, tf.bool)}
        results |= {f"filled with {fill!r}": printed(numbers, width=40, fill=fill) for fill in ("", *"0 -+")}
        return results | {
            "added": words[:, None] + printed(numbers),
            "joined": tf.strings.join([words, "x", words], "\0-"),
            "is cat": tf.strings.lower(tf.strings.strip(words)) == "cat",
            "upper": tf.strings.upper(words),
        }

    assert_export_agrees(make, tmp_path, [WORDS, NUMBERS], (SOME_WORDS, SOME_NUMBERS))


def test_strings_and_tables_in_loops_and_branches(tmp_path):
    successors = static_table(["a", "b", "c"], ["b", "c", "end"], "a")

    def follow(word):
        path, steps = tf.TensorArray(tf.string, 8, element_shape=[]), 0
        while word != "end":
            path = path.write(steps, word)
            word = successors.lookup(word) if steps != 1 else tf.strings.as_string(successors.size())
            steps += 1
        tf.debugging.assert_less(steps, 8, "the path is too long")
        return path.stack()

    assert_export_agrees(follow, tmp_path, [Spec([], tf.string)], ["c"], ["a"], ["\0"], ["end"])


def test_a_saved_classifier_takes_raw_features_and_gives_its_label(tmp_path):
    age, city, shop = (
        keras.Input([1], name="age"),
        keras.Input([1], dtype="string", name="city"),
        keras.Input([1], dtype="int64", name="shop"),
    )
    features = [
        layers.Discretization([20.0, 40.0], output_mode="one_hot")(age),
        layers.Flatten()(layers.Embedding(3, 4)(layers.StringLookup(vocabulary=["Oslo", "Lima"])(city))),
        layers.Flatten()(layers.Embedding(9, 4)(layers.Hashing(9)(shop))),
    ]
    scores = layers.Dense(3)(layers.Concatenate()(features))
    label = layers.StringLookup(vocabulary=["low", "high"], invert=True)(keras.ops.argmax(scores, 1))
    keras.Model({"age": age, "city": city, "shop": shop}, {"label": label, "scores": scores}).export(
        tmp_path / "saved", verbose=False
    )
    xlalite.export(tmp_path / "saved", tmp_path / "out")
    rows = {
        "age": np.float32([[15], [33], [70]]),
        "city": [["Lima"], ["Rome"], ["Oslo"]],
        "shop": np.int64([[4], [-1], [99]]),
    }
    original = tf.saved_model.load(tmp_path / "saved")
    assert_same(xlalite.load(tmp_path / "out")(rows), original.serve(rows), 1e-5)


def test_a_saved_model_of_tensorflow_1_brings_its_table(tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        words = v1.placeholder(tf.string, [None])
        found = v1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["cat"], [7]), -1).lookup(words)
        v1.saved_model.simple_save(
            session, str(tmp_path / "saved"), {"words": words}, {"found": found}, v1.tables_initializer()
        )
    xlalite.export(tmp_path / "saved", tmp_path / "out")
    assert_same(xlalite.load(tmp_path / "out")(["dog", "cat"]), np.int32([-1, 7]))


def test_python_takes_text_and_bytes_in_any_container(tmp_path):
    xlalite.export(lambda words: words, tmp_path, [Spec([None, None], tf.string)])
    model, words = xlalite.load(tmp_path), [["é", "b"], ["", "cd"]]
    expected = tf.constant(words)
    for given in (words, np.array(words), np.char.encode(words), np.array(words, object).T.copy().T, expected):
        assert_same(model(given), expected)
    for given in ([[1]], [["a"], ["b", "c"]], [[None]]):
        with pytest.raises(ValueError, match="the input 'words' takes strings"):
            model(given)


def test_what_an_export_cannot_do_with_strings_is_named(tmp_path):
    last, table = tf.Variable(""), tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
    dense = tf.lookup.experimental.DenseHashTable(tf.string, tf.int64, 0, "empty", "deleted")

    def model(word):
        last.assign(word)
        table.insert(word, tf.constant(1, tf.int64))
        return tf.strings.to_number(word), tf.strings.lower(word, "utf-8"), dense.lookup(word)

    with pytest.raises(ValueError, match=r"(?s)for 5 ops.*no plain one of scalars") as error:
        xlalite.export(model, tmp_path, [Spec([], tf.string)])
    for op in ("AssignVariableOp", "LookupTableInsertV2", "StringToNumber", "StringLower"):
        assert f"({op})" in str(error.value)


def test_quantised_constants_of_any_size_and_mode(tmp_path):
    random = np.random.default_rng(0)
    captured = tf.constant(random.integers(0, 256, (300, 400), np.uint8), tf.quint8)

    def weigh(low):
        cast = tf.bitcast(tf.cast(low * [10, 20], tf.int8), tf.qint8)
        results = {
            "cast": tf.quantization.dequantize(cast, low, 1.0),
            "captured": tf.quantization.dequantize(captured, low, 1.0),
        }
        for dtype in (tf.quint8, tf.qint8, tf.quint16, tf.qint16, tf.qint32):
            for mode, size in (("MIN_COMBINED", 3), ("MIN_FIRST", 2000), ("SCALED", 2000)):
                stored = random.integers(0, 2**32, size).astype(dtype.name[1:])
                results[f"{dtype.name} {mode}"] = tf.quantization.dequantize(tf.constant(stored, dtype), low, 1.0, mode)
        return results

    function = tf.function(weigh).get_concrete_function(Spec([]))
    xlalite.export(function, tmp_path)
    assert_same(xlalite.load(tmp_path)(-0.5), function(tf.constant(-0.5)), 1e-6)
