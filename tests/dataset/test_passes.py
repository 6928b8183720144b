"""Which epoch each pass over a loader is. Both loaders go by this."""

import itertools

import pytest

from beam_tfrec.dataset.read.passes import MOST_LOOKS, CountedPass, EpochPosition, Passes
from tests.support.numbered import numbered, numbers

RESUMED = EpochPosition(2, 80)


def places_of(takings, length=10):
    """Where passes begin, of which the trainer takes so many batches each."""
    passes, places = Passes(RESUMED), []
    for taken in takings:
        places.append(passes.upcoming)
        passes.begin(CountedPass(places[-1], length, taken))
    return places


@pytest.mark.parametrize("taken", [2, 9, 10])
def test_a_pass_that_trained_is_an_epoch_even_if_it_was_left(taken):
    assert places_of([taken] * 3) == [RESUMED, EpochPosition(3, 0), EpochPosition(4, 0)]


def test_a_look_and_an_unused_iterator_keep_the_place():
    assert places_of([1, *[0] * 9, 1, 10, 1, 10]) == [RESUMED] * 12 + [EpochPosition(3, 0)] * 2


def test_an_epoch_of_one_batch_is_no_look():
    assert places_of([1, 1], length=1) == [RESUMED, EpochPosition(3, 0)]


def test_a_loop_of_looks_does_not_give_one_batch_for_ever():
    places = places_of([1] * (MOST_LOOKS + 4))
    assert places[MOST_LOOKS:] == [
        RESUMED,
        EpochPosition(3, 0),
        EpochPosition(4, 0),
        EpochPosition(5, 0),
    ]


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    return numbered(tmp_path_factory.mktemp("passes"), [0, 1] * 107).split("train")


def test_a_look_at_a_resumed_tf_dataset_loses_nothing(tf, split):
    batches = split.to_tf(batch_size=8, shuffle=True, epoch=2, start=80)
    next(iter(batches))
    for place in ({"epoch": 2, "start": 80}, {"epoch": 3}):
        assert numbers(batches.unbatch()) == numbers(split.stream(shuffle=True, **place))


def test_keras_has_whole_epochs_after_a_resumed_one(tf, split):
    epochs = []

    class Witness(tf.keras.Model):
        def call(self, features):
            return features

        def train_step(self, pair):
            tf.numpy_function(lambda seen: epochs[-1].extend(seen[:, 0]), [pair[0]], [])
            return {}

    model = Witness()
    model.compile(jit_compile=False)
    new_epoch = tf.keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: epochs.append([]))
    batches = split.to_tf(batch_size=16, shuffle=True, start=80, supervised=True)
    model.fit(batches, epochs=3, verbose=0, shuffle=False, callbacks=[new_epoch])
    places = [{"start": 80}, {"epoch": 1}, {"epoch": 2}]
    assert epochs == [numbers(split.stream(shuffle=True, **place)) for place in places]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("is_divided", [False, True])
def test_tf_distribute_divides_an_epoch_only_once(tf, split, shuffle, is_divided):
    """By the function that a strategy calls. `test_trainers` has the strategies themselves."""
    from tensorflow.python.distribute.input_ops import auto_shard_dataset

    def of_host(host):
        share = {"worker": host, "workers": 2} if is_divided else {}
        return numbers(auto_shard_dataset(split.to_tf(shuffle=shuffle, **share), 2, host))

    assert sorted(itertools.chain(of_host(0), of_host(1))) == list(range(214))
