"""Scores the checker on mutants of the corpus, with running as the judge.

Run: python -m tests.corpus.score [--count N] [--seed N] [--list] [MODEL...]

The checker sees each mutant without its `__main__` block, and the judge runs it with that block and with a guard on
every function.
"""

import argparse
import re
import tempfile
from collections import Counter

from einops import EinopsError

import shapegrad as sg
from tests.corpus import mutator, programs

CAUGHT = "fails, caught"
CAUGHT_AT_CALL = "fails, caught only with the sizes in __main__"
MISSED = "fails, missed"
SILENT = "runs, no error"
SUSPICIOUS = "runs, and gets a lint"
DISTINCT_NAMES = "runs, error because different names are different sizes"
ALARM = "runs, any other error"
NOT_SHAPES = "fails for another reason than shapes (not counted)"
OUTCOMES = (CAUGHT, CAUGHT_AT_CALL, MISSED, SILENT, SUSPICIOUS, DISTINCT_NAMES, ALARM, NOT_SHAPES)


def failure_of(bench, name, sources):
    try:
        bench.run(name, programs.guarded(sources))
    except Exception as error:
        return error
    return None


def is_about_shapes(error):
    if isinstance(error, sg.ShapeError | sg.DTypeError | EinopsError):
        return True
    return isinstance(error, ValueError) and "values to unpack" in str(error)


def judge(bench, name, sources):
    """Return a program's outcome, and the message that bears it out."""
    failure = failure_of(bench, name, sources)
    if failure and not is_about_shapes(failure):
        return NOT_SHAPES, repr(failure)
    errors = bench.errors(programs.without_main(sources))
    if failure:
        outcome = CAUGHT if errors else CAUGHT_AT_CALL if bench.errors(sources) else MISSED
        return outcome, " ".join(str(failure).split())
    outcomes = {_kind_of_alarm(error): error for error in errors}
    for outcome in (ALARM, DISTINCT_NAMES, SUSPICIOUS):
        if error := outcomes.get(outcome):
            return outcome, "; ".join([f"{error.location.line}: {error.message}", *(n.message for n in error.notes)])
    return SILENT, ""


def _kind_of_alarm(error):
    if error.code not in ("shape", "shape-dtype"):
        return SUSPICIOUS
    hints = " ".join(note.message for note in error.notes)
    return DISTINCT_NAMES if re.search(r"one name|assert", hints) else ALARM


def judge_mutants(bench, name, count, seed):
    sources = programs.read(name)
    for mutant in mutator.sample(sources, count, seed):
        yield mutant, *judge(bench, name, mutant.apply(sources))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=programs.NAMES, metavar="MODEL")
    parser.add_argument("--count", type=int, default=45, help="mutants per model")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--list", action="store_true", help="print each miss and each error on a mutant that runs")
    options = parser.parse_args()

    counts = Counter()
    with tempfile.TemporaryDirectory() as folder:
        bench = programs.Workbench(folder)
        for name in options.names:
            outcome, message = judge(bench, name, programs.read(name))
            if outcome != SILENT:
                # An error on a mutant proves nothing where the correct program gets one too.
                print(f"{name} is left out, as unchanged it {outcome}: {message}", flush=True)
                continue
            for mutant, outcome, message in judge_mutants(bench, name, options.count, options.seed):
                counts[outcome] += 1
                if options.list and outcome not in (CAUGHT, SILENT, NOT_SHAPES):
                    print(f"{outcome}: {mutant}\n    {message}", flush=True)

    for outcome in OUTCOMES:
        print(f"{counts[outcome]:6}  {outcome}")
    failing, running = (sum(counts[outcome] for outcome in group) for group in (OUTCOMES[:3], OUTCOMES[3:7]))
    print(f"caught {counts[CAUGHT]} of {failing} that fail ({counts[CAUGHT] / max(failing, 1):.1%})")
    print(f"alarms on {counts[ALARM]} of {running} that run ({counts[ALARM] / max(running, 1):.1%})")


if __name__ == "__main__":
    main()
