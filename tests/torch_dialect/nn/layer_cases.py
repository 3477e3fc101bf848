"""Each layer with a call. `t(*shape)` is a float tensor, `p` one of probabilities, and `k(n, *shape)` one of labels."""

import re

SIGNAL, IMAGE, VOLUME = "t(2, 4, 7)", "t(2, 4, 6, 7)", "t(2, 4, 3, 4, 5)"
PAIR, SIGNS, TRIPLE = "t(5, 4), t(5, 4)", "k(2, 5, 4) * 2.0 - 1", "t(5, 4), t(5, 4), t(5, 4)"
STEPS, SOURCES = "t(5, 2, 4)", "t(3, 2, 4)"
ATTENDED = f"{STEPS}, {SOURCES}, {SOURCES}"
PACKED = "nn.utils.rnn.pack_padded_sequence(t(5, 3, 4), [2, 5, 3], enforce_sorted=False)"
CAUSAL = "nn.Transformer.generate_square_subsequent_mask(5)"


def each_rank(*layers):
    """Each `#` stands for the number of spatial axes."""
    inputs = {"1": SIGNAL, "2": IMAGE, "3": VOLUME}
    return [(layer.replace("#", rank), x) for layer in layers for rank, x in inputs.items()]


def on(inputs, layers):
    return [(layer, inputs) for layer in re.split(r"\s*;\s*", layers.strip())]


