"""Formulas of KernelBench's kinds, for the benchmarks of estimated intervals. A model wrote them.

Each parameter's default gives its dimensions. A name that starts with `w` is a weight, `target` and `ids`
hold indices below the dimension after `<`, and `mask` holds 0 and -inf. A name that starts with `p` is a
probability, and one that starts with `var` is positive.
"""

import itertools

import torch
import torch.nn.functional as F

# The least size of each dimension that has one.
LEAST = {"h": 6, "w": 6, "z": 4, "t": 8, "n": 2, "d": 2, "v": 4, "e": 2, "f": 2}
FORMULAS = {}


def add(**formulas):
    FORMULAS.update(formulas)


def rms(x, eps=1e-6):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps)


def causal(scores):
    keep = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
    return scores.masked_fill(~keep, -torch.inf)


def scores(q, k):
    return q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5


def rotated(x):
    first, second = x.chunk(2, -1)
    return torch.cat([-second, first], -1)


def rope(x):
    frequencies = 1 / 10000 ** (torch.arange(0, x.shape[-1], 2, dtype=torch.float32) / x.shape[-1])
    angles = torch.outer(torch.arange(x.shape[-2], dtype=torch.float32), frequencies).repeat(1, 2)
    return x * angles.cos().to(x.dtype) + rotated(x) * angles.sin().to(x.dtype)


def complex_rope(x="n l 2*d", angle="l d"):
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    turns = torch.polar(torch.ones_like(angle, dtype=torch.float32), angle.float())
    return torch.view_as_real(pairs * turns).flatten(-2).to(x.dtype)


def written_softmax(x):
    e = (x - x.amax(-1, keepdim=True)).exp()
    return e / e.sum(-1, keepdim=True)


def written_layer_norm(x="r d", g="d", b="d"):
    centred = x.float() - x.float().mean(-1, keepdim=True)
    return (centred / torch.sqrt(centred.pow(2).mean(-1, keepdim=True) + 1e-5) * g.float() + b.float()).to(
        x.dtype
    )


def add_rms_norm(x="r d", y="r d", g="d"):
    total = x.float() + y.float()
    return rms(total).to(x.dtype) * g, total.to(x.dtype)


def router(x="r d", w="v d"):
    weights, experts = F.linear(x, w).float().softmax(-1).topk(2)
    return (weights / weights.sum(-1, keepdim=True)).to(x.dtype), experts


def quantized(x="r d"):
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-8) / 127
    return (x.float() / scale).round().clamp(-127, 127).to(torch.int8), scale


def recurrence(x="n 6 d", gate="n 6 d"):
    out, state = torch.empty_like(x), torch.zeros_like(x[:, 0])
    for step in range(x.shape[1]):
        state = state * gate[:, step].sigmoid() + x[:, step]
        out[:, step] = state
    return out


def lstm_cell(x="n d", state="n e", cell="n e", wx="4*e d", wh="4*e e", b="4*e"):
    enter, forget, new, leave = (F.linear(x, wx, b) + F.linear(state, wh)).chunk(4, 1)
    cell = forget.sigmoid() * cell + enter.sigmoid() * new.tanh()
    return leave.sigmoid() * cell.tanh(), cell


def in_place(x="r d", y="r d"):
    x = x * 2
    x += y
    x[:, 0] = 0
    return x.clamp_(-3, 3).mul_(y)


def jensen_shannon(x="r v", y="r v"):
    a, b = x.float().log_softmax(-1), y.float().log_softmax(-1)
    middle = torch.logaddexp(a, b) - 0.6931471805599453
    return ((a.exp() * (a - middle) + b.exp() * (b - middle)).sum(-1) / 2).mean()


def mlp(layers, activation):
    def chain(x="r d", w1="d d", w2="d d", b="d"):
        for w in itertools.islice(itertools.cycle([w1, w2]), layers):
            x = activation(F.linear(x, w, b))
        return x

    return chain


