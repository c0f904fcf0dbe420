"""What people write in PyTorch modules, as steps that each turn one tensor into another.

A picture is [batch, channels, height, width], and a sequence is [batch, time, features]. Each
entry takes the tensor's width (its channels or features) and returns a callable.
"""

import torch
from torch import nn
from torch.nn import functional as F


class With(nn.Module):
    """A step that uses a layer in its own way."""

    def __init__(self, layer, use):
        super().__init__()
        self.layer, self.use = layer, use

    def forward(self, x):
        return self.use(self.layer, x)


def plain(*functions):
    return [lambda _, function=function: function for function in functions]


def assign(select, value):
    def step(x):
        x = x.clone()
        x[select(x)] = value
        return x

    return step


def add_in_place(x):
    x = x.clone()
    x[:, :2] += x[:, -2:] * 2
    return x


def rotate(x):
    """Rotary position embeddings."""
    half = x.shape[-1] // 2
    angles = torch.arange(x.shape[1])[:, None] * 0.8 ** torch.arange(half)
    a, b = x[..., :half], x[..., half : 2 * half]
    return torch.cat([a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()], -1)


def attend(x):
    scores = x @ x.transpose(1, 2) / x.shape[-1] ** 0.5
    later = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
    return scores.masked_fill(later, float("-inf")).softmax(-1) @ x


def heads(x):
    q = x.view(x.shape[0], -1, 2, x.shape[2] // 2).transpose(1, 2)
    return F.scaled_dot_product_attention(q, q, q, is_causal=True).transpose(1, 2).flatten(2)


def shuffle(x):
    b, c, h, w = x.shape
    return x.view(b, 2, c // 2, h, w).transpose(1, 2).reshape(b, c, h, w)


def warp(x):
    return F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1).tanh(), align_corners=False)


ANY = plain(
    F.relu, F.gelu, F.silu, F.mish, F.hardswish, F.softplus, F.elu, F.relu6, F.logsigmoid,
    F.softsign, F.leaky_relu, F.selu, F.celu, F.hardsigmoid, F.tanhshrink, F.softshrink,
    F.hardshrink, torch.tanh, torch.erf, torch.sign, torch.floor, torch.round, torch.nan_to_num,
    lambda x: F.gelu(x, approximate="tanh"),
    lambda x: x.clamp(-1, 2) ** 2,
    lambda x: x.abs().log1p() * x.sin(),
    lambda x: x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt(),
    lambda x: (x - x.mean(1, keepdim=True)) / (x.std(1, keepdim=True) + 1),
    lambda x: x - x.logsumexp(-1, keepdim=True),
    lambda x: x - x.amax((1, 2), keepdim=True),
    lambda x: x / (x.norm(dim=1, keepdim=True) + 1),
    lambda x: F.normalize(x, dim=-1),
    lambda x: x.softmax(1),
    lambda x: x.log_softmax(-1),
    lambda x: x.cumsum(1),
    lambda x: x.flip(-1),
    lambda x: x.roll(2, 1),
    lambda x: x.sort(-1).values,
    lambda x: x + x.topk(2, -1).values.sum(-1, keepdim=True),
    lambda x: x + x.argmax(-1, keepdim=True),
    lambda x: x + x.gather(1, x.argmin(1, keepdim=True)),
    lambda x: x.scatter(1, x.argmax(1, keepdim=True), 0.0),
    lambda x: torch.where(x > 0, x, x.exp() - 1),
    lambda x: x.masked_fill((x < -1) | (x > 2), 0.5),
    lambda x: x * (x > 0).any(-1, keepdim=True),
    lambda x: x + (x > 0).sum(-1, keepdim=True),
    lambda x: x + x[x > 0].sum() / x.numel(),
    lambda x: x % 1.5,
    lambda x: x + (x * 3).long() // 2,
    lambda x: x + (x.sigmoid() * 255).to(torch.uint8).float() / 255,
    lambda x: x.double().sin().float(),
    lambda x: torch.atan2(x, x.cos() + 2),
    lambda x: torch.maximum(x, x.flip(1)),
    lambda x: torch.lerp(x, torch.ones_like(x), 0.3),
    lambda x: x.tril(),
    lambda x: torch.cat(x.chunk(2, 1)[::-1], 1),
    lambda x: torch.cat(x.split(3, 1)[::-1], 1),
    lambda x: torch.stack([x, -x, x * x]).mean(0),
    lambda x: torch.stack([x, x.tanh()], 1).unbind(1)[1],
    lambda x: x.unsqueeze(1).squeeze(1),
    lambda x: x + x.mean(1, keepdim=True).squeeze(1).unsqueeze(1).expand_as(x),
    lambda x: x.repeat_interleave(2, 1)[:, 1::2],
    lambda x: x[:, [1, 0, 3, 2]],
    lambda x: x.flatten(1).softmax(1).view_as(x),
    lambda x: x + torch.linspace(0, 1, x.shape[-1]),
    lambda x: F.pad(x, (1, 1), value=0.5),
    assign(lambda x: x < 0, 0.25),
    assign(lambda _: (slice(None), 0), 1.0),
    add_in_place,
)  # fmt: skip