CASES = [
    *on(
        f"{SIGNAL} * 4",
        """ReLU(); ReLU6(); SELU(); SiLU(); Mish(); Hardsigmoid(); Hardswish(); LeakyReLU(); ELU(0.5); CELU(2.0);
        RReLU().eval(); Threshold(0.3, -2.0); Hardtanh(-2, 3); GELU(); GELU('tanh'); LogSigmoid(); Sigmoid(); Tanh();
        Softplus(2, 3); Softshrink(); Softsign(); Hardshrink(1.5); Tanhshrink(); GLU(1); Softmax(); Softmax(dim=-1);
        Softmin(1); LogSoftmax(); Softmax2d(); PReLU(4, 0.1); Identity(3, a=1); Flatten(); Flatten(0, end_dim=1);
        Unflatten(1, (2, -1)); ChannelShuffle(2); Linear(7, 3); Linear(7, 3, False, 'cpu'); LazyLinear(3);
        LayerNorm(7); LayerNorm([4, 7], bias=False); RMSNorm(7); GroupNorm(2, 4); GroupNorm(2, 4, bias=False);
        LocalResponseNorm(2, 0.1); LocalResponseNorm(3); SyncBatchNorm(4).eval(); DataParallel(nn.Linear(7, 2));
        ReLU(True); ReLU6(True); LeakyReLU(0.2, True); ELU(inplace=True); SiLU(True); Hardswish(True); Mish(True);
        Dropout(0.0); Dropout(1.0, True); Dropout1d(1.0); Dropout2d().eval(); Dropout3d(1.0); AlphaDropout(1.0);
        FeatureAlphaDropout().eval(); Sequential(nn.Linear(7, 3), nn.ReLU(True), nn.Linear(3, 2))""",
    ),
    *each_rank(
        *("Conv#d(4, 6, 3, 2, 1)", "Conv#d(4, 2, 2, padding='same', groups=2, bias=False)", "LazyConv#d(3, 2)"),
        *("Conv#d(4, 2, 3, padding=1, padding_mode='circular')", "ConvTranspose#d(4, 6, 3, 2, 1, 1)"),
        *("LazyConvTranspose#d(3, 2)", "BatchNorm#d(4)", "BatchNorm#d(4, momentum=None, bias=False)"),
        *("BatchNorm#d(4).eval()", "LazyBatchNorm#d()", "InstanceNorm#d(4)", "InstanceNorm#d(4, 0.1, 0.2, True, True)"),
        *("MaxPool#d(2)", "MaxPool#d(3, 2, 1, 1, True, True)", "AvgPool#d(3, 2, 1, True, False)", "LPPool#d(2, 2, 1)"),
        *("AdaptiveAvgPool#d(2)", "AdaptiveMaxPool#d(2, True)", "ZeroPad#d(1)", "ConstantPad#d(2, 0.5)"),
        *("ReflectionPad#d(1)", "ReplicationPad#d(2)", "CircularPad#d(1)", "Upsample(scale_factor=1.5)"),
    ),
    *[
        (f"MaxUnpool{n}d(3, 1, 1)", f"*F.max_pool{n}d({x}, 3, 1, 1, return_indices=True)")
        for n, x in enumerate((SIGNAL, IMAGE, VOLUME), 1)
    ],
    *on(
        IMAGE,
        """UpsamplingNearest2d(5); UpsamplingBilinear2d(scale_factor=2); PixelShuffle(2); Unfold(2, stride=2);
        utils.weight_norm(nn.Conv2d(4, 2, 3)); utils.weight_norm(nn.Linear(7, 2), dim=None);
        utils.spectral_norm(nn.ConvTranspose2d(4, 2, 3)); utils.parametrizations.weight_norm(nn.Conv2d(4, 2, 3));
        utils.parametrizations.spectral_norm(nn.Linear(7, 3))""",
    ),
    ("ConvTranspose2d(4, 2, 3, 2)", f"{IMAGE}, output_size=(14, 15)"),
    ("AdaptiveLogSoftmaxWithLoss(8, 9, [2, 5], 2.0, True)", "t(12, 8), k(9, 12)"),
    ("PixelUnshuffle(2)", "t(2, 1, 4, 6)"),
    ("Fold((4, 5), 2)", "t(2, 8, 12)"),
    *on("t(5, 4), t(5, 4)", "Bilinear(4, 4, 2); CosineSimilarity(dim=0); PairwiseDistance(1, keepdim=True)"),
    *on(
        "k(6, 3, 5)",
        """Embedding(6, 4, 2); Embedding(6, 4, max_norm=0.3); Embedding(6, 4, scale_grad_by_freq=True);
        Embedding.from_pretrained(t(6, 2), freeze=False, padding_idx=1); EmbeddingBag(6, 4, 0.3, mode='sum');
        EmbeddingBag.from_pretrained(t(6, 2))""",
    ),
    *on(
        PAIR,
        """L1Loss(); MSELoss(size_average=False); MSELoss(reduce=False); SmoothL1Loss(beta=0.5); HuberLoss('sum', 0.5);
        KLDivLoss(reduction='batchmean', log_target=True); PoissonNLLLoss(); CrossEntropyLoss()""",
    ),
    *on("t(5, 1), t(5)", "L1Loss(); MSELoss(); SmoothL1Loss(); HuberLoss()"),
    *on(
        "p(5, 4), p(5, 4)",
        "BCELoss(p(4).detach()); BCEWithLogitsLoss(pos_weight=p(4).detach()); KLDivLoss(); MultiLabelSoftMarginLoss()",
    ),
    *on(
        "t(5, 4), k(4, 5)",
        """NLLLoss(p(4).detach(), None, 1); NLLLoss2d(); CrossEntropyLoss(p(4).detach(), False, 2, label_smoothing=0.1);
        MultiMarginLoss(2, 0.5, p(4).detach()); MultiMarginLoss(reduction='none')""",
    ),
    *on(f"t(5, 4), {SIGNS}", "SoftMarginLoss(); HingeEmbeddingLoss(0.5)"),
    *on(TRIPLE, "TripletMarginLoss(swap=True); TripletMarginWithDistanceLoss(distance_function=F.cosine_similarity)"),
    ("MultiLabelMarginLoss()", "t(5, 4), k(5, 5, 4) - 1"),
    ("MarginRankingLoss(0.3)", f"t(5, 4), t(5, 1), {SIGNS}"),
    ("CosineEmbeddingLoss(0.1)", f"{PAIR}, k(2, 1) * 2 - 1"),
    ("GaussianNLLLoss(full=True)", f"{PAIR}, p(5)"),
    ("CTCLoss(zero_infinity=True)", "t(5, 3, 4).log_softmax(2), k(3, 3, 3) + 1, (5, 2, 4), (2, 3, 1)"),
    *on(
        STEPS,
        "RNN(4, 3, 2, 'relu'); GRU(4, 3, bias=False, batch_first=True); LSTM(4, 3, 2, bidirectional=True, proj_size=2)",
    ),
    *on(PACKED, "GRU(4, 3); LSTM(4, 3, bidirectional=True)"),
    ("LSTM(4, 3)", f"{STEPS}, [t(1, 2, 3), t(1, 2, 3)]"),
    *on("t(2, 4)", "RNNCell(4, 3); GRUCell(4, 3, False); LSTMCell(4, 3)"),
    ("MultiheadAttention(4, 2)", ATTENDED),
    ("MultiheadAttention(4, 2, add_bias_kv=True, kdim=3)", f"{STEPS}, t(3, 2, 3), {SOURCES}, need_weights=False"),
    ("TransformerEncoderLayer(4, 2, 6, 0.0, 'gelu', norm_first=True)", f"{STEPS}, {CAUSAL}"),
    ("TransformerDecoderLayer(4, 2, 6, 0.0)", f"{STEPS}, {SOURCES}"),
    ("TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 6, 0.0), 2)", STEPS),
    ("TransformerDecoder(nn.TransformerDecoderLayer(4, 2, 6, 0.0), 1, nn.LayerNorm(4))", f"{STEPS}, {SOURCES}"),
    ("Transformer(4, 2, 1, 1, 6, 0.0, F.silu)", f"{SOURCES}, {STEPS}, tgt_mask={CAUSAL}"),
]

