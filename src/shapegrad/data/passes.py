"""Where a run stands in its data: which pass comes next, and how many of the passes so far were epochs.

An epoch is a pass during which an optimiser's parameters or gradients change. Training need not use an optimiser, so
until such a pass is seen, all count but a look at one batch and an evaluation.
"""

from __future__ import annotations

import operator
from collections.abc import Generator, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from shapegrad.core.mode import current_mode
from shapegrad.data.updates import Snapshot, optimizers_exist

_T = TypeVar("_T")

_WAITING = 2
"""One pass between two questions is an evaluation. From this many in a row, the run is waiting for the count."""


class Place(NamedTuple):
    number: int = 0
    """Of the pass. It chooses the order."""
    epoch: int = 0
    position: int = 0
    """How many of its batches have been handed out."""
    origin: Any = None
    """Whatever else the pass needs to be repeated."""


@dataclass(eq=False)
class Loop:
    """One pass."""

    place: Place
    evaluates: bool = False
    trained: bool = False
    start: Snapshot | None = None
    """The parameters as the loop found them, for as long as it runs."""


class Passes:
    """Follows the loops over one data set, which may be left early or stand inside one another."""

    def __init__(self, place: Place, *, trains: bool = False, numbered: bool = False) -> None:
        self.trains = trains
        """Whether a pass has been seen to train."""
        self.numbered = numbered
        """Whether the run says itself where each epoch starts."""
        self._first_epoch = place.epoch
        self._latest = Loop(place)
        self._training: Loop | None = None
        self._interrupted = place if place.position else None
        """The middle of a pass that was loaded, until training goes on."""
        self._resumes = not numbered
        """Whether the next loop starts there."""
        self._given_back = False
        self._answer = place.epoch
        self._has_passed = False
        """Whether more than a look has ended since the run last asked for the epoch."""
        self._idle = 0
        """How many times in a row it has asked after such a pass, and found no more epochs."""

    @classmethod
    def restored(cls, state: Mapping[str, Any], origin: object = None) -> Passes:
        """Go on from what `state` returned. Raises ValueError if that is not valid."""
        # An older state has only "epoch", the number of the pass.
        state = {"counted": state.get("epoch", 0), "trains": False, "numbered": False, **state}
        require_counts(state, ("epoch", "counted", "position", "trains", "numbered"))
        place = Place(state["epoch"], state["counted"], state["position"], origin)
        return cls(place, trains=bool(state["trains"]), numbered=bool(state["numbered"]))

    def state(self) -> tuple[Place, dict[str, int]]:
        """Return where training would go on, also as a checkpoint holds it."""
        place = self._place()
        numbers = {"epoch": place.number, "position": place.position, "counted": place.epoch}
        return place, {**numbers, "trains": self.trains, "numbered": self.numbered}

    def epoch(self) -> int:
        """Return how many epochs are over. A loop that keeps asking, and never trains, means its passes."""
        counted = self._place().epoch
        is_training = counted != self._answer or self._latest.trained or bool(self._training and self._training.start)
        self._idle = 0 if is_training else self._idle + self._has_passed
        self._answer, self._has_passed = counted, False
        return counted + (self._idle if self._idle >= _WAITING and not self.numbered else 0)

    def _place(self) -> Place:
        """Return where training would go on if it were saved now."""
        latest = self._observe(self._latest)
        if self._training and self._training.start and not latest.trained:  # An evaluation inside the training loop.
            return self._training.place
        if self._interrupted and (self._resumes or (self.numbered and self.trains)):
            return self._interrupted
        is_under_way = latest.start and latest.place.position > 1  # A look's iterator may be kept in a variable.
        return latest.place if is_under_way or latest.trained or not self.trains else self._upcoming()

    def go_to(self, epoch: int) -> None:
        """Make the next pass that epoch's, from the loaded place if that lies in it."""
        if not 0 <= (epoch := operator.index(epoch)) < 2**63:
            raise ValueError(f"an epoch's number is at least 0, not {epoch}")
        self._observe(self._latest)
        if self._interrupted and self._interrupted.epoch != epoch:
            self._interrupted = None
        self._latest, self._training = Loop(Place(epoch, epoch)), None
        self._first_epoch, self._resumes, self.numbered = epoch, True, True

    def begin(self) -> Loop:
        """Return a new loop, whose place says where it starts."""
        self._observe(self._latest)
        own = Loop(self._upcoming(), evaluates=not current_mode().recording and optimizers_exist())
        # An evaluation is to see all the data, and to leave the rest of an interrupted epoch to the training.
        if self._interrupted and self._resumes and not (own.evaluates and self.trains):
            own.place, self._resumes = self._interrupted, False
        return own

    def follow(self, own: Loop, batches: Iterable[_T]) -> Generator[_T]:
        """Yield a loop's batches, which count as handed out when they are taken."""
        first, own.start = own.place.position, Snapshot()
        try:
            for position, batch in enumerate(batches, first + 1):
                own.place, self._latest = own.place._replace(position=position), own
                yield batch
            if first and own.place.position == first:  # Its training was done, and what follows the loop is not.
                own.trained, self._interrupted = True, None
            self._observe(own)
            self._has_passed = True
        except GeneratorExit:
            self._has_passed |= own.place.position > first + 1
            if own is self._latest:  # Otherwise its iterator was kept, and what happened since is another's doing.
                self._observe(own)
                # A look at a batch gives the loaded place back. Only once, or all looks would see the same batch.
                if first and (self.trains or own.place.position == first + 1) and not self._given_back:
                    self._resumes = self._given_back = True
            raise
        finally:
            own.start = None
        # Only now, so that a run saved during its last batch still does what follows the loop when it resumes.
        self._latest = Loop(self._after(own, is_look=False))

    def _upcoming(self) -> Place:
        latest = self._latest
        return self._after(latest, is_look=latest.place.position == 1) if latest.place.position else latest.place

    def _after(self, own: Loop, *, is_look: bool) -> Place:
        is_epoch = own.trained or not (self.trains or own.evaluates or is_look)
        return Place(own.place.number + 1, own.place.epoch + is_epoch)

    def _observe(self, own: Loop) -> Loop:
        if own.start and not own.trained and own.start.is_outdated():
            if not self.trains:  # So the passes before it were no epochs after all.
                own.place = own.place._replace(epoch=self._first_epoch)
            own.trained = self.trains = True
            self._training, self._interrupted = own, None
        return own


def require_counts(state: Mapping[str, Any], names: Iterable[str]) -> None:
    for name in names:
        if not isinstance(state.get(name), int) or not 0 <= state[name] < 2**64:
            raise ValueError(f"it has no valid {name}")
