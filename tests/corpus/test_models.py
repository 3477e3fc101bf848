from collections import Counter

import pytest

from tests.corpus import programs, score


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return programs.Workbench(tmp_path_factory.mktemp("corpus"))


@pytest.mark.parametrize("name", programs.NAMES)
def test_a_model_runs_and_gets_no_error(bench, name):
    sources = programs.read(name)
    assert not any("type: ignore" in source for source in sources.values())
    bench.run(name, sources)
    assert bench.errors(sources) == []


@pytest.mark.parametrize("path", programs.IDIOMS, ids=lambda path: path.stem)
def test_an_idiom_runs_and_gets_no_error(bench, path):
    sources = {path.name: path.read_text()}
    bench.run(path.stem, sources)
    assert bench.errors(sources) == []


def test_nine_in_ten_mutants_that_fail_are_caught(bench):
    counts = Counter(outcome for name in programs.NAMES for _, outcome, _ in score.judge_mutants(bench, name, 4, 0))
    failing = counts[score.CAUGHT] + counts[score.CAUGHT_AT_CALL] + counts[score.MISSED]
    assert failing >= 30
    assert counts[score.CAUGHT] + counts[score.CAUGHT_AT_CALL] >= 0.9 * failing
    assert counts[score.ALARM] == 0
