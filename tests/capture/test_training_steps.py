"""Whole steps: everything that eager code would leave behind is there after a replay."""

import pytest

import shapegrad as sg
from shapegrad import nn, optim
from shapegrad.nn import functional as F
from tests.capture.twins import assert_same, lowered

pytestmark = pytest.mark.filterwarnings("error")


def mlp():
    return nn.Sequential(nn.Linear(7, 19), nn.GELU(), nn.Dropout(0.3), nn.Linear(19, 5)), (6, 7)


def cnn():
    layers = nn.Conv2d(2, 5, 3, padding=1), nn.BatchNorm2d(5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(45, 5)), (6, 2, 7, 6)


def transformer():
    layer = nn.TransformerEncoderLayer(6, 2, 11, dropout=0.1, batch_first=True)
    return nn.Sequential(layer, nn.Flatten(), nn.Linear(18, 5)), (6, 3, 6)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.cell = nn.LSTM(4, 3, batch_first=True), nn.GRUCell(3, 5)

    def forward(self, x):
        outputs, state = self.lstm(x)[0], None
        for t in range(x.shape[1]):
            state = self.cell(outputs[:, t], state)
        return state


def recurrent():
    return Recurrent(), (6, 3, 4)


def training_step(model, optimizer):
    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        return loss

    return step


def batch(shape):
    return sg.randn(shape), sg.randint(5, (shape[0],))


def everything(model):
    return model.state_dict(), [parameter.grad for parameter in model.parameters()]


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("build", [mlp, cnn, transformer, recurrent])
def test_a_replayed_step_gives_the_bits_of_an_eager_one(build, backend):
    def scenario(compile):
        model, shape = build()
        optimizer = optim.AdamW(model.parameters(), lr=0.01)
        schedule = optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
        step = compile(training_step(model, optimizer))
        for _ in range(4):
            yield step(*batch(shape)), everything(model)
            schedule.step()

    with sg.use_backend(backend):
        assert_same(scenario, captures=2)


def test_a_schedule_inside_the_step_advances():
    def scenario(compile):
        model, shape = mlp()
        optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, 5)
        inner = training_step(model, optimizer)
        step = compile(lambda x, y: (inner(x, y), schedule.step()))
        for _ in range(4):
            yield step(*batch(shape)), everything(model), schedule.get_last_lr()

    assert_same(scenario, captures=2)


@pytest.mark.parametrize(
    "schedule",
    [
        lambda optimizer: optim.lr_scheduler.ConstantLR(optimizer, total_iters=3),
        lambda optimizer: optim.lr_scheduler.LinearLR(optimizer, total_iters=9),
        lambda optimizer: optim.lr_scheduler.MultiStepLR(optimizer, [4, 9]),
        lambda optimizer: optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=40),
        lambda optimizer: optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, step / 5)),
    ],
)
def test_each_kind_of_schedule_replays(schedule):
    def scenario(compile):
        optimizer = optim.SGD([weight := nn.Parameter(sg.ones(2))], lr=0.1, momentum=0.9)
        rates = schedule(optimizer)
        step = compile(lambda: (weight.sum().backward(), optimizer.step(), rates.step()))
        for _ in range(30):
            yield step(), weight, rates.get_last_lr()

    assert assert_same(scenario) < 10


def test_train_and_eval_each_have_a_capture():
    def scenario(compile):
        model, shape = cnn()
        forward = compile(model)
        for training in (True, True, False, False, True, False):
            model.train(training)
            yield forward(sg.randn(shape)), model.state_dict()

    assert_same(scenario, captures=2)


def test_reloaded_weights_and_optimiser_state_take_effect():
    def scenario(compile):
        model, shape = mlp()
        optimizer = optim.Adam(model.parameters())
        step = compile(training_step(model, optimizer))
        for index in range(6):
            yield step(*batch(shape)), everything(model)
            if index == 1:
                model.load_state_dict(mlp()[0].state_dict())
            if index == 3:
                optimizer.load_state_dict(optim.Adam(model.parameters(), lr=0.5).state_dict())

    assert_same(scenario, captures=2)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.__setitem__(1, nn.Tanh()),
        lambda model: model.append(nn.ReLU()),
        lambda model: setattr(model[2], "p", 0.6),
        lambda model: setattr(model[0], "bias", nn.Parameter(sg.ones(19), requires_grad=False)),
        lambda model: model[0].requires_grad_(False),
        lambda model: model[3].register_forward_hook(lambda module, args, output: 2 * output),
    ],
)
def test_a_changed_module_captures_again(change):
    def scenario(compile):
        model, shape = mlp()
        step = compile(training_step(model, optim.SGD(model.parameters(), lr=0.1)))
        for index in range(4):
            yield step(*batch(shape)), everything(model)
            if index == 1:
                change(model)

    assert_same(scenario, captures=2)


