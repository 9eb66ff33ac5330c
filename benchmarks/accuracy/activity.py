"""Activity recognition on motion capture through synthetic cameras: confusion matrices.

A window is 2 s long, and one ends every second. Its label is derived by rule from the ground-truth 3D motion.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from benchmarks.activity_labels import SPAN_FRAMES, derive_label
from benchmarks.harness import create_parser, print_table
from benchmarks.projected_frames import lift_view
from poise.analysis.occupancy.activity import ACTIVITIES, Activity, ActivityClassifier, ActivityEstimate
from poise.core.body import compute_upright_axes
from poise.datasets.human36m import View
from poise.datasets.mocap import MOCAP_FPS, MotionCapture, read_mocap
from poise.evaluation.mpjpe import project_clips, project_trial

# Trials whose description holds at nearly every moment: a check that does not depend on the label rules.
DESCRIPTION_PATTERNS = {
    "walk": r"^(regular|casual |synchronized )?walk(8|rightangleturns| \(.*)?$|^navigate - walk",
    "dance": r"dance|charleston|lindy|footwork",
}


class Result(NamedTuple):
    trial: str
    label: Activity
    estimate: ActivityEstimate


def project_sitting_trials(data: MotionCapture, condition: str) -> Iterator[View]:
    """Yield each trial that contains sitting, whole, so that a track's path includes any sitting down."""
    rng = np.random.default_rng(0)
    for trial in data.trials:
        ends = range(SPAN_FRAMES, len(trial.joints), MOCAP_FPS)
        if any(derive_label(trial.joints, end)[0] is Activity.SITTING for end in ends):
            yield project_trial(trial, condition, rng, rng)


def iterate_results(views: Iterable[View], step: int, causal: bool) -> Iterator[Result]:
    for view in views:
        classifier, world_joints = ActivityClassifier(), view.joints @ compute_upright_axes(view.up).T
        sampled = replace(
            view, keypoints=view.keypoints[::step], scores=view.scores[::step], fps=view.fps / step
        )
        for frame in lift_view(sampled, causal):
            classifier.add_frame(frame)
            if (end := frame.index * step) >= SPAN_FRAMES and end % MOCAP_FPS == 0:
                estimate = classifier.classify_activities().get(1, ActivityEstimate())
                yield Result(view.subject, derive_label(world_joints, end)[0], estimate)


def build_row(name: str, results: list[Result]) -> list:
    counts = Counter(result.estimate.activity for result in results)
    recall = 100 * counts[name] / len(results) if name in ACTIVITIES and results else ""
    mets = [result.estimate.met for result in results if result.estimate.met] or [np.nan]
    return [name, len(results), *(counts[activity] for activity in ACTIVITIES), recall, float(np.mean(mets))]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--split", default="test")
    parser.add_argument("--fps", type=int, choices=(5, 30), default=5, help="5 is the low-cost mode's rate")
    parser.add_argument("--causal", action="store_true", help="use the lifter of live sources")
    arguments = parser.parse_args()
    data = read_mocap(arguments.data / "mocap").split(arguments.split)
    descriptions = {trial.name: trial.description.lower() for trial in data.trials}
    conditions = {
        "legs in view": project_clips(data, "video error"),
        "legs hidden": project_clips(data, "video error, legs hidden"),
        "legs hidden, whole trials with sitting": project_sitting_trials(data, "video error, legs hidden"),
    }
    for title, views in conditions.items():
        results = list(iterate_results(views, MOCAP_FPS // arguments.fps, arguments.causal))
        rows = [build_row(label, [r for r in results if r.label is label]) for label in ACTIVITIES[:-1]]
        for name, pattern in DESCRIPTION_PATTERNS.items():
            matches = [result for result in results if re.search(pattern, descriptions[result.trial])]
            rows.append(build_row(f"described as a {name}", matches))
        print_table([title, "windows", *ACTIVITIES, "recall, %", "mean met"], rows)
