"""A PyTorch model behind the inference `Engine` interface."""

from typing import Any

import torch

from poise.core.geometry import Floats, Pixels
from poise.runtime.metadata import ModelInfo


class TorchEngine:
    """Gives a model the same preprocessing and decoding as its exported file. Sets it to evaluation mode."""

    batch = 1

    def __init__(self, model: Any, info: ModelInfo) -> None:
        self.model, self.info = model.eval(), info

    @torch.no_grad()
    def run(self, *batches: Pixels, low_latency: bool = False) -> list[list[Floats]]:
        """Return the outputs of `model.predict` for each (B, H, W, 3) batch."""
        device = next(self.model.parameters()).device
        outputs = [self.model.predict(torch.tensor(images, device=device)) for images in batches]
        return [[tensor.cpu().numpy() for tensor in output] for output in outputs]