def residual_mlp(x="r d", w1="f d", w2="d f", g="d"):
    for _ in range(4):
        x = x + F.linear(F.gelu(F.linear(F.layer_norm(x, g.shape, g), w1)), w2)
    return x


def transformer(x="n l 2*d", wqkv="6*d 2*d", wo="2*d 2*d", w1="f 2*d", w2="2*d f", g="2*d"):
    q, k, v = F.linear(rms(x.float()).to(x.dtype) * g, wqkv).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
    x = x + F.linear(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2), wo)
    return x + F.linear(F.silu(F.linear(rms(x.float()).to(x.dtype) * g, w1)), w2)


def resnet_block(x="n c h w", w1="c c 3 3", w2="c c 3 3", g="c", b="c"):
    y = F.relu(F.batch_norm(F.conv2d(x, w1, padding=1), None, None, g, b, training=True))
    return F.relu(x + F.batch_norm(F.conv2d(y, w2, padding=1), None, None, g, b, training=True))


def lenet(x="n c 2*h 2*w", w1="o c 3 3", w2="o o 3 3", w3="v o", b="o"):
    x = F.max_pool2d(F.relu(F.conv2d(x, w1, b)), 2)
    x = F.avg_pool2d(F.relu(F.conv2d(x, w2, b, padding=1)), 2)
    return F.linear(x.mean((2, 3)), w3).log_softmax(1)


def deep_convolutions(x="n c t", w1="c c 3", w2="c c 3", b="c"):
    for w in [w1, w2] * 5:
        x = F.silu(F.conv1d(x, w, b, padding=1)) + x / 2
    return x


def squeeze_excite(x="n c h w", w1="f c", w2="c f"):
    return x * F.linear(F.relu(F.linear(x.mean((2, 3)), w1)), w2).sigmoid()[..., None, None]


def inverted_residual(x="n c h w", w1="o c 1 1", w2="o 1 3 3", w3="c o 1 1"):
    y = F.relu6(F.conv2d(F.relu6(F.conv2d(x, w1)), w2, padding=1, groups=len(w2)))
    return x + F.conv2d(y, w3)


