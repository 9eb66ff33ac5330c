"""Train the bundled activity network on the training performers, in about seven CPU-minutes.

python -m weights.train_activity ../shared/data/mocap [--validate]
"""

import argparse
import zlib
from pathlib import Path

import numpy as np
import torch
from torch import nn

from poise.analysis.occupancy.activity import (
    ACTIVITIES,
    WEIGHTS_PATH,
    compute_sitting_evidence,
    run_network,
    select_activity,
)
from poise.datasets.mocap import read_mocap
from weights.activity_dataset import Windows, build_windows

CLIP_COUNT, STEP_COUNT, BATCH_SIZE, HIDDEN_WIDTH = 12000, 4000, 256, 96
FOLD_COUNT = 3
CLASS_COUNT = len(ACTIVITIES) - 1
# Each class's share of the batches, with legs in view and with legs hidden, chosen on held-out performers.
CLASS_WEIGHTS = np.array([[1.2, 1.9, 1.6, 0.9, 1.2], [0.1, 1.1, 1.5, 0.52, 0.52]])


def train_network(windows: Windows) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each layer's weights and bias, with the features' standardization folded into the first."""
    torch.manual_seed(0)
    features, labels, movement_mets, legs_hidden, *_ = windows
    mean, deviation = features.mean(0), features.std(0) + 1e-3
    inputs, targets = torch.tensor((features - mean) / deviation), torch.tensor(labels)
    log_mets = torch.tensor(np.log1p(movement_mets), dtype=torch.float32)
    groups = labels + CLASS_COUNT * legs_hidden
    sampling = torch.tensor(CLASS_WEIGHTS.ravel()[groups] / np.bincount(groups)[groups])
    batches = torch.multinomial(sampling, STEP_COUNT * BATCH_SIZE, replacement=True).view(STEP_COUNT, -1)
    network = nn.Sequential(
        *(nn.Dropout(0.1), nn.Linear(features.shape[1], HIDDEN_WIDTH), nn.ReLU()),
        *(nn.Dropout(0.1), nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH // 2), nn.ReLU()),
        nn.Linear(HIDDEN_WIDTH // 2, CLASS_COUNT + 1),
    )
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.3, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=STEP_COUNT)
    for batch in batches:
        outputs = network(inputs[batch])
        loss = nn.functional.cross_entropy(outputs[:, :-1], targets[batch], label_smoothing=0.05)
        loss += 3 * nn.functional.smooth_l1_loss(outputs[:, -1], log_mets[batch], beta=0.2)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    linear = [layer for layer in network if isinstance(layer, nn.Linear)]
    (weights, bias), *rest = [
        (layer.weight.detach().numpy().T, layer.bias.detach().numpy()) for layer in linear
    ]
    return [(weights / deviation[:, None], bias - (mean / deviation) @ weights), *rest]


def save_layers(layers: list[tuple[np.ndarray, np.ndarray]], path: Path) -> None:
    names = [f"{name}_{index}" for index in range(len(layers)) for name in ("weights", "bias")]
    np.savez(path, **dict(zip(names, (array for layer in layers for array in layer), strict=True)))


def cross_validate(windows: Windows) -> np.ndarray:
    """Return (N, 6) outputs, each from a network that was trained without that window's performer."""
    folds = np.array([zlib.crc32(performer.encode()) % FOLD_COUNT for performer in windows.performer])
    outputs = np.zeros((len(folds), CLASS_COUNT + 1))
    for fold in range(FOLD_COUNT):
        layers = train_network(Windows(*(column[folds != fold] for column in windows)))
        outputs[folds == fold] = run_network(windows.features[folds == fold], layers)
    return outputs


def print_recalls(windows: Windows, outputs: np.ndarray) -> None:
    """Print the recalls and the movement rate's error on unmodified motion, at 5 fps or more."""
    activities = (
        select_activity(logits, visible, compute_sitting_evidence(logits, visible), path)
        for logits, visible, path in zip(
            outputs[:, :-1], windows.is_visible, windows.sitting_log_odds, strict=True
        )
    )
    predictions = np.array([*map(ACTIVITIES.index, activities)])
    errors = np.abs(np.expm1(outputs[:, -1]) - windows.movement_met)
    is_scored = windows.is_real & (windows.track_age_s >= 2) & (windows.step <= 6)
    is_scored &= (
        windows.is_visible[:, 2].any(1) | ~windows.legs_hidden
    )  # a hand is in view, as in the benchmark
    for name, rows in (("legs in view", ~windows.legs_hidden), ("legs hidden", windows.legs_hidden)):
        recalls = (
            f"{ACTIVITIES[i]} {(predictions[rows & is_scored & (windows.label == i)] == i).mean():.1%}"
            for i in range(CLASS_COUNT)
        )
        print(f"{name}: {', '.join(recalls)}; mean error {errors[rows & is_scored].mean():.2f} met")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mocap", type=Path)
    parser.add_argument("--validate", action="store_true", help="also cross-validate by performer")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    windows = build_windows(read_mocap(arguments.mocap).split("all").trials, CLIP_COUNT)
    if arguments.validate:
        print_recalls(windows, cross_validate(windows))
    save_layers(train_network(windows), WEIGHTS_PATH)


if __name__ == "__main__":
    main()
