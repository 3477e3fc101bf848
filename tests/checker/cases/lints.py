# fmt: off
from dataclasses import dataclass

import einops
from jaxtyping import Bool, Float, Int

import shapegrad as sg
from shapegrad import Tensor, nn
from shapegrad.nn import functional as F


def column_against_vector(guess: Float[Tensor, "n 1"], truth: Float[Tensor, "n"]) -> Tensor:
    return (guess - truth).abs().mean()  # error: [shape-broadcast]


def unsqueezed_and_only_reduced(guess: Float[Tensor, "n"], truth: Float[Tensor, "n"]) -> Tensor:
    return ((guess.unsqueeze(-1) - truth) ** 2).mean()  # error: is only reduced [shape-broadcast]


def all_pairs_are_meant(a: Float[Tensor, "n"], b: Float[Tensor, "n"]) -> tuple[Tensor, Tensor, Tensor]:  # proved
    return (a[:, None] - b[None, :]).abs().mean(), a.unsqueeze(1) - b, (a.unsqueeze(1) - b).min(axis=1)


def reshape_for_transpose(x: Float[Tensor, "b t c"]) -> Float[Tensor, "b c t"]:
    b, t, c = x.shape
    return x.reshape(b, c, t)  # error: [shape-reorder]


def constants_too(x: Float[Tensor, "b 8 8 3"]) -> Float[Tensor, "b 3 8 8"]:
    return x.reshape(-1, 3, 8, 8)  # error: [shape-reorder]


def merged(x: Float[Tensor, "b h d"]) -> Float[Tensor, "b*h d"]:  # proved
    return x.flatten(0, 1)


def split_in_the_other_order(x: Float[Tensor, "b h d"]) -> Tensor:
    b, h, d = x.shape
    same = merged(x).relu().reshape(b, h, d)
    return merged(x).relu().reshape(h, b, d)  # error: merged as b*h is split as h*b


def tiled_against_merged(x: Float[Tensor, "b h d"], mask: Float[Tensor, "b d"]) -> Tensor:
    same = x.flatten(0, 1) * mask.repeat_interleave(x.shape[1], axis=0)
    return x.flatten(0, 1) * mask.tile(x.shape[1], 1)  # error: [shape-reorder]


def by_pattern(x: Float[Tensor, "b h d"]) -> Tensor:
    rows = einops.rearrange(x, "b h d -> (b h) d")
    return einops.rearrange(rows, "(h b) d -> b h d", b=len(x))  # error: [shape-reorder]


def dealt_out_anew(x: Float[Tensor, "m n"]) -> Float[Tensor, "n m"]:  # proved
    return x.flatten().reshape(x.shape[1], x.shape[0])


class Projection(nn.Module):
    def __init__(self, d_in: int, d_out: int) -> None:
        super().__init__()
        self.right, self.swapped = nn.Linear(d_in, d_out), nn.Linear(d_out, d_in)

    def forward(self, x: Float[Tensor, "b d_in"]) -> Float[Tensor, "b d_out"]:  # proved
        return self.right(x)

    def backwards(self, x: Float[Tensor, "b d_in"]) -> Float[Tensor, "b d_out"]:
        return self.swapped(x)  # error: [shape-name]


@dataclass
class Sizes:
    width: int
    words: int


