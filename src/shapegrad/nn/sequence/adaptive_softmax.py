"""A softmax over a large vocabulary that spends less on the rare words."""

from collections.abc import Sequence
from typing import NamedTuple

from shapegrad.core.dtypes import DTypeLike
from shapegrad.core.tensor import Tensor
from shapegrad.nn.containers import ModuleList, Sequential
from shapegrad.nn.linear import Linear
from shapegrad.nn.module import Module
from shapegrad.ops.elementwise import where
from shapegrad.ops.expectation import expect_shape
from shapegrad.ops.gathering import take_along_axis
from shapegrad.ops.loss import class_indices
from shapegrad.ops.manipulation import concat
from shapegrad.ops.softmax import log_softmax


class AdaptiveOutput(NamedTuple):
    output: Tensor
    """Each label's log-probability."""
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """Scores classes that are sorted from the most frequent, and cut into clusters at `cutoffs`.

    The head scores the first cluster's classes, and each other cluster as a whole. Those have `div_value` times fewer
    features than the one before, and are computed only for the samples whose labels are in them.
    """

    _Linear, _ModuleList, _Sequential = Linear, ModuleList, Sequential

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        div_value: float = 4.0,
        head_bias: bool = False,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        bounds = [0, *cutoffs, n_classes]
        if len(bounds) < 3 or any(bounds[at] >= bounds[at + 1] for at in range(len(bounds) - 1)):
            raise ValueError(f"cutoffs must rise from above 0 to below the {n_classes} classes, not {cutoffs}")
        self.in_features = in_features
        self.n_classes = n_classes
        self.cutoffs = bounds[1:]
        self.head = self._Linear(in_features, cutoffs[0] + len(cutoffs), head_bias, dtype=dtype)
        self.tail: ModuleList = self._ModuleList()
        for at in range(len(cutoffs)):
            width, classes = int(in_features // div_value ** (at + 1)), self.cutoffs[at + 1] - self.cutoffs[at]
            layers = [self._Linear(*sizes, False, dtype=dtype) for sizes in ((in_features, width), (width, classes))]
            self.tail.append(self._Sequential(*layers))

    def forward(self, input_: Tensor, target_: Tensor) -> AdaptiveOutput:
        """Return the labels' log-probabilities and their mean loss, for `(n, in_features)` and `(n,)`."""
        rows = input_.reshape(-1, input_.shape[-1])
        labels = class_indices(expect_shape(target_, input_.shape[:-1], "the target"), self.n_classes).reshape(-1)
        in_head, in_tail = labels, rows.new_zeros(labels.shape)
        for at, cluster in enumerate(self.tail):
            members = (labels >= self.cutoffs[at]) & (labels < self.cutoffs[at + 1])
            if members.any():
                in_head = where(members, self.cutoffs[0] + at, in_head)
                in_tail[members] = _log_probabilities(cluster(rows[members]), labels[members] - self.cutoffs[at])
        output = (_log_probabilities(self.head(rows), in_head) + in_tail).reshape(target_.shape)
        return AdaptiveOutput(output, -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """Return every class's log-probability: `(n, in_features)` gives `(n, n_classes)`."""
        head, first = log_softmax(self.head(input)), self.cutoffs[0]
        rare = [log_softmax(cluster(input)) + head[..., first + at, None] for at, cluster in enumerate(self.tail)]
        return concat([head[..., :first], *rare], axis=-1)

    def predict(self, input: Tensor) -> Tensor:
        """Return each sample's likeliest class, `(n,)`."""
        return self.log_prob(input).argmax(-1)


def _log_probabilities(scores: Tensor, labels: Tensor) -> Tensor:
    return take_along_axis(log_softmax(scores), labels[:, None])[:, 0]
