"""`Module`'s protocol, as people's code uses it. Each program runs on PyTorch and on the dialect."""

import copy
import importlib
from collections import OrderedDict

import numpy as np
import pytest

import shapegrad.torch as dialect
from tests.torch_dialect.comparing import assert_same, outcome

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

X = np.random.default_rng(0).standard_normal((3, 4), np.float32)
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def filled(torch, module):
    for at, parameter in enumerate(module.parameters()):
        parameter.data = torch.linspace(-1, 1 + at, parameter.numel()).reshape(parameter.shape)
    return module


def perceptron(torch):
    nn = torch.nn
    return filled(torch, nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Tanh(), nn.Linear(3, 2, bias=False)))


@program
def only_what_is_registered_is_a_member_and_in_that_order(torch, nn, x):
    module = nn.Module()
    module.late = module.child = None
    module.early = nn.Parameter(x)
    module.register_parameter("absent", None)
    module.late, module.child, module.plain = nn.Parameter(x), nn.ReLU(), x
    module.register_buffer("scratch", x, persistent=False)
    module.kept = nn.Buffer(x.detach())
    module.__dict__["hidden"] = nn.Linear(1, 1)
    module.register_module("nothing", None)
    module.scratch = x * 2
    return [list(each) for each in (module._parameters, module._buffers, module._modules, module.state_dict())]


@program
def a_class_attribute_hides_a_submodule(torch, nn, x):
    class Hiding(nn.Module):
        act = None

        def __init__(self):
            super().__init__()
            self.forgotten = nn.Linear(1, 1)
            super().__init__()
            self.act, self.modules = nn.PReLU(), nn.ModuleList([nn.ReLU()])

        def __setstate__(self, state):
            super().__setstate__({**state, "copied": True})

    module = copy.deepcopy(Hiding())
    return module.act, list(module.state_dict()), len(list(module.modules())), module.copied


@program
def a_normalised_weight_is_read_without_a_call(torch, nn, x):
    layer = nn.utils.weight_norm(filled(torch, nn.Linear(4, 2)))
    return torch.autograd.grad(nn.functional.linear(x, layer.weight).sum(), [layer.weight_g, layer.weight_v])