class Head(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.layer = nn.Linear(sizes.width, sizes.width)

    def forward(self, x: Float[Tensor, "b width"]) -> Float[Tensor, "b words"]:
        return self.layer(x)  # error: [shape


def misspelt(x: Float[Tensor, "seq d"]) -> Float[Tensor, "sqe-1 d"]:  # error: did you mean `seq`?
    return x[1:]


def by_an_argument(x: Float[Tensor, "n"], factor: int) -> Float[Tensor, "n*factor"]:  # proved
    return x.tile(factor)


def rows_summed(image: Float[Tensor, "height width"]) -> Tensor:
    return image.sum(axis=0)


def doubled(image: Float[Tensor, "height width"]) -> Tensor:
    return image * 2


def permuted_names(image: Float[Tensor, "width height"]) -> None:
    doubled(image)
    rows_summed(image.T)
    rows_summed(image)  # error: have changed places [shape-name]


def only_three(points: Float[Tensor, "n dim"]) -> Tensor:
    return points @ sg.eye(3)  # error: annotate `points` as "n 3"


def only_one_axis(x: Float[Tensor, "*batch d"]) -> Tensor:
    return x @ x.permute(1, 0)  # error: annotate `x` as "batch d"


def softmax_across_samples(logits: Float[Tensor, "batch classes"]) -> Tensor:
    return logits.softmax(0)  # error: [shape-batch]


def samples_meant_to_mix(z: Float[Tensor, "batch d"], scores: Float[Tensor, "experts d"]) -> Tensor:  # proved
    return (z @ z.T).softmax(0).sum() + scores.softmax(0).sum()


class Reader(nn.Module):
    def __init__(self, d: int) -> None:
        super().__init__()
        self.by_time, self.by_sample = nn.GRU(d, d), nn.GRU(d, d, batch_first=True)
        self.attention = nn.MultiheadAttention(d, 1)

    def forward(self, x: Float[Tensor, "b t d"]) -> None:
        self.by_sample(x)
        self.by_time(x.transpose(0, 1))
        self.by_time(x)  # error: the recurrence runs across the batch axis b
        self.attention(x, x, x)  # error: runs across the batch axis b


def softmax_of_one(scores: Float[Tensor, "n 1"]) -> Tensor:
    return scores.softmax(-1)  # error: softmax over one element


def causal_with_a_cache(q: Float[Tensor, "b h 1 d"], past: Float[Tensor, "b h p d"]) -> Tensor:
    keys = sg.concat([past, q], axis=2)
    return F.scaled_dot_product_attention(q, keys, keys, is_causal=True)  # error: hides the last keys


def gather_of_one_row(values: Float[Tensor, "n k"], picked: Int[Tensor, "n"]) -> Tensor:
    each = values.gather(1, picked[:, None])
    return values.gather(1, picked[None, :])  # error: gather reads one row of many


def masked_too_late(logits: Float[Tensor, "n k"], labels: Int[Tensor, "n"], mask: Bool[Tensor, "n"]) -> Tensor:
    each = F.cross_entropy(logits, labels, reduction="none") * mask
    return (F.cross_entropy(logits, labels) * mask).sum()  # error: a loss that is already reduced


def as_in_pytorch(x: Float[Tensor, "n k"]) -> Tensor:
    return x.max(1)[0]  # error: and not PyTorch's values [shape-suspect]


def a_row_that_fits_was_meant(points: Float[Tensor, "n 2"]) -> Float[Tensor, ""]:  # proved
    return points.min(axis=0)[0]


def a_weight_is_no_mask(guess: Float[Tensor, "n"], truth: Float[Tensor, "n"], w: Float[Tensor, "1"]) -> Tensor:  # proved
    return F.mse_loss(guess, truth) * w


def product(a: Float[Tensor, "m n"], v: Float[Tensor, "n"]) -> Float[Tensor, "m"]:
    return a @ v


def another_argument_bears_the_order_out(a: Float[Tensor, "n m"], v: Float[Tensor, "m"]) -> Tensor:  # proved
    return product(a, v)


def a_product_in_a_result_is_only_a_count(x: Float[Tensor, "b c h w"]) -> Float[Tensor, "b h*w*c"]:  # proved
    return x.flatten(1)


def tokens_to_image(x: Float[Tensor, "b n c"], h: int, w: int) -> Float[Tensor, "b c h w"]:
    return x.reshape(len(x), -1, h, w)  # error: [shape-reorder]


def tokens_to_image_transposed(x: Float[Tensor, "b n c"], h: int, w: int) -> Float[Tensor, "b c h w"]:
    return x.mT.reshape(len(x), -1, h, w)


def softmax_over_any_batch(x: Float[Tensor, "*batch n c"]) -> Tensor:
    return x.softmax(0)  # error: [shape-batch]


def a_step_by_the_loss(guess: Float[Tensor, "n"], truth: Float[Tensor, "n"], gradient: Float[Tensor, "d"]) -> Tensor:  # proved
    return F.mse_loss(guess, truth) * gradient


def one_axis_on_one_path(x: Float[Tensor, "*batch d"], transposed: bool) -> Tensor:
    return x.T if transposed else x
