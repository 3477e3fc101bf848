"""What a step prints, warns of or catches is the same when it is compiled."""

import contextlib
import io
import sys
import warnings

import pytest

import shapegrad as sg
from tests.capture.twins import assert_same

pytestmark = pytest.mark.filterwarnings("error")


def test_what_a_step_prints_is_printed_by_a_replay(capsys):
    function = sg.compile(lambda x, count: (count % 2 or print("step", count), x)[1])
    for count in range(9):
        function(sg.ones(1), count)
    assert capsys.readouterr().out.split()[1::2] == ["0", "2", "4", "6", "8"]


def test_a_replay_prints_where_eager_code_does(capsys):
    @sg.compile
    def silenced(x):
        with contextlib.redirect_stdout(hidden):
            print("hidden")

    loud, hidden = sg.compile(lambda x: print("loud", file=sys.stderr)), io.StringIO()
    with pytest.warns(sg.CaptureWarning, match="print"):
        for _ in range(3):
            silenced(sg.ones(1)), loud(sg.ones(1))
    assert (hidden.getvalue(), *capsys.readouterr()) == ("hidden\n" * 3, "", "loud\n" * 3)


def test_a_replay_warns_as_eager_code_does():
    def scenario(compile):
        function = compile(lambda x: (warnings.warn("old", FutureWarning, stacklevel=1), x + 1))
        for action in ("ignore", "always", "default"):
            with warnings.catch_warnings(record=True, action=action) as caught:
                yield [function(sg.ones(1)) for _ in range(2)], list(map(str, caught))

    assert_same(scenario, captures=1)


def test_a_step_that_handles_an_error_of_an_op():
    def scenario(compile):
        failures = []

        @compile
        def factor(matrix):
            try:
                return sg.linalg.cholesky(matrix)
            except ValueError:
                failures.append(matrix)
                return sg.linalg.cholesky(matrix + 2 * sg.eye(2))

        yield [factor(sign * sg.eye(2)) for sign in (1, 1, -1, 1)], failures

    assert_same(scenario, captures=2)
