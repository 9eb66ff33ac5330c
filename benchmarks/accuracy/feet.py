"""Mean keypoint similarity of the feet, end to end, on a dataset with foot annotations."""

import numpy as np

import poise
from benchmarks.harness import parse_dataset_arguments, print_table
from poise.core.geometry import compute_iou, compute_oks_exponents
from poise.datasets.coco import read_coco
from poise.inference.assignment import solve_assignment


def main() -> None:
    options = parse_dataset_arguments(__doc__)
    data, model, tables = read_coco(options.data / options.dataset), poise.load(options.model, feet=True), []
    for annotation in data.images:
        poses = model(annotation.path)
        rows, columns = solve_assignment(1 - compute_iou(annotation.boxes, poses.boxes), 0.5)
        pair = annotation.keypoints[rows], poses.keypoints[columns]
        similarities = np.zeros(annotation.visibility.shape)  # a missed person scores 0
        similarities[rows] = np.exp(
            -compute_oks_exponents(*pair, annotation.areas[rows], model.skeleton.sigma_array)
        )
        tables.append(np.ma.array(similarities, mask=annotation.visibility == 0))
    table = np.ma.concatenate(tables)
    table = table[table[:, 17:].count(1) > 0]
    print(f"{len(table)} people with foot annotations")
    groups = {"all six": ("toe", "heel"), "toes": ("toe",), "heels": ("heel",), "ankles": ("ankle",)}
    rows = ([name, f"{table[:, model.skeleton.find(*parts)].mean():.3f}"] for name, parts in groups.items())
    print_table(["keypoints", "similarity"], rows)
