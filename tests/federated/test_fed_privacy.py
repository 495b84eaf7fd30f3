"""The noise of the private aggregators, and the epsilon that they report."""

import math
import os

import numpy as np
import pytest
from scipy import optimize, stats
from support import python_of

import unmoor
from unmoor.federated import dp_aggregator, gaussian_aggregator

LIKE = [np.zeros((400, 500), "float32"), np.zeros((), "float32")]


def first_round(aggregator, updates=(), like=LIKE):
    return aggregator.aggregate(aggregator.initialize(), updates, like)


def test_fixed_clipping_has_the_stated_noise():
    noise = first_round(gaussian_aggregator(1.5, 10, clip=4.0, seed=0))[0][0].ravel()
    assert noise.var() == pytest.approx((1.5 * 4.0 / 10) ** 2, rel=0.01)
    assert stats.kstest(noise, "norm", (0, 0.6)).pvalue > 0.01
    assert abs(np.corrcoef(noise[1:], noise[:-1])[0, 1]) < 0.01


def test_adaptive_clipping_splits_the_stated_noise():
    of_sum = first_round(dp_aggregator(3.0, 40, False, seed=0))[0][0].std() * 40 / 0.1
    clips = [first_round(dp_aggregator(3.0, 40, False, seed=seed), like=[])[1][0] for seed in range(3000)]
    of_count = np.log(np.array(clips) / 0.1).std() / 0.2 * 40
    assert of_count == pytest.approx(40 / 20, rel=0.04)
    # A client moves the count by a half, and the two together are one Gaussian mechanism.
    assert (of_sum**-2 + (2 * 40 / 20) ** -2) ** -0.5 == pytest.approx(3.0, rel=0.01)


def test_noise_is_the_system_s_unless_it_is_seeded(monkeypatch):
    def noise(state=None, **options):
        aggregator = gaussian_aggregator(1.0, 1, 1.0, **options)
        return aggregator.aggregate(state or aggregator.initialize(), (), [np.zeros(8)])

    assert not np.array_equal(noise()[0], noise()[0])
    first, state, _ = noise(seed=1)
    assert np.array_equal(first, noise(seed=1)[0])
    assert not np.array_equal(first, noise(state, seed=1)[0])
    monkeypatch.setattr(os, "urandom", lambda size: b"\x55" * size)
    assert np.array_equal(noise()[0], noise()[0])


def test_no_client_moves_the_sum_by_more_than_the_clip():
    huge = [np.full(like.shape, 3e38, "float32") for like in LIKE]
    mean, _, _ = first_round(gaussian_aggregator(0, 1, clip=0.5), [(huge, 10**9)])
    assert math.hypot(*map(np.linalg.norm, map(np.float64, mean))) == pytest.approx(0.5)


def exact_epsilon(multiplier, delta):
    """That of one Gaussian mechanism, from its privacy profile."""

    def excess(epsilon):
        near, far = (stats.norm.cdf(sign / 2 / multiplier - epsilon * multiplier) for sign in (1, -1))
        return near - math.exp(epsilon) * far - delta

    return optimize.brentq(excess, 0, 100)


@pytest.mark.environment("addons")
def test_epsilon_bounds_the_true_one_closely(monkeypatch):
    monkeypatch.syspath_prepend(python_of("addons").parent.parent)

    def spend(aggregator, rounds, state=None):
        state = state or aggregator.initialize()
        for _ in range(rounds):
            _, state, measured = aggregator.aggregate(state, (), [])
        return measured["epsilon"], state

    spent, state = spend(gaussian_aggregator(4.0, 100, 1.0, delta=1e-5), 16)
    assert exact_epsilon(4.0 / 16**0.5, 1e-5) < spent < 1.1 * exact_epsilon(1.0, 1e-5)
    assert spend(dp_aggregator(4.0, 100, False, delta=1e-5), 16)[0] == spent
    assert spend(gaussian_aggregator(40.0, 100, 1.0, delta=1e-5), 1, state)[0] > spent
    assert spend(gaussian_aggregator(4.0, 100, 1.0, delta=1e-5, sampling_probability=0.1), 16)[0] < spent / 5
    assert spend(gaussian_aggregator(0, 100, 1.0, delta=1e-5), 1)[0] == math.inf
    with pytest.warns(unmoor.ModelWarning, match="weaker-privacy"):
        dp_aggregator(1.0, 100, delta=1e-5)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: dp_aggregator(1.0, 10), "use gaussian_aggregator"),
        (lambda: dp_aggregator(-1.0, 100), "noise_multiplier must be"),
        (lambda: gaussian_aggregator(1.0, 10, 0), "clip must be"),
        (lambda: gaussian_aggregator(1.0, 10, 1.0, delta=2), "delta must be"),
    ],
)
def test_a_bad_number_is_named(make, words):
    with pytest.raises(ValueError, match=words):
        make()