PICTURES = [
    lambda c: nn.Conv2d(c, 8, 3, padding=1),
    lambda c: nn.Conv2d(c, 6, 3, stride=2, padding=1, bias=False),
    lambda c: nn.Conv2d(c, c, 3, padding="same", groups=c, dilation=2),
    lambda c: nn.Conv2d(c, 4, 3, padding=1, padding_mode="reflect"),
    lambda c: nn.Conv2d(c, 4, 3, padding=1, padding_mode="circular"),
    lambda c: nn.ConvTranspose2d(c, 4, 3, stride=2, padding=1, output_padding=1),
    lambda c: nn.ConvTranspose2d(c, 4, 2, stride=2, dilation=2),
    lambda c: With(nn.Conv3d(1, 1, 3, padding=1), lambda m, x: m(x[:, None])[:, 0]),
    lambda c: With(nn.Conv2d(c, c, 1), lambda m, x: x * m(x.mean((2, 3), True)).sigmoid()),
    lambda c: With(nn.LayerNorm(c), lambda m, x: m(x.movedim(1, -1)).movedim(-1, 1)),
    lambda c: nn.GroupNorm(2, c),
    lambda c: nn.InstanceNorm2d(c, affine=True),
    nn.BatchNorm2d,
    nn.PReLU,
    *plain(
        lambda x: F.max_pool2d(x, 3, 2, 1),
        lambda x: F.max_pool2d(x, 2, ceil_mode=True),
        lambda x: F.max_pool2d(x, 2, 1, dilation=2),
        lambda x: F.avg_pool2d(x, 3, 1, 1, count_include_pad=False),
        lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        lambda x: F.lp_pool2d(x, 2, 2),
        lambda x: x + F.adaptive_avg_pool2d(x, 1) + F.adaptive_max_pool2d(x, 1),
        lambda x: F.local_response_norm(x, 3),
        lambda x: F.interpolate(x, scale_factor=2),
        lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"),
        lambda x: F.interpolate(x, (10, 12), mode="bilinear", align_corners=True),
        lambda x: F.interpolate(x, (9, 9), mode="bicubic"),
        lambda x: F.interpolate(x, (8, 8), mode="bilinear", antialias=True),
        lambda x: x + F.interpolate(F.avg_pool2d(x, 2), x.shape[2:]),
        lambda x: F.pixel_shuffle(x, 2).repeat(1, 4, 1, 1),
        lambda x: F.pixel_unshuffle(x, 2),
        lambda x: F.pad(x, (1, 2, 1, 0), mode="replicate"),
        lambda x: torch.cat([x[..., ::2, ::2], x[..., 1::2, 1::2]], 1),
        lambda x: F.unfold(x, 2, stride=2).transpose(1, 2),
        lambda x: x.flatten(2).transpose(1, 2),
        shuffle,
        warp,
    ),
]

SEQUENCES = [
    lambda d: nn.Linear(d, 8),
    lambda d: nn.Sequential(nn.Linear(d, 16), nn.GLU()),
    nn.LayerNorm,
    nn.RMSNorm,
    lambda d: nn.TransformerEncoderLayer(d, 2, 16, batch_first=True),
    lambda d: With(nn.MultiheadAttention(d, 2, batch_first=True), lambda m, x: m(x, x, x)[0]),
    lambda d: With(nn.LSTM(d, 4, 2, batch_first=True, bidirectional=True), lambda m, x: m(x)[0]),
    lambda d: With(nn.GRU(d, 8, batch_first=True), lambda m, x: m(x)[0]),
    lambda d: With(nn.RNN(d, 8, batch_first=True), lambda m, x: m(x)[0]),
    lambda d: With(nn.Conv1d(d, 8, 3), lambda m, x: m(F.pad(x.mT, (2, 0))).mT),
    lambda d: With(nn.ConvTranspose1d(d, 8, 4, 2, 1), lambda m, x: m(x.mT).mT),
    lambda d: With(nn.Embedding(d, d), lambda m, x: x + m(x.argmax(-1))),
    lambda d: With(nn.Embedding(256, d), lambda m, x: x + m(torch.arange(x.shape[1]))),
    *plain(
        rotate,
        attend,
        heads,
        lambda x: torch.einsum("btd,bte->bde", x, x).mean(1, keepdim=True) + x,
        lambda x: torch.cat([x.mean(1, keepdim=True), x], 1),
        lambda x: x[:, 1:] - x[:, :-1],
        lambda x: x + x[:, -1:],
        lambda x: x + F.one_hot(x.argmax(-1), x.shape[-1]),
        lambda x: x + x[torch.arange(x.shape[0]), x[..., 0].argmax(1)][:, None],
        lambda x: x * F.cosine_similarity(x, x.flip(1), -1)[..., None],
        lambda x: torch.stack([part * 2 for part in x.unbind(-1)], -1),
        lambda x: F.max_pool1d(x.mT, 2).mT,
        lambda x: F.interpolate(x.mT, scale_factor=2, mode="linear").mT,
    ),
]