@program
def a_function_that_gives_no_gradient_leaves_none(torch, nn, x):
    class First(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            return a + b

        @staticmethod
        def backward(ctx, gradient):
            return gradient, None

    cut, shared = filled(torch, nn.Linear(4, 4)), filled(torch, nn.Linear(4, 4))
    (First.apply(x, cut(x).relu() + shared(x)) + shared(x)).sum().backward()
    return cut.weight.grad, shared.weight.grad


@program
def a_computed_tensor_takes_a_parameters_place(torch, nn, x):
    first, second = filled(torch, nn.Linear(4, 3)), filled(torch, nn.Linear(4, 3))
    first._parameters["weight"] = x * 2
    del second._parameters["weight"]
    second.weight = x * 3
    return first(x), second(x), list(dict(first.named_parameters())), list(second.state_dict())


@program
def submodules_are_replaced_through_their_dict(torch, nn, x):
    model = perceptron(torch)
    for name, child in model._modules.items():
        if isinstance(child, nn.modules.batchnorm._BatchNorm):
            model._modules[name] = nn.Identity()
    del model._modules["2"]
    model._modules["last"] = nn.Sigmoid()
    holder = nn.Module()
    holder._modules = OrderedDict(b=nn.ReLU(), a=model)
    holder.set_submodule("a.3", nn.Softmax(1))
    return holder.a(x), [name for name, _ in holder.named_modules()], next(reversed(model._modules))


@program
def containers_take_names_and_none(torch, nn, x):
    layers = nn.ModuleList([nn.ReLU(), None])
    layers.add_module("extra", nn.Tanh())
    named = nn.ModuleDict(nn.ModuleDict({"b": nn.ReLU()}))
    named.add_module("a", None)
    chain = nn.Sequential(OrderedDict(first=nn.ReLU(), second=nn.Tanh(), third=nn.Sigmoid()))
    del chain.first
    longer = (chain[1:] + chain) * 2
    del longer[0]
    tensors = nn.ParameterDict({"z": x, "y": nn.Parameter(x)}), nn.ParameterList([x]).append(nn.Parameter(x[0]))
    names = [list(each._modules) for each in (layers, named, chain, chain[1:], longer)]
    kinds = isinstance(longer, nn.Sequential), isinstance(layers[:1], nn.ModuleList), tensors[1][0].size(1)
    return names, longer(x), len(layers), layers[1], kinds, [list(each.state_dict()) for each in tensors]


@program
def forward_hooks_take_their_options(torch, nn, x):
    seen, layer = [], filled(torch, nn.Linear(4, 2))
    layer.register_forward_pre_hook(lambda module, args, kwargs: ((kwargs["input"] * 2,), {}), with_kwargs=True)
    layer.register_forward_hook(lambda module, args, output: output + 1)
    handle = layer.register_forward_hook(lambda module, args, output: output * 3, prepend=True)
    layer.register_forward_hook(lambda module, args, output: seen.append(output is None), always_call=True)
    first = layer(input=x)
    with pytest.raises(RuntimeError):
        layer(input=x.T)
    del layer._forward_hooks[handle.id]
    second = copy.deepcopy(layer)(input=x)
    layer._forward_pre_hooks.clear()
    layer._forward_hooks = OrderedDict()
    return first, second, layer(x), seen


@program
def backward_hooks_see_and_replace_gradients(torch, nn, x):
    class Several(nn.Module):
        def forward(self, a, scale, b):
            return a * b * scale, "text", b.sum(0).double()

    seen, several, first = [], Several(), filled(torch, nn.Linear(4, 4))

    def hook(module, grad_input, grad_output):
        seen.append([None if each is None else each.clone() for each in (*grad_input, *grad_output)])
        return tuple(None if each is None else each * 2 for each in grad_input)

    several.register_full_backward_hook(hook)
    several.register_full_backward_pre_hook(lambda module, gradients: (gradients[0] + 1, *gradients[1:]))
    first.register_full_backward_hook(hook)
    product, _, total = several(x, 3, first(x.detach()))
    (product.sum() + total.square().sum()).backward()
    return seen, first.weight.grad


@program
def a_state_is_saved_and_loaded_with_its_options(torch, nn, x):
    model, other = perceptron(torch), perceptron(torch).double()
    model(x)
    state = model.state_dict(prefix="module.")
    nn.modules.utils.consume_prefix_in_state_dict_if_present(state, "module.")
    other.load_state_dict(state)
    assigned = perceptron(torch)
    assigned.load_state_dict(other.state_dict(), assign=True)
    partial = model.load_state_dict({"0.weight": x, "0.other": x, "9.a": x, "2.b": x}, strict=False)
    kept = model.state_dict(keep_vars=True)["0.bias"] is model[0].bias
    facts = type(state) is OrderedDict, state._metadata["1"]["version"], kept, assigned[0].weight.requires_grad
    return other.state_dict(), assigned.state_dict(), partial.missing_keys, sorted(partial.unexpected_keys), facts


@program
def a_module_takes_part_in_its_saving_and_loading(torch, nn, x):
    class Renaming(nn.Linear):
        note = 1

        def _load_from_state_dict(self, state, prefix, *others):
            state[prefix + "weight"] = state.pop(prefix + "kernel")
            super()._load_from_state_dict(state, prefix, *others)

        def get_extra_state(self):
            return self.note

        def set_extra_state(self, state):
            self.note = state + 1

    def rename(module, state, prefix, metadata):
        state[prefix + "kernel"] = state.pop(prefix + "weight") * 2

    model, seen = filled(torch, nn.Sequential(Renaming(4, 2))), []
    model[0].register_state_dict_post_hook(rename)
    model[0]._register_load_state_dict_pre_hook(lambda state, prefix, *others: seen.append(prefix))
    model.register_load_state_dict_post_hook(lambda module, keys: seen.append(list(keys.missing_keys)))
    model.load_state_dict(state := model.state_dict())
    return list(state), model(x), model[0].note, seen


@program
def conversions_keep_parameters_and_integer_buffers(torch, nn, x):
    model = perceptron(torch)
    weight = model[0].weight
    model(x).square().sum().backward()
    states = [
        copy.deepcopy(convert(model).state_dict())
        for convert in (
            lambda model: model.to("cpu", torch.float64, non_blocking=True),
            lambda model: model.to(torch.device("cpu")).cpu(),
            lambda model: model.to(x),
            lambda model: model.double().float().type(torch.DoubleTensor),
        )
    ]
    return states, weight is model[0].weight, weight.grad


@program
def layers_are_subclassed(torch, nn, x):
    class Standardized(nn.Conv1d):
        def reset_parameters(self):
            self.fan = self.weight.size(1) * self.kernel_size[0] + self.padding[0]
            nn.init.constant_(self.weight, 0.5)
            self.bias.data.zero_()

        def forward(self, x):
            return self._conv_forward(x, self.weight * self.fan, self.bias)

    class Custom(nn.modules.conv._ConvNd):
        def forward(self, x):
            return nn.functional.conv1d(x, self.weight, self.bias, self.stride, self.padding)

    class Loss(nn.modules.loss._Loss):
        def forward(self, x):
            return nn.functional.l1_loss(x, x * 0, reduction=self.reduction)

    class Encoder(nn.TransformerEncoderLayer):
        def _ff_block(self, x):
            return x * 2

    custom = filled(torch, Custom(3, 2, (2,), (2,), (1,), (1,), False, (0,), 1, True, "zeros"))
    standardized = Standardized(3, 2, 3, padding=1, padding_mode="reflect")
    return standardized(x), custom(x), Loss(False)(x), filled(torch, Encoder(4, 2, 4, 0.0))(x)


@program
def forward_is_not_guarded(torch, nn, x):
    from jaxtyping import Float

    class Loose(nn.Module):
        def forward(self, x: Float[torch.Tensor, "7"]) -> Float[torch.Tensor, "8"]:
            return x

    return Loose()(x), nn.Identity()("text")


@program
def an_adaptive_softmax_scores_every_class(torch, nn, x):
    layer = filled(torch, nn.AdaptiveLogSoftmaxWithLoss(4, 9, [2, 5], 2.0))
    return layer.log_prob(x), layer.predict(x), layer(x[0], torch.tensor(6)).loss


@program
def an_encoder_leaves_zeros_at_padding_only_in_inference(torch, nn, x):
    def encoded(padding, heads=2, training=False, grad=False, nested=True, **options):
        layer = nn.TransformerEncoderLayer(4, heads, 4, 0.0, batch_first=True, **options)
        encoder = filled(torch, nn.TransformerEncoder(layer, 1, nn.LayerNorm(4), nested)).train(training)
        with torch.set_grad_enabled(grad):
            return encoder(torch.stack([x, x]), src_key_padding_mask=torch.tensor([[0, 0, 0], padding]) > 0)

    others = [{"heads": 1}, {"training": True}, {"grad": True}, {"nested": False}, {"norm_first": True}]
    others += [{"bias": False}, {"activation": nn.GELU()}, {"activation": torch.tanh}]
    return encoded([0, 0, 1]), encoded([0, 1, 0]), [encoded([0, 1, 1], **options) for options in others]


@program
def a_getattr_sees_each_reading_of_a_member(torch, nn, x):
    class Scaled(nn.Linear):
        def __getattr__(self, name):
            if name == "weight" and name in self.__dict__["_parameters"]:
                return self._parameters[name] * 2
            return super().__getattr__(name)

    layer = filled(torch, Scaled(4, 2))
    layer.register_buffer("shift", x[0].detach())
    layer.shift = layer.shift + 1
    twin = copy.deepcopy(layer).double()
    return layer(x), twin(x.double()), twin.state_dict()


@program
def gradients_are_clipped(torch, nn, x):
    model = perceptron(torch)
    model(x.detach())[0].sum().backward()
    norm = nn.utils.clip_grad_norm_(model.parameters(), 0.1, "inf")
    nn.utils.clip_grad_value_(model.parameters(), 0.05)
    return norm, model[3].weight.grad, nn.utils.parameters_to_vector(model.parameters()).detach()


@program
def batch_norms_are_converted(torch, nn, x):
    model = nn.SyncBatchNorm.convert_sync_batchnorm(perceptron(torch).eval())
    return model(x), isinstance(model[1], nn.SyncBatchNorm), model[1].training


@program
def a_lazy_layer_keeps_its_parameters(torch, nn, x):
    layer, loaded = nn.LazyLinear(2), nn.LazyLinear(2)
    weight = layer.weight
    layer(x)
    loaded.load_state_dict(filled(torch, layer).state_dict())
    return loaded(x), weight is layer.weight, type(layer) is nn.Linear, layer.in_features


@program
def checkpoints_give_the_same_gradients(torch, nn, x):
    checkpoint = importlib.import_module(f"{torch.__name__}.utils.checkpoint")
    model = filled(torch, nn.Sequential(nn.Linear(4, 4), nn.ReLU(True), nn.Linear(4, 2), nn.Tanh()))
    scaled = checkpoint.checkpoint(lambda x, scale: x.sin() * scale, x, scale=2, use_reentrant=False)
    return checkpoint.checkpoint_sequential(model, 2, scaled, use_reentrant=False)


@program
def an_in_place_activation_writes_to_all_that_shares_its_input(torch, nn, x):
    alone, viewed, detached, part = x * 1, x * 2, x * 3, x * 4
    view, twin = viewed.T, detached.detach()
    results = [nn.functional.leaky_relu(each, 0.3, inplace=True) for each in (alone, viewed, detached, part[1:])]
    array = x.detach().numpy().copy()
    nn.ReLU(inplace=True)(torch.from_numpy(array))
    return alone, view, twin, part, results[0] is alone, array


@program
def an_in_place_activation_spoils_what_was_saved(torch, nn, x):
    hidden = x * 2
    square = hidden * hidden
    nn.functional.relu(hidden, inplace=True)
    with pytest.raises(RuntimeError):
        square.sum().backward()


@program
def einops_takes_the_tensors(torch, nn, x):
    einops = pytest.importorskip("einops")
    reductions = [einops.reduce(x, "a (b c) -> b", name, c=2) for name in ("max", "min", "mean", "sum", "prod")]
    others = einops.rearrange([x, x], "n a b -> b (n a)"), einops.repeat(x, "a b -> a 2 b")
    return reductions, others, einops.einsum(x, x, "a b, c b -> a c"), einops.pack([x, x[:, 0]], "a *")[0]


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_a_program_gives_what_pytorch_does(program):
    def compute(torch, x):
        return program(torch, torch.nn, x)

    assert_same(outcome(dialect, compute, [X]), outcome(torch, compute, [X]))