def test_gradients_accumulate_across_calls():
    def scenario(compile):
        model, shape = mlp()
        optimizer = optim.Adam(model.parameters())
        accumulate = compile(lambda x, y: F.cross_entropy(model(x), y).backward())
        update = compile(lambda: (optimizer.step(), optimizer.zero_grad()))
        for _ in range(3):
            for _ in range(3):
                accumulate(*batch(shape))
                yield everything(model)
            update()
            yield everything(model)

    assert_same(scenario, captures=3)


def test_tied_weights_get_both_gradients():
    def scenario(compile):
        table, head = nn.Embedding(5, 3), nn.Linear(3, 5, bias=False)
        head.weight = table.weight
        model = nn.Sequential(table, head)
        step = compile(training_step(model, optim.RMSprop(model.parameters())))
        for _ in range(3):
            yield step(sg.randint(5, (4,)), sg.randint(5, (4,))), everything(model)

    assert_same(scenario, captures=1)


def test_a_hand_written_optimiser_with_lazy_state():
    def scenario(compile):
        weight, velocities = sg.randn(4, 3, requires_grad=True), {}

        @compile
        def step(x):
            loss = sg.tanh(x @ weight).sum()
            with sg.no_grad():
                for parameter, gradient in sg.gradients(loss).items():
                    if parameter not in velocities:
                        velocities[parameter] = sg.zeros_like(parameter)
                    velocities[parameter] *= 0.9
                    velocities[parameter] += gradient
                    parameter -= 0.1 * velocities[parameter]
            return loss

        for _ in range(5):
            yield step(sg.randn(2, 4)), weight

    assert_same(scenario, captures=2)


def test_two_steps_that_freeze_each_others_model():
    def scenario(compile):
        first, second = nn.Linear(3, 3), nn.Linear(3, 1)

        def trainer(trained, frozen):
            optimizer = optim.SGD(trained.parameters(), lr=0.1)

            def step(x):
                trained.requires_grad_(True), frozen.requires_grad_(False)
                optimizer.zero_grad()
                second(first(x)).sum().backward()
                optimizer.step()

            return compile(step)

        for step in [trainer(first, second), trainer(second, first)] * 4:
            step(sg.randn(2, 3))
            yield everything(first), everything(second), list(first.parameters()), list(second.parameters())

    assert_same(scenario, captures=3)


def test_a_checkpointed_step_keeps_its_saving():
    def build(checkpointed):
        blocks = [nn.Sequential(*(each for _ in range(4) for each in (nn.Linear(8, 8), nn.Tanh()))) for _ in range(4)]

        def step(x):
            for block in blocks:
                block.zero_grad()
                x = sg.checkpoint(block, x) if checkpointed else block(x)
            x.sum().backward()
            return blocks[0][0].weight.grad

        return step

    def scenario(compile):
        step = compile(build(checkpointed=True))
        yield [step(sg.randn(5, 8)) for _ in range(3)]

    def arena(checkpointed):
        step = sg.compile(build(checkpointed))
        step(sg.randn(512, 8))
        return lowered(step).program.arena_bytes

    assert_same(scenario, captures=1)
    assert arena(checkpointed=True) < 0.7 * arena(checkpointed=False)


def test_a_bad_label_raises_before_anything_is_updated():
    def scenario(compile):
        model, shape = mlp()
        optimizer = optim.Adam(model.parameters())
        schedule = optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
        inner = training_step(model, optimizer)
        step = compile(lambda x, y: (inner(x, y), schedule.step()))
        step(*batch(shape))
        for _ in range(2):
            yield step(*batch(shape))
            with pytest.raises(IndexError):
                step(sg.randn(shape), sg.full((6,), 5))
            yield everything(model), schedule.get_last_lr()

    assert_same(scenario, captures=2)
