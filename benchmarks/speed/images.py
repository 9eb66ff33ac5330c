"""Images from file to result, one at a time and in batches, with AP, beside the baseline."""

from statistics import median

import numpy as np

from benchmarks.harness import SystemUnderTest, create_parser, print_table, run_benchmark
from poise.datasets.coco import read_coco
from poise.datasets.keypoint_dataset import KeypointDataset
from poise.evaluation.keypoint_ap import EVAL_MIN_SCORE, compute_coco_metrics

BASELINE_EVAL_MIN_SCORE = 0.001  # what the baseline's own validation uses


def compute_ap(data: KeypointDataset, results: list) -> float:
    entries = [
        {
            "image_id": annotation.id,
            "category_id": data.category,
            "keypoints": np.column_stack([points, np.ones(len(points))]).ravel().tolist(),
            "score": score,
        }
        for annotation, people in zip(data.images, results, strict=True)
        for points, score in zip(*people, strict=True)
    ]
    return compute_coco_metrics(data, entries)["AP"]


def main() -> None:
    parser = create_parser(__doc__, rounds=2)
    parser.add_argument("--models", nargs="+", default=["default"])
    parser.add_argument("--baselines", nargs="+", default=["square", "dynamic"], help="also: pytorch")
    options = parser.parse_args()
    data = read_coco(options.data / "coco-dev")
    paths = [str(annotation.path) for annotation in data.images]
    empty_indices = [index for index, annotation in enumerate(data.images) if not len(annotation.boxes)]
    systems = {f"poise, {name}": SystemUnderTest.start_poise(model=name) for name in options.models}
    systems |= {f"baseline, {name}": SystemUnderTest.start_baseline(name) for name in options.baselines}
    rows = []
    for name, (seconds, results) in run_benchmark(systems, options.rounds, paths=paths).items():
        min_score = EVAL_MIN_SCORE if name.startswith("poise") else BASELINE_EVAL_MIN_SCORE
        all_results = systems[name].request(paths=paths, min_score=min_score)["results"]
        false_positives = sum(bool(results[index][1]) for index in empty_indices)
        scores = compute_ap(data, all_results), compute_ap(data, results)
        rows.append([name, 1000 * median(seconds) / len(paths), *scores, false_positives])
    header = ["system", "ms per image", "AP", "AP at the default threshold"]
    print_table([*header, f"of {len(empty_indices)} empty, with a person"], rows)

    # The static export takes no batches.
    selected = {name: system for name, system in systems.items() if "square" not in name}
    print_table(
        ["system", "batch size", "images per second"],
        (
            [name, size, len(paths) / median(seconds)]
            for size in (4, 16)
            for name, (seconds, _) in run_benchmark(selected, 1, paths=paths, batch_size=size).items()
        ),
    )
