from dataclasses import replace

import numpy as np
import pytest

import poise
from poise.core.geometry import enclose_points
from poise.core.skeleton import COCO, Skeleton
from poise.evaluation.mpjpe import project_clips
from poise.inference.top_down import TopDownEstimator
from poise.tracking.swap_filter import LeftRightSwapFilter
from support import make_standing_poses

PERSON = replace(
    make_standing_poses([(0, 0)], ids=[1]), keypoint_scores=np.linspace(0.6, 0.9, 17, dtype=np.float32)[None]
)
LEGS_ONLY = np.where(np.arange(17) >= 11, COCO.flip, np.arange(17))


def swap_sides(poses, order=COCO.flip):
    return replace(
        poses, keypoints=poses.keypoints[:, order], keypoint_scores=poses.keypoint_scores[:, order]
    )


def apply_filter(frames, fps=30):
    swap_filter = LeftRightSwapFilter(frames[0].skeleton)
    return [swap_filter(poses, index / fps) for index, poses in enumerate(frames)]


@pytest.mark.parametrize("order", [COCO.flip, LEGS_ONLY])
def test_brief_swap_is_undone_with_its_scores(order):
    for poses in apply_filter([PERSON] * 5 + [swap_sides(PERSON, order)] * 3 + [PERSON], fps=60):
        assert (poses.keypoints == PERSON.keypoints).all()
        assert (poses.keypoint_scores == PERSON.keypoint_scores).all()


@pytest.mark.parametrize(("wrong_frames", "seconds"), [(1, 0.15), (300, 0.6)])
def test_lasting_swap_is_accepted(wrong_frames, seconds):
    after = apply_filter([swap_sides(PERSON)] * wrong_frames + [PERSON] * 60, fps=60)[wrong_frames:]
    right = [(poses.keypoints == PERSON.keypoints).all() for poses in after]
    assert right == sorted(right) and right.index(True) / 60 == pytest.approx(seconds, abs=0.02)


def test_new_track_at_the_same_position_is_unfiltered():
    other = replace(swap_sides(PERSON), ids=np.array([2]))
    assert apply_filter([PERSON] * 5 + [other])[-1] is other


def test_keypoints_without_a_flip_pair_are_unchanged():
    skeleton = Skeleton.named([name.replace("right_ear", "hat") for name in COCO.names])
    frames = [replace(poses, skeleton=skeleton) for poses in (PERSON, swap_sides(PERSON))]
    assert (apply_filter(frames, fps=60)[1].keypoints[0] != PERSON.keypoints[0]).any(1).nonzero()[
        0
    ].tolist() == [
        3,
        4,
    ]


@pytest.mark.parametrize("step", [1, 2, 3])
def test_real_leg_crossings_and_rotations_are_unchanged(mocap, step):
    keywords = ("run", "spin", "turn")
    trials = [trial for trial in mocap.trials if any(word in trial.description.lower() for word in keywords)]
    assert len(trials) > 30
    for view in project_clips(replace(mocap, trials=trials[:: len(trials) // 15]), "clean"):
        points, scores = view.keypoints[::step, None], view.scores[::step, None]
        frames = [
            poise.Poses(
                keypoints,
                confidences,
                enclose_points(keypoints, confidences > -1),
                np.ones(1),
                np.ones(1, np.int64),
            )
            for keypoints, confidences in zip(points, scores, strict=True)
        ]
        assert all(a is b for a, b in zip(apply_filter(frames, view.fps / step), frames, strict=True))


def test_tracker_undoes_swaps_in_real_video_unless_raw(model, dancer_frames):
    class SwappingEstimator(TopDownEstimator):
        swapping = False

        def __call__(self, *arguments):
            poses = super().__call__(*arguments)
            return swap_sides(poses) if self.swapping else poses

    def count_side_changes(**options):
        top_down, sides = SwappingEstimator(model.top_down.engine), []
        tracker = poise.Tracker(replace(model, top_down=top_down), **options)
        for index, frame in enumerate(dancer_frames):
            top_down.swapping = index in (10, 17, 18, 25)
            sides += [left > right for left, right in tracker.update(frame, index / 60).keypoints[:1, 5:7, 0]]
        return np.count_nonzero(np.diff(sides))

    assert count_side_changes(smooth=False, every_frame=True) == 6
    assert count_side_changes(every_frame=True) == count_side_changes() == 0


def test_hips_never_stay_opposed_to_the_shoulders():
    for poses in apply_filter([PERSON] * 5 + [swap_sides(PERSON, LEGS_ONLY)] * 60, fps=60):
        assert (poses.keypoints == PERSON.keypoints).all()