add(  # elementwise
    relu=lambda x="r d": F.relu(x),
    leaky_relu=lambda x="r d": F.leaky_relu(x, 0.1),
    sigmoid=lambda x="r d": torch.sigmoid(x),
    tanh=lambda x="r d": torch.tanh(x),
    gelu=lambda x="r d": F.gelu(x),
    written_gelu=lambda x="r d": 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * x.pow(3)))),
    selu=lambda x="r d": F.selu(x),
    elu=lambda x="r d": F.elu(x, 0.5),
    softplus=lambda x="r d": F.softplus(x),
    softsign=lambda x="r d": F.softsign(x),
    hardsigmoid=lambda x="r d": F.hardsigmoid(x),
    hardswish=lambda x="r d": F.hardswish(x),
    hardtanh=lambda x="r d", y="r d": F.hardtanh(x * y),
    mish=lambda x="r d": F.mish(x),
    log_sigmoid=lambda x="r d", y="r d": F.logsigmoid(x - y) * 0.1,
    prelu=lambda x="r d", a="d": F.prelu(x, a),
    glu=lambda x="r 2*d": F.glu(x),
    swiglu=lambda x="r d", y="r d": F.silu(x) * y,
    swiglu_in_float=lambda x="r d", y="r d": (F.silu(x.float()) * y.float()).to(x.dtype),
    geglu=lambda x="r d", y="r d": F.gelu(x, approximate="tanh") * y,
    softcap=lambda x="r d": 30 * torch.tanh(x / 30),
    dynamic_tanh=lambda x="r d", a="1", g="d", b="d": g * torch.tanh(a * x) + b,
    bias_residual=lambda x="r d", b="d", y="r d": x + b + y,
    rope=lambda x="n l 2*d": rope(x),
    complex_rope=complex_rope,
    in_place=in_place,
    quantized=quantized,
    recurrence=recurrence,
)
add(  # reductions, scans and order
    sum=lambda x="n l d": x.sum(1),
    mean=lambda x="r d": x.mean(0),
    amax=lambda x="r d", y="r d": (x * y).amax(1),
    minimum=lambda x="n l d": x.min(1).values,
    argmax=lambda x="r d", b="d": (x + b).argmax(1),
    top_three=lambda x="r v": tuple(x.topk(3)),
    sorted=lambda x="r d": torch.sigmoid(x).sort(descending=True).values,
    logsumexp=lambda x="r d": x.logsumexp(1),
    deviation=lambda x="r d": x.float().std(1).to(x.dtype),
    cumsum=lambda x="r d": x.cumsum(1),
    reverse_cumsum=lambda x="r d": x.flip(1).cumsum(1).flip(1),
    cumprod=lambda x="r 8": torch.sigmoid(x.float()).cumprod(1).to(x.dtype),
    masked_mean=lambda x="r d", y="r d": x[y > 0].float().sum() / y.numel(),
    embedding=lambda table="v d", ids="r <v", g="d": F.embedding(ids, table.float()).to(g.dtype) * g,
    router=router,
)
add(  # softmax and the norms
    softmax=lambda x="r d": F.softmax(x, 1),
    log_softmax=lambda x="r d": F.log_softmax(x, 1),
    masked_softmax=lambda x="r d", mask="r d": F.softmax(x.float() * 0.125 + mask, 1).to(x.dtype),
    written_softmax=lambda x="r d": written_softmax(x.float()).to(x.dtype),
    layer_norm=lambda x="r d", g="d", b="d": F.layer_norm(x, g.shape, g, b),
    written_layer_norm=written_layer_norm,
    llama_rms_norm=lambda x="r d", g="d": g * rms(x.float()).to(x.dtype),
    gemma_rms_norm=lambda x="r d", g="d": (rms(x.float()) * (1 + g.float())).to(x.dtype),
    half_rms_norm=lambda x="r d": x / torch.sqrt((x**2).mean(1, keepdim=True) + 1e-5),
    rms_norm=lambda x="r d", g="d": F.rms_norm(x, g.shape, g, 1e-6),
    add_rms_norm=add_rms_norm,
    gated_rms_norm=lambda x="r d", y="r d", g="d": (rms(x.float() * F.silu(y.float())) * g).to(x.dtype),
    modulated_norm=lambda x="n l d", s="n 1 d", b="n 1 d": F.layer_norm(x, x.shape[2:]) * (1 + s) + b,
    group_norm=lambda x="n 2*c h w", g="2*c", b="2*c": F.group_norm(x, 2, g, b),
    group_norm_silu=lambda x="n 4*c t", g="4*c", b="4*c": F.silu(F.group_norm(x, 4, g, b)),
    instance_norm=lambda x="n c h w": F.instance_norm(x),
    batch_norm=lambda x="n c t", g="c", b="c": F.batch_norm(x, None, None, g, b, training=True),
    l2_norm=lambda x="r d": F.normalize(x.float(), dim=1, eps=1e-6).to(x.dtype),
    l1_norm=lambda x="r d": x / (x.abs().sum(1, keepdim=True) + 0.01),
    frobenius_norm=lambda x="r d": x / torch.norm(x),
)
add(  # products
    matmul=lambda x="r d", y="d e": x @ y,
    batched_matmul=lambda x="n l d", y="n d e": torch.bmm(x, y),
    matrix_vector=lambda x="r d", y="d": x @ y,
    triangular_matmul=lambda x="l l", y="l l": torch.triu(x.triu() @ y.triu()),
    einsum=lambda x="n l d", w="e d": torch.einsum("nld,ed->nel", x, w),
    linear_relu=lambda x="r d", w="e d", b="e": F.relu(F.linear(x, w, b)),
    linear_gelu_in_float=lambda x="r d", w="e d", b="e": F.gelu(F.linear(x.float(), w.float(), b.float())).to(
        x.dtype
    ),
    linear_scale_residual=lambda x="r d", w="d d", b="d": F.linear(x, w, b) * 0.5 + x,
    linear_sigmoid_sum=lambda x="r d", w="e d", b="e": torch.sigmoid(F.linear(x, w, b)).sum(1),
    linear_softmax=lambda x="r d", w="e d", b="e": F.softmax(F.gelu(F.linear(x, w, b)), 1),
    linear_logsumexp=lambda x="r d", w="e d": F.leaky_relu(torch.logsumexp(F.linear(x, w), 1)),
    linear_group_norm=lambda x="r d", w="8*e d", g="8*e": F.hardtanh(F.group_norm(F.linear(x, w), 2, g)),
    linear_max=lambda x="r d", w="e d", b="e": F.mish(F.linear(x, w, b).max(1).values),
    low_rank=lambda x="r d", w="e d", wa="4 d", wb="e 4": F.linear(x, w) + 2 * F.linear(F.linear(x, wa), wb),
    gated_mlp=lambda x="r d", w1="f d", w2="f d", w3="d f": F.linear(
        F.silu(F.linear(x, w1)) * F.linear(x, w2), w3
    ),
    lstm_cell=lstm_cell,
)
add(  # convolutions and pooling
    conv1d=lambda x="n c t", w="o c 3", b="o": F.conv1d(x, w, b, dilation=2),
    causal_conv1d=lambda x="n c t", w="c 1 4": F.silu(F.conv1d(F.pad(x, (3, 0)), w, groups=len(w))),
    conv2d=lambda x="n c h w", w="o c 3 3": F.conv2d(x, w, stride=2, padding=1),
    grouped_conv2d=lambda x="n 2*c h w", w="2*o c 3 2", b="2*o": F.conv2d(x, w, b, groups=2),
    conv3d=lambda x="n c z z z", w="o c 2 3 3", b="o": F.conv3d(x, w, b),
    transposed_conv1d=lambda x="n c t", w="c o 3": F.conv_transpose1d(x, w, stride=2),
    transposed_conv2d=lambda x="n c h w", w="c o 3 3", b="o": torch.tanh(
        F.conv_transpose2d(x, w, b, 2, 1, 1)
    ),
    conv_batch_norm=lambda x="n c h w", w="o c 3 3", m="o", var="o", g="o": F.relu(
        F.batch_norm(F.conv2d(x, w), m.detach(), var.detach(), g)
    ),
    conv_instance_norm=lambda x="n c h w", w="o c 3 3", b="o": F.instance_norm(F.conv2d(x, w, b)) / 2,
    conv_hardswish_pool=lambda x="n c h w", w="o c 3 3", b="o": F.max_pool2d(
        F.hardswish(F.conv2d(x, w, b) - 0.5), 2
    ),
    conv_min_tanh=lambda x="n c h w", w="o c 3 3": torch.tanh(F.conv2d(x, w).min(1, keepdim=True)[0]),
    conv_softmax_pool=lambda x="n c z z z", w="2*o c 1 1 1": F.max_pool3d(F.softmax(F.conv3d(x, w), 1), 2),
    conv_clamp_mean=lambda x="n c h w", w="o c 3 3", b="o": torch.clamp(F.conv2d(x, w, b), -1, 0.7).mean(
        (2, 3)
    ),
    max_pool1d=lambda x="n c t": F.max_pool1d(x, 3, 2, 1),
    max_pool2d=lambda x="n c h w": F.max_pool2d(x, 3, 2, 1),
    tanh_max_pool=lambda x="n c h w": F.max_pool2d(torch.tanh(x), 2),
    adaptive_max_pool=lambda x="n c h w": F.adaptive_max_pool2d(x * 1.5, (2, 3)),
    avg_pool1d=lambda x="n c t": F.avg_pool1d(x, 4, 1, 2),
    avg_pool2d=lambda x="n c h w": F.avg_pool2d(x, 3, 2),
    adaptive_avg_pool=lambda x="n c h w": F.adaptive_avg_pool2d(x, (3, 2)),
    bilinear=lambda x="n c h w": F.interpolate(x, scale_factor=2, mode="bilinear"),
    nearest=lambda x="n c h w": F.interpolate(F.pad(x, (1, 1, 1, 1), "reflect"), scale_factor=2),
)
add(  # attention
    attention=lambda q="n 2 l d", k="n 2 s d", v="n 2 s d": F.scaled_dot_product_attention(q, k, v),
    causal_attention=lambda q="n 2 l d", k="n 2 l d", v="n 2 l d": F.scaled_dot_product_attention(
        q, k, v, is_causal=True
    ),
    grouped_attention=lambda q="n 4 l d", k="n 2 s d", v="n 2 s d": F.scaled_dot_product_attention(
        q, k, v, enable_gqa=True
    ),
    written_attention=lambda q="n l d", k="n s d", v="n s e": F.softmax(scores(q, k), -1) @ v,
    float_attention=lambda q="n l d", k="n l d", v="n l d": (
        F.softmax(causal(scores(q.float(), k.float())), -1) @ v.float()
    ).to(q.dtype),
    float_written_attention=lambda q="n l d", k="n s d", v="n s d": (
        written_softmax(scores(q.float(), k.float())) @ v.float()
    ).to(q.dtype),
    masked_attention=lambda q="n l d", k="n s d", v="n s d", mask="l s": (
        F.softmax(scores(q, k) + mask, -1, dtype=torch.float32).to(q.dtype) @ v
    ),
    capped_attention=lambda q="n l d", k="n l d", v="n l d": (
        F.softmax(causal(torch.tanh(scores(q, k) / 5) * 5), -1) @ v
    ),
    rope_attention=lambda q="n 1 l 2*d", k="n 1 l 2*d", v="n 1 l 2*d": F.scaled_dot_product_attention(
        rope(q), rope(k), v
    ),
    linear_attention=lambda q="n l d", k="n l d", v="n l e": (
        (F.elu(q) + 1) @ ((F.elu(k) + 1).mT @ v / k.shape[1])
    ),
    relu_attention=lambda q="n l d", k="n l d", v="n l d": F.relu(causal(scores(q, k))) @ v,
)
add(  # losses
    mean_squared=lambda x="r d", y="r d": F.mse_loss(x, y),
    huber=lambda x="r d", y="r d": F.smooth_l1_loss(x, y),
    hinge=lambda x="r d", y="r d": torch.clamp(1 - x * y, min=0).mean(),
    cross_entropy=lambda x="r v", target="r <v": F.cross_entropy(x, target),
    smoothed_cross_entropy=lambda x="r v", target="r <v": F.cross_entropy(
        x.float(), target, ignore_index=1, label_smoothing=0.1, reduction="none"
    ),
    linear_cross_entropy=lambda x="r d", w="v d", target="r <v": F.cross_entropy(
        F.linear(x, w).float(), target
    ),
    binary_cross_entropy=lambda x="r d", p="r d": F.binary_cross_entropy_with_logits(x, p),
    kl_divergence=lambda x="r v", p="r v": F.kl_div(
        F.log_softmax(x.float(), 1), p.detach().float(), reduction="batchmean"
    ),
    jensen_shannon=jensen_shannon,
    cosine=lambda x="r d", y="r d": (1 - F.cosine_similarity(x.float(), y.float(), eps=1e-6)).mean(),
    triplet=lambda x="r d", y="r d", u="r d": F.triplet_margin_loss(x, y, u),
    preference=lambda x="r v", y="r v", target="r <v": (
        -F.logsigmoid(
            0.1 * (F.log_softmax(x.float(), 1) - F.log_softmax(y.float(), 1)).gather(1, target[:, None])
        ).mean()
    ),
)
add(  # chains of up to 20 layers
    mlp_of_6=mlp(3, F.relu),
    mlp_of_12=mlp(6, F.silu),
    mlp_of_20=mlp(10, torch.tanh),
    residual_mlp=residual_mlp,
    transformer=transformer,
    resnet_block=resnet_block,
    lenet=lenet,
    deep_convolutions=deep_convolutions,
    squeeze_excite=squeeze_excite,
    inverted_residual=inverted_residual,
)
