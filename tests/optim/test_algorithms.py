import copy
import pickle

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn, optim

RECIPES = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.5, 0.6), "weight_decay": 0.1, "amsgrad": True, "maximize": True}),
    ("AdamW", {"lr": 0.1, "eps": 0.01, "fused": False}),
    ("RMSprop", {}),
    ("RMSprop", {"momentum": 0.8, "weight_decay": 0.1}),
    ("RMSprop", {"centered": True, "alpha": 0.7}),
    ("RMSprop", {"centered": True, "momentum": 0.8, "maximize": True}),
    ("Adamax", {"lr": 0.1, "weight_decay": 0.1, "maximize": True}),
    ("NAdam", {"lr": 0.1, "weight_decay": 0.1, "momentum_decay": 0.5}),
    ("NAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True, "maximize": True}),
    ("RAdam", {"lr": 0.1, "weight_decay": 0.1}),
    ("RAdam", {"weight_decay": 0.1, "betas": (0.5, 0.9), "eps": 0.1, "decoupled_weight_decay": True}),
    ("Adagrad", {"lr_decay": 0.1, "weight_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("Adadelta", {"weight_decay": 0.1, "rho": 0.5, "eps": 0.01}),
    ("ASGD", {"lambd": 0.5, "t0": 2, "weight_decay": 0.1}),
    ("Rprop", {"step_sizes": (0.004, 0.04), "maximize": True}),
]
each_recipe = pytest.mark.parametrize(("name", "settings"), RECIPES, ids=str)


def draw(shapes, seed, dtype="float32"):
    random = np.random.default_rng(seed)
    parts = [random.standard_normal((2, *shape)) for shape in shapes]
    return [np.array(re + 1j * im if dtype.startswith("complex") else re, dtype) for re, im in parts]


def descend(library, optimizer, parameters, steps, dtype="float32"):
    """Take steps on made-up gradients. The first parameter has none at step 1, so the counts differ."""
    for step in steps:
        for parameter, gradient in zip(parameters, draw([each.shape for each in parameters], step, dtype), strict=True):
            parameter.grad = None if step == 1 and parameter is parameters[0] else library.tensor(gradient)
        optimizer.step()
    return [parameter.detach().numpy() for parameter in parameters]


def start(library, name, settings, shapes, dtype="float32"):
    parameters = [library.tensor(values, requires_grad=True) for values in draw(shapes, 99, dtype)]
    groups = [{"params": parameters[:-1]}, {"params": parameters[-1:], "lr": 0.03}]
    return getattr(library.optim, name)(groups, **settings), parameters


@pytest.mark.torch
@each_recipe
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_steps_equal_pytorch(name, settings, dtype):
    torch = pytest.importorskip("torch")
    shapes = [(3, 7), (), (0,), (33,)]
    runs = [start(library, name, settings, shapes, dtype) for library in (sg, torch)]
    ours, theirs = (descend(library, *run, range(9), dtype) for library, run in zip((sg, torch), runs, strict=True))
    is_exact = dtype == "float64" and name not in ("NAdam", "ASGD")  # PyTorch keeps their numbers in float32.
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-12 if is_exact else 5e-6, rtol=0)
    ours, theirs = (optimizer.state[parameters[0]] for optimizer, parameters in runs)
    for key, expected in theirs.items():
        np.testing.assert_allclose(ours[key], expected, atol=1e-5, rtol=1e-5, err_msg=key)


@each_recipe
@pytest.mark.filterwarnings("error::shapegrad.CaptureWarning")
def test_a_compiled_step_with_a_closure_equals_an_eager_one(name, settings):
    def run(prepare):
        optimizer, parameters = start(sg, name, settings, [(3,), (2,)])

        def closure():
            optimizer.zero_grad()
            loss = sum(each.sin().sum() for each in parameters)
            loss.backward()
            return loss

        step = prepare(sg.no_grad()(lambda: optimizer.step(closure)))
        return [step().item() for _ in range(8)]

    np.testing.assert_allclose(run(sg.compile), run(lambda step: step), atol=1e-5)


def test_named_parameters_keep_their_names():
    assert optim.SGD(nn.Linear(1, 1).named_parameters()).state_dict()["param_groups"][0]["param_names"] == [
        "weight",
        "bias",
    ]


@pytest.mark.torch
@each_recipe
def test_a_run_goes_on_from_pytorchs_state(name, settings):
    torch = pytest.importorskip("torch")
    theirs, their_parameters = start(torch, name, settings, [(5,), (2, 3)])
    ours, parameters = start(sg, name, settings, [(5,), (2, 3)])
    for parameter, values in zip(parameters, descend(torch, theirs, their_parameters, range(3)), strict=True):
        parameter.data = sg.tensor(values)
    ours.load_state_dict(theirs.state_dict())
    for pair in zip(descend(sg, ours, parameters, [3]), descend(torch, theirs, their_parameters, [3]), strict=True):
        np.testing.assert_allclose(*pair, atol=2e-6)


@each_recipe
def test_kernels_equal_numpy_on_more_parameters_than_one_step_holds(name, settings):
    shapes = [(size,) for size in range(26)] + [(301, 233), (5,)]
    native = descend(sg, *start(sg, name, settings, shapes), range(3))
    with sg.use_backend("numpy"):
        reference = descend(sg, *start(sg, name, settings, shapes), range(3))
    for found, expected in zip(native, reference, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_adams_first_step_moves_each_weight_by_the_rate(backend):
    weight = sg.zeros(3, requires_grad=True)
    optim.Adam([weight], lr=0.5).step({weight: sg.tensor([4.0, -0.01, 0.0])})
    np.testing.assert_allclose(weight, [-0.5, 0.5, 0], atol=1e-5)
    assert weight.grad is None


@pytest.mark.parametrize("view", [lambda x: x.T, lambda x: x[::-1], lambda x: x[:, ::2]])
def test_a_parameter_and_its_gradient_may_have_any_layout(view):
    memory, gradient = np.zeros((4, 6), np.float32), np.arange(24, dtype=np.float32).reshape(4, 6)
    weight = nn.Parameter(sg.from_numpy(view(memory)))
    optimizer = optim.SGD([weight], lr=1.0, momentum=0.5)
    optimizer.step({weight: sg.tensor(view(gradient))})
    optimizer.step({weight: sg.ones(1).expand(weight.shape)})
    np.testing.assert_array_equal(view(memory), -1.5 * view(gradient) - 1)


def test_float16_gradients_too_small_to_square_still_train():
    weight = sg.zeros(2, dtype=sg.float16, requires_grad=True)
    optim.Adam([weight], lr=0.25).step({weight: sg.full((2,), 1e-4, dtype=sg.float16)})
    np.testing.assert_allclose(weight, -0.25, rtol=1e-2)


@pytest.mark.parametrize(("name", "options"), RECIPES)
def test_a_narrow_parameter_is_the_float32_one_rounded(name, options):
    narrow, wide = (sg.tensor([1.0, -3.0, 0.25], dtype, requires_grad=True) for dtype in ("bfloat16", "float32"))
    for weight in (narrow, wide):
        optimizer = getattr(optim, name)([weight], **options)
        for step in range(6):
            optimizer.step({weight: sg.tensor([0.5, -0.125, step / 64], weight.dtype)})
    assert narrow.tolist() == wide.bfloat16().tolist()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("wrap", [lambda step: step, sg.compile], ids=["eager", "compiled"])
def test_updates_below_the_last_place_add_up_across_a_checkpoint_and_a_write(dtype, sparse, wrap, tmp_path):
    def start():
        table = nn.Embedding(3, 1, sparse=sparse).to(dtype)
        nn.init.ones_(table.weight)
        optimizer = optim.SGD(table.parameters(), lr=2**-13)

        def step(ids):
            optimizer.zero_grad()
            table(ids).sum().backward()
            optimizer.step()

        return table, optimizer, wrap(step)

    table, optimizer, step = start()
    for count in range(64):
        step(sg.tensor([0, 1]))
        if count == 40:
            sg.save_checkpoint(tmp_path / "run", table, optimizer)
            table, optimizer, step = start()
            sg.load_checkpoint(tmp_path / "run", table, optimizer)
        if count == 47:
            table.weight.detach()[1] = 0
    assert table.weight.flatten().tolist() == [1 - 2**-7, -(2**-9), 1]


def test_a_step_between_forward_and_backward_is_noticed():
    weight = sg.ones(2, requires_grad=True)
    loss = (weight * weight).sum()
    optim.SGD([weight]).step({weight: sg.ones(2)})
    with pytest.raises(RuntimeError, match="changed in place"):
        loss.backward()


def test_zero_grad_drops_or_zeroes():
    weight = sg.ones(2, requires_grad=True)
    optimizer, weight.grad = optim.SGD([weight]), sg.ones(2)
    optimizer.zero_grad(set_to_none=False)
    assert weight.grad.tolist() == [0, 0]
    optimizer.zero_grad()
    assert weight.grad is None


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda pair: pickle.loads(pickle.dumps(pair))])
def test_a_copy_goes_on_alike_and_apart(duplicate):
    original = start(sg, "Adam", {}, [(3,), (2,)])
    descend(sg, *original, range(2))
    twin = duplicate(original)
    np.testing.assert_array_equal(descend(sg, *twin, [2])[0], descend(sg, *original, [2])[0])


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (("SGD", {}, [(3,), (2,)]), "it has no betas"),
        (("Adam", {}, [(3,), (1,), (2,)]), r"groups hold \[2, 1\] parameters"),
        (("Adam", {"lr": 5.0}, [(3,), (4,)]), r"parameter 1 has shape \(4,\), not \(2,\)"),
    ],
)
def test_state_that_does_not_fit_changes_nothing(other, message):
    optimizer, _ = start(sg, "Adam", {}, [(3,), (2,)])
    source = start(sg, *other)
    descend(sg, *source, [0])
    with pytest.raises(sg.CheckpointError, match=message):
        optimizer.load_state_dict(source[0].state_dict())
    assert not optimizer.state and optimizer.param_groups[0]["lr"] == 1e-3


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda w: optim.SGD(w), TypeError, "put it in a list"),
        (lambda w: optim.SGD(nn.Linear(1, 1)), TypeError, r"model.parameters\(\)"),
        (lambda w: optim.SGD([]), ValueError, "no parameters"),
        (lambda w: optim.SGD({w}), TypeError, "fixed order"),
        (lambda w: optim.SGD([w, w]), ValueError, "listed twice"),
        (lambda w: optim.SGD([w * 2]), ValueError, "computed from others"),
        (lambda w: optim.SGD([w], lr=-1), ValueError, "lr must be at least 0"),
        (lambda w: optim.SGD([w], lr="1e-3"), TypeError, "lr must be a number"),
        (lambda w: optim.SGD([w], nesterov=True), ValueError, "needs a momentum"),
        (lambda w: optim.Adagrad([w], lr_decay=-1), ValueError, "lr_decay must be at least 0"),
        (lambda w: optim.Adadelta([w], rho=2), ValueError, "rho"),
        (lambda w: optim.Rprop([w], etas=(1.2, 0.5)), ValueError, "etas"),
        (lambda w: optim.Adam([w], betas=(0.9, 1.0)), ValueError, "below 1"),
        (lambda w: optim.Adam([w]).step(w), TypeError, "takes a dict"),
        (lambda w: optim.Adam([w]).step({sg.ones(2): sg.ones(2)}), ValueError, "none of the keys"),
        (lambda w: optim.Adam([w]).step({w: sg.ones(3)}), sg.ShapeError, r"gradient of shape \(3,\)"),
        (lambda w: optim.Adam([w]).step({w: sg.arange(2)}), sg.DTypeError, "gradient of int64"),
    ],
)
def test_bad_arguments_are_named(call, kind, message):
    with pytest.raises(kind, match=message):
        call(sg.ones(2, requires_grad=True))


