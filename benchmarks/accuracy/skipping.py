"""Agreement of default tracking, which skips network passes, with `every_frame=True`."""

from itertools import islice

import numpy as np

import poise
from benchmarks.harness import create_parser, print_table
from poise.core.geometry import BODY_AREA_FRACTION, compute_box_areas, compute_iou, compute_oks_exponents
from poise.core.poses import VISIBLE_SCORE
from poise.inference.assignment import solve_assignment
from poise.media.containers import VIDEO_SUFFIXES


def measure_agreement(expected_frames: list[poise.Frame], actual_frames: list[poise.Frame]) -> list:
    """Return the mean OKS over visible keypoints, that of wrists and ankles, and the % of people matched."""
    similarities, person_count = [], 0
    for expected, actual in ((a.poses, b.poses) for a, b in zip(expected_frames, actual_frames, strict=True)):
        person_count += len(expected)
        rows, columns = solve_assignment(1 - compute_iou(expected.boxes, actual.boxes), 0.6)
        areas = BODY_AREA_FRACTION * compute_box_areas(expected.boxes[rows])
        pair = expected.keypoints[rows], actual.keypoints[columns]
        values = np.exp(-compute_oks_exponents(*pair, areas, expected.skeleton.sigma_array))
        similarities.append(np.ma.array(values, mask=expected.keypoint_scores[rows] < VISIBLE_SCORE))
    table = np.ma.concatenate(similarities)
    if not table.count():
        return ["no people", "", ""]
    extremities = table[:, expected.skeleton.find("wrist", "ankle")]
    extremity_text = f"{extremities.mean():.3f}" if extremities.count() else ""
    return [f"{table.mean(1).mean():.3f}", extremity_text, 100 * len(table) / person_count]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--model", default="default")
    parser.add_argument("--reference", help="a more accurate model to score both modes against")
    parser.add_argument("--clips", nargs="+", help="by default, all in videos/")
    parser.add_argument("--max-frames", type=int)
    options = parser.parse_args()
    model, reference = poise.load(options.model), options.reference and poise.load(options.reference)

    def measure_clip(path) -> list:
        def track_clip(tracked_model: poise.Model, **settings) -> list[poise.Frame]:
            return list(islice(poise.track(path, tracked_model, **settings), options.max_frames))

        every_frame, default = track_clip(model, every_frame=True), track_clip(model)
        row = [path.name, len(default), *measure_agreement(every_frame, default)]
        if reference:
            expected = track_clip(reference, every_frame=True, smooth=False)
            row += [measure_agreement(expected, frames)[0] for frames in (every_frame, default)]
        return row

    videos = options.data / "videos"
    names = options.clips or sorted(path.name for path in videos.iterdir() if path.suffix in VIDEO_SUFFIXES)
    header = ["clip", "frames", "OKS", "wrists and ankles", "% of people matched"]
    header += ["every frame, against the reference", "default, against it"] * bool(reference)
    print_table(header, (measure_clip(videos / name) for name in names))