EXPRESSIONS = [
    *[f"F.{name}_(t(9) * 3)" for name in ("relu", "selu", "leaky_relu", "elu", "celu", "hardtanh", "rrelu")],
    *("F.threshold_(t(9) * 1, 0.1, 5.0)", "F.relu6(t(9) * 9).div_(6)", "F.elu(t(9)).mul_(2)", "F.softmax(t(2, 3))"),
    *(
        "F.normalize(t(3, 4), 1, dim=-1)",
        "F.one_hot(k(3, 5))",
        "F.pad(t(2, 3), [1, -1], value=2)",
        "F.linear(t(4), t(2, 4))",
    ),
    *[f"F.{name}_loss({PAIR}, weight=p(5, 4))" for name in ("mse", "l1", "huber")],
    *(f"F.gaussian_nll_loss({PAIR}, 0.5)", "F.poisson_nll_loss(p(4), p(3, 4) * 5, False, True)"),
    *(
        f"F.upsample({IMAGE}, 5, mode='bilinear')",
        f"F.upsample_nearest({IMAGE}, 3)",
        f"F.upsample_bilinear({IMAGE}, 9)",
    ),
    *[f"F.lp_pool1d({SIGNAL}, {power}, 2, ceil_mode=True)" for power in ("1", "2", "float('inf')")],
    *[
        f"F.grid_sample({x}, 2 * t({grid}), {mode!r}, {padding!r}, {corners})"
        for x, grid, modes in ((IMAGE, "2, 3, 2, 2", ["bicubic"]), (VOLUME, "2, 2, 3, 2, 3", ["bilinear", "nearest"]))
        for mode in modes
        for padding in ("zeros", "border", "reflection")
        for corners in (True, False)
    ],
    *("F.affine_grid(t(2, 3, 4), (2, 1, 2, 3, 4))", "F.affine_grid(t(2, 2, 3), torch.Size([2, 1, 3, 4]), True)"),
    f"F.multi_head_attention_forward({ATTENDED}, 4, 2, t(12, 4), t(12), None, None, False, 0.0, t(4, 4), None)",
    f"F.multi_head_attention_forward({ATTENDED}, 4, 2, None, t(12), None, None, True, 0.5, t(3, 4), t(3), False, "
    "use_separate_proj_weight=True, q_proj_weight=t(4, 4), k_proj_weight=t(4, 4), v_proj_weight=t(4, 4))",
    "F.binary_cross_entropy_with_logits(t(3), p(3).double())",
    "torch.conv1d(t(1, 2, 3), t(1, 2, 2))",
    *[f"nn.quantized.FloatFunctional().{call}" for call in ("add_relu(t(3), t(3))", "cat([t(1, 2), t(1, 1)], 1)")],
    "torch.quantization.QuantStub()(t(2))",
    "F.pdist(t(4, 3), 1.5)",
    *("nn.init.dirac_(torch.empty(4, 3, 3), 2)", "(nn.init.sparse_(torch.empty(10, 3), 0.25) == 0).sum(0)"),
    *("nn.init.constant(torch.empty(2), 3)", "nn.init._calculate_fan_in_and_fan_out(t(2, 3, 4))"),
    *("nn.init.calculate_gain('conv3d')", "nn.modules.utils._pair(3)", "nn.modules.utils._triple([1, 2, 3])"),
    *(
        f"tuple({PACKED})",
        "tuple(nn.utils.rnn.pack_sequence([t(3, 2), t(1, 2)]))",
        "nn.utils.rnn.pad_sequence([t(1), t(3)])",
    ),
    f"nn.utils.rnn.pad_packed_sequence(nn.utils.rnn.PackedSequence(*{PACKED}), True, 2.0)",
    f"nn.utils.rnn.unpack_sequence((x := {PACKED})._replace(data=x.data.sum(1)))",
]
