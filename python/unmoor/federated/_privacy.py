"""Aggregators with differential privacy for each client, and the account of what they have spent."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .._extras import require
from .._findings import warn
from ._aggregators import Aggregate, Aggregator, Bound, Updates, clipped, l2_norm, with_zeroing
from ._arguments import real_number, whole_number
from ._keras import Array


def dp_aggregator(
    noise_multiplier: float,
    clients_per_round: float,
    zeroing: bool = True,
    *,
    delta: float | None = None,
    sampling_probability: float = 1.0,
    seed: int | None = None,
) -> Aggregator:
    """Returns an `Aggregator` with differential privacy for each client, and an adaptive clipping norm.

    It clips the updates to a private estimate of their median norm, adds Gaussian noise to their sum, and
    divides the sum by `clients_per_round`.

    Args:
        noise_multiplier: The standard deviation of the noise, as a multiple of the clipping norm. This one
            value covers both the sum and the estimate of the median.
        clients_per_round: The number by which the sum is divided, however many clients took part. It must be
            more than ten times `noise_multiplier`.
        zeroing: Whether outliers are first replaced with zeros, as in `robust_aggregator`. That step is not
            private.
        delta: The delta of the privacy guarantee. If you give it, each round reports the `epsilon` spent so
            far.
        sampling_probability: The probability that a client takes part in a round, which is used to compute
            `epsilon`. Lower it only if you draw each client yourself, independently and in secret.
        seed: A seed for the noise. Use it only in tests, since anyone who knows it can remove the noise.

    Raises:
        ValueError: A number is out of range, or `clients_per_round` is too small.
        Error: `delta` is given, and `unmoor[privacy]` is not installed.
    """
    noise = Noise.checked(noise_multiplier, clients_per_round, delta, sampling_probability, seed)
    aggregator = adaptive_gaussian(noise)
    if zeroing and delta is not None:
        cause = "zeroing estimates its bound without noise, and epsilon does not cover that"
        warn("weaker-privacy", "dp_aggregator", cause, "Pass zeroing=False.")
    return with_zeroing(aggregator) if zeroing else aggregator


def gaussian_aggregator(
    noise_multiplier: float,
    clients_per_round: float,
    clip: float,
    *,
    delta: float | None = None,
    sampling_probability: float = 1.0,
    seed: int | None = None,
) -> Aggregator:
    """Returns an `Aggregator` with differential privacy for each client, and a fixed clipping norm.

    It clips each update to the L2 norm `clip`, adds Gaussian noise with the standard deviation
    `noise_multiplier * clip` to their sum, and divides the sum by `clients_per_round`, which may be any
    positive number. It does not zero outliers. The other arguments and the errors are those of
    `dp_aggregator`.
    """
    noise = Noise.checked(noise_multiplier, clients_per_round, delta, sampling_probability, seed)
    return Gaussian(noise, Bound(real_number("clip", clip)), noise.multiplier, count_deviation=0.0)


@dataclass(frozen=True)
class Noise:
    """The options that both private aggregators have."""

    multiplier: float
    clients: float
    delta: float | None
    sampling_probability: float
    seed: int | None

    @classmethod
    def checked(
        cls, multiplier: float, clients: float, delta: float | None, probability: float, seed: int | None
    ) -> Noise:
        noise = cls(
            real_number("noise_multiplier", multiplier, may_be_zero=True),
            real_number("clients_per_round", clients),
            None if delta is None else real_number("delta", delta, most=1),
            real_number("sampling_probability", probability, most=1),
            None if seed is None else whole_number("seed", seed, least=0),
        )
        if delta is not None:
            require("dp_accounting", "privacy", "reporting epsilon")
        return noise

    def epsilon(self, rounds: int, multiplier: float) -> float:
        accounting = require("dp_accounting", "privacy", "reporting epsilon")
        event = accounting.GaussianDpEvent(multiplier)
        if self.sampling_probability < 1:
            event = accounting.PoissonSampledDpEvent(self.sampling_probability, event)
        accountant = accounting.rdp.RdpAccountant()
        accountant.compose(event, rounds)
        return float(accountant.get_epsilon(self.delta))

    def source(self, round_number: int) -> Callable[[int], bytes]:
        return os.urandom if self.seed is None else np.random.default_rng([self.seed, round_number]).bytes


def adaptive_gaussian(noise: Noise) -> Aggregator:
    """Splits the noise between the sum and the count of unclipped updates, as TensorFlow Federated does."""
    median = Bound(0.1, quantile=0.5, rate=0.2)
    if noise.multiplier == 0:
        return Gaussian(noise, median, 0.0, 0.0)
    count_deviation = noise.clients / 20
    left_for_the_sum = noise.multiplier**-2 - (2 * count_deviation) ** -2
    if left_for_the_sum <= 0:
        raise ValueError(
            "adaptive clipping needs more than 10 * noise_multiplier clients in a round, "
            f"and there are {noise.clients:g}: use gaussian_aggregator, which has a fixed clip"
        )
    return Gaussian(noise, median, left_for_the_sum**-0.5, count_deviation)


@dataclass(frozen=True)
class Gaussian:
    """Its state is the clipping norm, the number of rounds, and the lowest noise multiplier among them."""

    noise: Noise
    bound: Bound
    sum_multiplier: float
    count_deviation: float

    def initialize(self) -> Sequence[Array]:
        return [np.array(self.bound.first_estimate), np.array(0), np.array(self.noise.multiplier)]

    def aggregate(self, state: Sequence[Array], updates: Updates, weights: Sequence[Array]) -> Aggregate:
        noise, clip, rounds = self.noise, self.bound.estimate(state[0]), int(state[1]) + 1
        random_bytes = noise.source(rounds)
        # A round without updates has its noise too, or it would show that there were none.
        sums = [_normal(random_bytes, like.shape, clip * self.sum_multiplier) for like in weights]
        votes = float(_normal(random_bytes, (), self.count_deviation))
        for update, _ in updates:
            norm = l2_norm(update)
            votes += 0.5 if norm <= clip else -0.5
            for total, array in zip(sums, clipped(update, norm, clip)):
                total += array
        mean = [np.asarray(total / noise.clients, like.dtype) for total, like in zip(sums, weights)]
        next_clip = self.bound.next_estimate(clip, votes / noise.clients + 0.5)

        # More noise after a resume does not win back what earlier rounds have spent.
        lowest = min(float(state[2]), noise.multiplier)
        measured = {"clipping_norm": clip}
        if noise.delta is not None:
            measured |= {"epsilon": noise.epsilon(rounds, lowest), "delta": noise.delta}
        return mean, [next_clip, np.array(rounds), np.array(lowest)], measured


def _normal(random_bytes: Callable[[int], bytes], shape: tuple[int, ...], deviation: float) -> Array:
    """By Box and Muller's method, since NumPy's normal draws cannot come from the system's generator."""
    if deviation == 0:
        return np.zeros(shape)
    bits = np.frombuffer(random_bytes(16 * math.prod(shape)), "<u8").reshape(2, *shape)
    first, second = ((bits >> np.uint64(11)) + 1) / 2**53
    return np.asarray(deviation * np.sqrt(-2 * np.log(first)) * np.cos(2 * np.pi * second))
