"""Frequencies are held to their exact probabilities by a chi-squared test, at a level of one in a million."""

import itertools
import math
from collections import Counter

import pytest

import shapegrad as sg
from shapegrad import data

WEIGHTS = [1, 0, 2, 5]
PERMUTATIONS = dict.fromkeys(itertools.permutations(range(3)), 1 / 6)
SAMPLERS = {
    "shuffled": (lambda d: d.RandomSampler("abc"), PERMUTATIONS),
    "subset": (lambda d: d.SubsetRandomSampler([2, 0, 1]), PERMUTATIONS),
    "few": (lambda d: d.RandomSampler("abc", num_samples=2), {key[:2]: 1 / 6 for key in PERMUTATIONS}),
    "many": (
        lambda d: d.RandomSampler("abc", num_samples=4),
        {(*key, last): 1 / 18 for key in PERMUTATIONS for last in range(3)},
    ),
    "replaced": (
        lambda d: d.RandomSampler("abc", True, 2),
        dict.fromkeys(itertools.product(range(3), repeat=2), 1 / 9),
    ),
    "weighted": (
        lambda d: d.WeightedRandomSampler(WEIGHTS, 2),
        {(a, b): WEIGHTS[a] * WEIGHTS[b] / 64 for a, b in itertools.product((0, 2, 3), repeat=2)},
    ),
    "weighted, not replaced": (
        lambda d: d.WeightedRandomSampler(WEIGHTS, 2, replacement=False),
        {(a, b): WEIGHTS[a] / 8 * WEIGHTS[b] / (8 - WEIGHTS[a]) for a, b in itertools.permutations((0, 2, 3), 2)},
    ),
}


def fits(draws, probabilities):
    counts, freedom = Counter(draws), len(probabilities) - 1
    statistic = sum((counts[key] - len(draws) * p) ** 2 / (len(draws) * p) for key, p in probabilities.items())
    limit = freedom * (1 - 2 / (9 * freedom) + 4.75 * math.sqrt(2 / (9 * freedom))) ** 3  # Wilson and Hilferty
    return counts.keys() <= probabilities.keys() and statistic < limit


@pytest.mark.parametrize("library", ["ours", pytest.param("torch", marks=pytest.mark.torch)])
@pytest.mark.parametrize("name", SAMPLERS)
def test_each_order_comes_as_often_as_it_should(name, library):
    if library == "torch":
        pytest.importorskip("torch").manual_seed(0)
    make, probabilities = SAMPLERS[name]
    sampler = make(data if library == "ours" else pytest.importorskip("torch.utils.data"))
    draws = [tuple(sampler) for _ in range(600)]
    assert fits(draws, probabilities) and len(sampler) == len(draws[0])


def test_the_statistic_notices_a_biased_shuffle():
    biased = [
        order for order, count in zip(PERMUTATIONS, (50, 100, 100, 100, 100, 150), strict=True) for _ in range(count)
    ]
    assert not fits(biased, PERMUTATIONS)


def test_a_distributed_order_is_uniform_over_epochs():
    sampler, draws = data.DistributedSampler("abc"), []
    for epoch in range(600):
        sampler.set_epoch(epoch)
        draws.append(tuple(sampler))
    assert fits(draws, PERMUTATIONS)


@pytest.mark.parametrize(("items", "ranks"), [(10, 1), (10, 3), (9, 3), (2, 5)])
@pytest.mark.parametrize("drop_last", [False, True])
def test_ranks_get_equal_shares_that_cover_the_items(items, ranks, drop_last):
    shares = []
    for rank in range(ranks):
        sg.manual_seed(rank)
        shares.append(list(sampler := data.DistributedSampler(range(items), ranks, rank, seed=3, drop_last=drop_last)))
        assert len(shares[-1]) == len(sampler) == (items // ranks if drop_last else math.ceil(items / ranks))
    assert len({*itertools.chain(*shares)}) == (items - items % ranks if drop_last else items)


@pytest.mark.torch
@pytest.mark.parametrize(("items", "ranks"), [(10, 3), (2, 5)])
@pytest.mark.parametrize("drop_last", [False, True])
def test_unshuffled_shares_and_batches_equal_pytorchs(items, ranks, drop_last):
    def batches(library):
        shares = [library.DistributedSampler(range(items), ranks, rank, False, 0, drop_last) for rank in range(ranks)]
        return [(list(each), len(each)) for each in (library.BatchSampler(share, 2, drop_last) for share in shares)]

    assert batches(data) == batches(pytest.importorskip("torch.utils.data"))


def test_an_endless_sampler_starts_at_once_and_draws_once():
    generator = sg.Generator(0)
    indices = list(itertools.islice(data.RandomSampler("ab", True, 10**100, generator), 10_000))
    assert 4800 < sum(indices) < 5200 and generator.get_state().tolist() == [0, 1]


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: data.RandomSampler([]), ValueError, "empty"),
        (lambda: data.RandomSampler("a", num_samples=0), ValueError, "num_samples"),
        (lambda: data.RandomSampler("a", 5), TypeError, "replacement"),
        (lambda: data.BatchSampler("a", 2.0, False), ValueError, "batch_size"),
        (lambda: data.WeightedRandomSampler([[1.0]], 1), ValueError, "one number for each item"),
        (lambda: list(data.WeightedRandomSampler([-1.0, 2], 1)), ValueError, "not negative"),
        (lambda: data.DistributedSampler("a", 2, 2), ValueError, "no rank 2"),
    ],
)
def test_bad_arguments_are_named(call, kind, message):
    with pytest.raises(kind, match=message):
        call()