class Plain(optim.Optimizer):
    """A user's optimiser, which reads the rate in Python."""

    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    @sg.no_grad()
    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter -= group["lr"] * parameter.grad


@pytest.mark.parametrize("kind", [Plain, optim.SGD])
@pytest.mark.parametrize("halved", ["outside", "before", "after", "by hand"])
def test_a_compiled_step_never_keeps_an_old_rate(kind, halved):
    weight = nn.Parameter(sg.zeros(1))
    optimizer = kind([weight], lr=2.0 if halved == "before" else 1.0)
    scheduler = optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    @sg.compile
    def step(x):
        optimizer.zero_grad()
        (weight * x).sum().backward()
        if halved == "before":
            scheduler.step()
        optimizer.step()
        if halved == "after":
            scheduler.step()
        if halved == "by hand":
            optimizer.param_groups[0]["lr"] /= 2

    for _ in range(6):
        step(sg.ones(1))
        if halved == "outside":
            scheduler.step()
    assert weight.item() == -(2 - 2**-5)
    if kind is optim.SGD and halved != "by hand":
        assert len(step._captures.entries) <= 2


def test_a_saved_flag_that_is_not_a_boolean_is_refused():
    optimizer = sg.optim.Adam([sg.nn.Parameter(sg.zeros(1))])
    state = optimizer.state_dict()
    state["param_groups"][0]["maximize"] = [1.0]
    with pytest.raises(sg.CheckpointError, match="maximize must be True or False"):
        optimizer.load_state_dict(state)
