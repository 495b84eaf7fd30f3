import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from op_case import by_position, case, cases, raw

lookup = tf.lookup


def keeping(function, *resources):
    function.kept = list(resources)
    return function


def split_v2(r):
    separator = r.pick("", ",", "  ")
    return raw("StringSplitV2", "input", sep=separator, maxsplit=r.pick(-1, 1) if separator else -1), r.words(
        6
    )


def ngrams(r):
    settings = {
        "ngram_widths": [r.int(2, 3), r.int(1, 3)],
        "pad_width": r.int(-1, 1),
        "preserve_short_sequences": False,
    }
    op = by_position("StringNGrams", separator="|", left_pad="<", right_pad=">", **settings)
    return op, r.words(6), np.int64([0, 1, 1, 6])


cases(
    case=lambda r: (lambda x: (tf.strings.lower(x), tf.strings.upper(x)), r.words(3, r.int(0, 4))),
    compare_with_a_known_string=lambda r: (lambda x: (x == "a", tf.where(x != "", x, "none")), r.words(9)),
    move_strings=lambda r: (
        lambda x: (tf.tile(x, [2, 1]), tf.transpose(x)[::-1], tf.unique(x[0])),
        r.words(2, 5),
    ),
    string_to_number=lambda r: (
        lambda x: [tf.strings.to_number(x, t) for t in ("float32", "int64")],
        r.words(5, choices=("1", "-20", " 7")),
    ),
    as_string=lambda r: (lambda x: (tf.as_string(x), tf.as_string(x > 0)), r.ints(-99, 99, 5)),
)
cases(
    {"opset": 19},
    compare_strings=lambda r: (tf.equal, r.words(9), r.words(9)),
)
cases(
    {"opset": 20, "draws": 5},
    join=lambda r: (lambda x, y: (tf.strings.join([x, y, "!"], "-"), x + y), r.words(2, 3), r.words(2, 3)),
    reduce_join=lambda r: (
        raw(
            "ReduceJoin",
            "inputs",
            reduction_indices=r.pick([-1], [1, 0], [0, 2]),
            separator="+",
            keep_dims=r.flag(),
        ),
        r.words(2, 3, 2),
    ),
    split_at_characters=lambda r: (
        raw("StringSplit", "input", **r.pick({"delimiter": " ,"}, {"delimiter": ",", "skip_empty": False})),
        r.words(6),
    ),
    split_at_a_separator=split_v2,
    ngrams=ngrams,
    remove_characters=lambda r: (
        lambda x: tf.strings.regex_replace(x, r"[a-c\, ]", ""),
        r.words(2, r.int(1, 4)),
    ),
    regex_match=lambda r: (lambda x: tf.strings.regex_full_match(x, "[a-z].*"), r.words(2, 4)),
)


@case(style="saved", draws=1)
def tables_of_constants(r):
    def table(keys, values, default):
        return lookup.StaticHashTable(lookup.KeyValueTensorInitializer(keys, values), default)

    ids, weights = table(["a", "Bc"], np.int64([4, 9]), -1), table(["", "a"], [0.5, 2.0], 1.0)
    names = table(np.int64([3, -1]), ["three", "minus"], "?")

    def function(words, numbers):
        return ids.lookup(words), weights.lookup(words), names.lookup(numbers), ids.size()

    return keeping(function, ids, weights, names), r.words(3, 4), r.ints(-1, 3, 9, dtype=np.int64)


@case(style="saved", draws=1)
def table_from_the_checkpoint(r):
    table = lookup.experimental.MutableHashTable(tf.string, tf.float32, [0.0, -1.0])
    table.insert(["a", "déjà Vu"], r.floats(2, 2))
    return keeping(lambda words: table.lookup(words), table), r.words(2, 6)


@case(style="saved", draws=2)
def tables_from_an_asset(r):
    folder = tempfile.TemporaryDirectory()
    path = Path(folder.name) / "words.txt"
    path.write_text(r.pick("\n", "\r\n").join(["a\t7", "déjà Vu\t-2", "Bc\t5", ""]), newline="")
    by_line = lookup.StaticHashTable(lookup.TextFileInitializer(str(path), tf.string, 0, tf.int64, -1), -1)
    by_column = lookup.StaticHashTable(lookup.TextFileInitializer(str(path), tf.int64, 1, tf.string, 0), "?")

    def function(words, numbers):
        return by_line.lookup(words), by_column.lookup(numbers)

    function.folder = folder
    return keeping(function, by_line, by_column), r.words(12), np.int64([5, 0, -2])


@case(style="v1", draws=1)
def table_of_a_graph(r):
    table = lookup.StaticHashTable(lookup.KeyValueTensorInitializer(["a", "Bc"], [1, 2]), 0)
    return table.lookup, r.words(9)
