"""TSHDC: lifts a 2D keypoint track to 3D joints.

Self-attention relates the keypoints, then hybrid dilated convolutions relate the frames. The same weights run
strided over a window in training, and dilated over a stream with cached activations at inference.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from poise.core.body import BODY, BODY_WITH_FEET
from poise.core.errors import PoiseError
from poise.core.skeleton import Skeleton
from poise.lifting.codec import CONTEXT_FEATURES, build_flip_mapping

_OUTPUT_SCALE_M = 0.25  # meters per unit of the output layer


@dataclass(frozen=True)
class TshdcConfig:
    """Architecture settings. The defaults are those of the bundled lifter."""

    width: int = 256
    dilations: tuple[int, ...] = (1, 3, 9)  # of the first convolution, then of each residual block
    causal: bool = False  # predict the newest frame instead of the center frame
    attention: str = "off"  # or across the "joints" of each frame, or across a window's "frames"
    attention_width: int = 32
    heads: int = 4
    depth: int = 2
    frame_blocks: int = 4  # residual blocks that see one frame each, after the temporal ones
    dropout: float = 0.0
    answers: int = 1  # frames predicted per training window; more share computation but vary less
    angle_weight: float = 0.0  # of the loss on knee and elbow flexion

    def __post_init__(self) -> None:
        if self.attention not in ("off", "joints", "frames"):
            raise PoiseError(f"unknown attention {self.attention!r}: choose off, joints or frames")
        if min(*self.dilations, self.answers) < 1:
            raise PoiseError(
                f"dilations and answers must be at least 1, got {self.dilations} and {self.answers}"
            )

    @property
    def frames(self) -> int:
        """The receptive field."""
        return 1 + 2 * sum(self.dilations)

    @property
    def delay(self) -> int:
        """The number of future frames that a prediction needs."""
        return 0 if self.causal else sum(self.dilations)


class SelfAttention(nn.Module):
    """Eq. 3 to 11: embedding, learned positions, pre-norm layers, and a projection to x and y offsets."""

    def __init__(self, keypoint_count: int, config: TshdcConfig) -> None:
        super().__init__()
        self.keypoint_count, self.heads, width = keypoint_count, config.heads, config.attention_width
        self.per_keypoint = config.attention == "joints"
        tokens, values = (keypoint_count, 1) if self.per_keypoint else (config.frames, keypoint_count)
        self.embed = nn.Linear(3 * values, width)
        self.position = nn.Parameter(0.2 * torch.randn(tokens, width))
        self.layers = nn.ModuleList(_AttentionLayer(width, config) for _ in range(config.depth))
        self.out = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * values))
        nn.init.zeros_(self.out.get_parameter("1.weight"))

    def forward(self, features: Tensor) -> Tensor:
        """Return the (B, T, F) features with corrected keypoint positions."""
        tokens = features[..., : 3 * self.keypoint_count]
        if self.per_keypoint:
            tokens = tokens.reshape(-1, 3, self.keypoint_count).transpose(1, 2)
        tokens = self.embed(tokens) + self.position
        for layer in self.layers:
            tokens = layer(tokens)
        shifts = self.out(tokens)
        if self.per_keypoint:
            shifts = shifts.transpose(1, 2).reshape(features.shape[0], features.shape[1], -1)
        return features + F.pad(shifts, (0, self.keypoint_count + CONTEXT_FEATURES))


class _AttentionLayer(nn.Module):
    def __init__(self, width: int, config: TshdcConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.query_key_value = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        parts = self.query_key_value(tokens).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        query, key, value = parts.unbind()
        weights = (query @ key.transpose(2, 3) * query.shape[-1] ** -0.5).softmax(-1)
        tokens = tokens + self.mix((weights @ value).transpose(1, 2).flatten(2))
        return tokens + self.mlp(tokens)


def _build_dense_block(inputs: int, outputs: int, dropout: float) -> nn.Sequential:
    layers = nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU(inplace=True)
    return nn.Sequential(*layers, nn.Dropout(dropout))


class TemporalLayer(nn.Module):
    """A convolution over three frames and, if `residual`, one over a single frame and a shortcut."""

    def __init__(self, inputs: int, dilation: int, config: TshdcConfig, residual: bool) -> None:
        super().__init__()
        self.inputs, self.dilation, self.residual = inputs, dilation, residual
        # The predicted frame comes first, so that centered weights can initialize a causal model.
        self.order = (2, 1, 0) if config.causal else (1, 0, 2)
        self.conv = _build_dense_block(3 * inputs, config.width, config.dropout)
        self.pointwise = (
            _build_dense_block(config.width, config.width, config.dropout) if residual else nn.Identity()
        )

    def forward(self, frames: Tensor, input_stride: int = 1, stride: int = 1) -> Tensor:
        """(B, T, C) frames `input_stride` apart -> (B, T', width) outputs `stride` apart."""
        gap, step = self.dilation // input_stride, stride // input_stride
        if (gap, step) == (1, 3):  # each frame is used once
            taps = frames.unflatten(1, (-1, 3)).unbind(2)
        else:
            taps = tuple(frames[:, tap * gap : (tap - 2) * gap or None : step] for tap in range(3))
        stacked = torch.cat([taps[tap] for tap in self.order], -1)
        out = self.pointwise(self.conv(stacked.flatten(0, 1))).view(stacked.shape[0], stacked.shape[1], -1)
        return out + taps[self.order[0]] if self.residual else out


class Tshdc(nn.Module):
    """The lifter. Beyond the paper, it also predicts the up vector and, given foot keypoints, the feet."""

    output_names = ("vectors", "next_memory")

    def __init__(self, skeleton: Skeleton, config: TshdcConfig, _pretrained: bool = False) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.skeleton, self.body = skeleton, BODY_WITH_FEET if skeleton.has_feet else BODY
        self.features, self.flip_mapping = 3 * len(skeleton) + CONTEXT_FEATURES, build_flip_mapping(skeleton)
        self.attention = nn.Identity() if config.attention == "off" else SelfAttention(len(skeleton), config)
        self.temporal = nn.ModuleList(
            TemporalLayer(width if index else self.features, dilation, config, residual=index > 0)
            for index, dilation in enumerate(config.dilations)
        )
        self.frame_blocks = nn.ModuleList(
            nn.Sequential(
                _build_dense_block(width, width, config.dropout),
                _build_dense_block(width, width, config.dropout),
            )
            for _ in range(config.frame_blocks)
        )
        self.shrink = nn.Linear(width, 3 * len(self.body))
        nn.init.zeros_(self.shrink.weight)
        layers = zip([self.features] + [width] * len(config.dilations), config.dilations, strict=False)
        self.memory_shapes = [(2 * dilation, channels) for channels, dilation in layers]
        if config.attention == "frames":  # it mixes a whole window, so only the inputs can be reused
            self.memory_shapes = [(config.frames - 1, self.features)]

    @property
    def memory_size(self) -> int:
        """The number of values that a stream caches for one person and their horizontal flip."""
        return 2 * sum(frames * channels for frames, channels in self.memory_shapes)

    def expand_weights(self, source: Tshdc) -> dict[str, Tensor]:
        """Return the weights of `source`, whose keypoints come first here, with zeros for the others."""
        weights, added_count = source.state_dict(), len(self.skeleton) - len(source.skeleton)
        keypoint_taps, context_taps = (
            weights["temporal.0.conv.0.weight"].unflatten(1, (3, -1)).tensor_split([-CONTEXT_FEATURES], 2)
        )
        keypoint_taps = F.pad(keypoint_taps.unflatten(2, (3, -1)), (0, added_count)).flatten(2)
        weights["temporal.0.conv.0.weight"] = torch.cat([keypoint_taps, context_taps], 2).flatten(1)
        for name in ("shrink.weight", "shrink.bias"):
            added_rows = torch.zeros_like(self.get_parameter(name))[len(weights[name]) :]
            weights[name] = torch.cat([weights[name], added_rows])
        return weights

    def forward(self, features: Tensor) -> Tensor:
        """(B, T, F) -> (B, T - frames + 1, 17 or 23, 3) up, joints from the pelvis, feet from the ankles."""
        batch, length, _ = features.shape
        if self.config.attention == "frames":
            starts = torch.arange(length - self.config.frames + 1, device=features.device)
            windows = features[:, starts[:, None] + torch.arange(self.config.frames, device=features.device)]
            return self._forward_strided(windows.flatten(0, 1)).reshape(batch, -1, len(self.body), 3)
        if length == self.config.frames:
            return self._forward_strided(features)
        frames = self.attention(features)
        for layer in self.temporal:
            frames = layer(frames)
        return self._apply_head(frames)

    def predict(self, features: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Return predictions for (N, T, F) new frames, `delay` frames late, and the next (N, M) memory.

        Each is averaged with the prediction for the flipped input, which is more accurate and symmetric.
        """
        order, signs = (torch.as_tensor(part, device=features.device) for part in self.flip_mapping)
        augmented = torch.stack([features, features.index_select(2, order) * signs], 1).flatten(0, 1)
        vectors, memory = self.stream(augmented, memory.unflatten(1, (2, -1)).flatten(0, 1))
        original, flipped = vectors.unflatten(0, (-1, 2)).unbind(1)
        restored = flipped.index_select(2, order.new_tensor(self.body.flip)) * signs.new_tensor([-1, 1, 1])
        return (original + restored) / 2, memory.unflatten(0, (-1, 2)).flatten(1)

    def stream(self, features: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Run `forward` on new frames only, given (N, M / 2) cached activations of earlier frames."""
        previous = memory.split([frames * channels for frames, channels in self.memory_shapes], 1)
        next_memory: list[Tensor] = []

        def prepend_memory(frames: Tensor) -> Tensor:
            count, channels = self.memory_shapes[len(next_memory)]
            frames = torch.cat([previous[len(next_memory)].unflatten(1, (count, channels)), frames], 1)
            next_memory.append(frames[:, -count:].flatten(1))
            return frames

        if self.config.attention == "frames":
            return self(prepend_memory(features)), torch.cat(next_memory, 1)
        frames = self.attention(features)
        for layer in self.temporal:
            frames = layer(prepend_memory(frames))
        return self._apply_head(frames), torch.cat(next_memory, 1)

    def _forward_strided(self, windows: Tensor) -> Tensor:
        """Predict one frame per window, computing only the activations that it depends on."""
        frames, input_stride, dilations = self.attention(windows), 1, self.config.dilations
        for index, layer in enumerate(self.temporal):
            stride = math.gcd(*dilations[index + 1 :]) or 3 * input_stride
            frames, input_stride = layer(frames, input_stride, stride), stride
        return self._apply_head(frames)

    def _apply_head(self, frames: Tensor) -> Tensor:
        rows = frames.flatten(0, 1)
        for block in self.frame_blocks:
            rows = rows + block(rows)
        with torch.autocast(rows.device.type, enabled=False):
            return (_OUTPUT_SCALE_M * self.shrink(rows.float())).view(frames.shape[0], -1, len(self.body), 3)
