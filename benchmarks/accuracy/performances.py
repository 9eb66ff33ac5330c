"""`poise motion` and `poise compare` on motion capture through random cameras, and on real video.

python -m benchmarks performances --data DATA angles repetitions gait jumps symmetry compare lab videos
"""

import csv
import re
from collections import defaultdict
from pathlib import Path

import numpy as np

import poise
from benchmarks import mocap_events as events
from benchmarks.harness import create_parser, print_table
from benchmarks.projected_frames import lift_view
from poise.analysis.comparison.result import compare_tracks
from poise.analysis.facing_repair import repair_facing
from poise.analysis.motion.angles import SIDES, compute_joint_angles, compute_vector_angles
from poise.analysis.motion.api import analyze_motion
from poise.analysis.motion.jumps import find_jumps
from poise.analysis.motion.kinematics import measure_motion
from poise.analysis.motion.symmetry import compute_typical_range, compute_view_angles, mark_cycles
from poise.analysis.person_sources import read_person_track
from poise.core.body import compute_upright_axes
from poise.datasets.mocap import MOCAP_FPS, Trial, read_mocap
from poise.evaluation.mpjpe import project_trial
from poise.formats.person_track import PersonTrack, TrackCollector
from poise.tracking.person_selection import PersonSelector

DANCES = r"^(?!static).*(danc|charleston|lindy|footwork|sequence|salsa)"
WALKS, RUNS = r"^(slow |fast |normal |brisk )?walk(ing)?( forward)?$", r"^(run|jog|run/jog|running)$"
JUMPS = r"jump|hop\b"
NOT_LEVEL = r"ledge|platform|box|climb|playground|flip|stool|step|bench|stair|obstacle"


def measure_angles(trials: list[Trial]) -> None:
    errors = defaultdict(list)
    for seed, trial in enumerate(events.select_trials(trials, "", 130)):
        rng, clip = np.random.default_rng(seed), events.cut_trial(trial, 5)
        view = project_trial(clip, "video error", rng, rng)
        motion = measure_motion(repair_facing(TrackCollector(lift_view(view)).build_track()))
        for name, expected in compute_joint_angles(view.joints @ compute_upright_axes(view.up).T).items():
            differences = (motion.angles[name] - expected + 180) % 360 - 180
            errors[re.sub("left_|right_", "", name)] += np.abs(differences[np.isfinite(differences)]).tolist()
    print_table(
        ["angle", "mean", "median", "90th percentile"],
        ([name.replace("_", " "), np.mean(e), *np.percentile(e, (50, 90))] for name, e in errors.items()),
    )


def measure_repetitions(trials: list[Trial]) -> None:
    rng = np.random.default_rng(0)
    cyclic = list(
        filter(None, (events.build_cyclic_trial(t, rng) for t in events.select_trials(trials, "", 130, 3)))
    )
    errors = np.array(
        [
            len(measure_motion(events.project_track(t, seed)).repetitions) - n
            for seed, (t, n) in enumerate(cyclic)
        ]
    )
    still = list(filter(None, map(events.find_still_segment, trials)))
    still += [
        events.resample_trial(trial, np.full(10 * MOCAP_FPS, len(trial.joints) // 2))
        for trial in events.select_trials(trials, "", 30)
    ]
    motions = [measure_motion(events.project_track(trial, seed)) for seed, trial in enumerate(still)]
    invented = [
        sum(bool(getattr(m, name)) for m in motions) for name in ("repetitions", "foot_strikes", "jumps")
    ]
    print(
        f"\n{len(errors)} cyclic trials: {(errors == 0).sum()} exact, {(abs(errors) <= 1).sum()} within one"
    )
    print(f"{len(still)} still trials; with repetitions, foot strikes, jumps: {invented}")


def measure_gait(trials: list[Trial]) -> None:
    rows = []
    for name, pattern in (("plain walking", WALKS), ("running", RUNS), ("any trial with walking", "walk")):
        references, reported_count, duty_factors = [], 0, []
        for seed, trial in enumerate(events.select_trials(trials, pattern, 50, 1)):
            motion = measure_motion(events.project_track(trial, seed))
            strikes, view_angles = motion.foot_strikes, compute_view_angles(motion.track.joints)
            reported_count += len(strikes)
            duty_factors += [strike.contact_time_s * motion.cadence / 1.2 for strike in strikes]
            for time, side in events.find_reference_strikes(trial):
                error = min((abs(s.time_s - time) for s in strikes if s.side == side), default=1)
                references.append((1000 * error, view_angles[motion.track.find_sample_index(time)]))
        errors, view_angles = np.array([reference for reference in references if reference[0] < 200]).T
        counts = len(references), len(errors), reported_count - len(errors)
        fractions = (f"{(e <= 35).mean():.0%}" for e in (errors, errors[view_angles >= 45]))
        rows.append([name, *counts, errors.mean(), *fractions, np.nanmedian(duty_factors)])
    columns = ["strikes", "found", "extra", "mean error, ms", "within 35 ms", "from the side"]
    print_table(["", *columns, "contact, % of stride"], rows)


def measure_jumps(trials: list[Trial]) -> None:
    errors, reported_count = [], 0
    level = [trial for trial in trials if not re.search(NOT_LEVEL, trial.description.lower())]
    for seed, trial in enumerate(events.select_trials(level, JUMPS, 50)):
        clip = events.cut_trial(trial, 30)
        jumps = find_jumps(events.project_track(clip, seed))
        reported_count += len(jumps)
        for time, height in events.find_reference_jumps(clip):
            errors.append(
                next((abs(j.height_m - height) for j in jumps if j.start_s < time < j.end_s), np.nan)
            )
    matched_errors = 100 * np.array(errors)[np.isfinite(errors)]
    print_table(
        ["jumps", "found", "extra", "mean error, cm", "median", "within 3 cm"],
        [
            [
                len(errors),
                len(matched_errors),
                reported_count - len(matched_errors),
                matched_errors.mean(),
                np.median(matched_errors),
                f"{(matched_errors <= 3).mean():.0%}",
            ]
        ],
    )


def measure_symmetry(trials: list[Trial]) -> None:
    """The index's error by view, including the views for which none is reported."""
    rng, errors = np.random.default_rng(1), defaultdict(list)
    cyclic = filter(
        None, (events.build_cyclic_trial(t, rng) for t in events.select_trials(trials, "", 130, 3))
    )
    natural = events.select_trials(trials, f"{WALKS}|jack|squat", 60, 4)
    for seed, trial in enumerate([*(trial for trial, _ in cyclic), *natural]):
        clip = events.cut_trial(trial, 15)
        track, expected = events.project_track(clip, seed), compute_joint_angles(clip.joints)
        view_angle = np.median(compute_view_angles(track.joints))
        motion = measure_motion(track)
        is_cyclic = mark_cycles(track, motion.repetitions, motion.foot_strikes)[0]
        for name, result in motion.symmetry.items():
            if result.reason in ("", "needs a front view"):
                ranges = [[compute_typical_range(expected[f"{side}_{name}"][is_cyclic]) for side in SIDES]]
                ranges.append([result.left_range_deg, result.right_range_deg])
                indices = [200 * (left - right) / (left + right) for left, right in ranges]
                errors[int(np.digitize(view_angle, (20, 40, 60)))].append(abs(indices[0] - indices[1]))
    labels = ("0 to 20", "20 to 40", "40 to 60", "60 to 90")
    print_table(
        ["degrees from the front or back", "indices", "median error, points", "90th percentile"],
        ([labels[key], len(e), *np.percentile(e, (50, 90))] for key, e in sorted(errors.items())),
    )


def project_students(dances: list[Trial], index: int) -> dict[str, PersonTrack]:
    """Return edited copies of one dance by name, each through a random camera of its own."""
    trial = dances[index]
    frames = np.arange(len(trial.joints))
    copies = {
        "the same": trial,
        "mirrored": events.mirror_trial(trial),
        "its first 4 s": events.cut_trial(trial, 4),
        "at 0.6 of the tempo": events.resample_trial(trial, np.arange(0, len(frames), 0.6)),
        "up to 0.9 s off the beat": events.resample_trial(trial, frames + 27 * np.sin(frames * np.pi / 120)),
        "frozen for 4 s": events.resample_trial(trial, np.where((frames > 30) & (frames < 150), 30, frames)),
        "the same legs, another dance's arms": events.graft_arms(trial, dances[index - len(dances) // 2]),
        "half as large": events.scale_movement(trial, 0.5),
        "motionless": events.resample_trial(trial, np.full(len(frames), len(frames) // 2)),
    }
    tracks = {
        name: events.project_track(copy, seed)
        for seed, (name, copy) in enumerate(copies.items(), 100 * index + 1)
    }
    return tracks | {
        "the same, with the error of photographs": events.project_track(
            trial, 100 * index + 50, "photo error"
        ),
        "the same, front and back confused": events.project_track(
            trial, 100 * index + 51, exchanged_fraction=0.3
        ),
    }


def measure_comparisons(trials: list[Trial]) -> None:
    """Every clip has a random camera of its own. No score counts as 0."""
    dances = [events.cut_trial(trial, 12) for trial in events.select_trials(trials, DANCES, 20, 4)]
    teachers = [events.project_track(trial, 100 * index) for index, trial in enumerate(dances)]
    results, wins = defaultdict(list), []
    for index, (trial, teacher) in enumerate(zip(dances, teachers, strict=True)):
        tracks = project_students(dances, index)
        others = [other for t, other in zip(dances, teachers, strict=True) if t.performer != trial.performer]
        tracks["motionless, arms hidden"] = events.hide_joints(tracks["motionless"], "elbow", "wrist")
        tracks["another dance, legs hidden"] = events.hide_joints(
            others[index % len(others)], "knee", "ankle"
        )
        for name, track in tracks.items():
            results[name].append(compare_tracks(track, teacher))
        other_results = [compare_tracks(other, teacher) for other in others]
        results["another performer's dance"] += other_results
        wins += [(results["the same"][-1].score or 0) > (other.score or 0) for other in other_results]
    print_table(
        ["student", "pairs", "no score", "min", "median", "max", "with a correction", "read as mirrored"],
        (
            [
                name,
                len(group),
                sum(result.score is None for result in group),
                *(
                    round(value)
                    for value in np.percentile([result.score or 0 for result in group], (0, 50, 100))
                ),
                sum(bool(result.deviations) for result in group),
                sum(result.mirrored for result in group),
            ]
            for name, group in results.items()
        ),
    )
    print(f"\nthe same dance beats another in {sum(wins)} of {len(wins)} pairs")


def measure_lab(data: Path) -> None:
    """Each squat's deepest knee flexion, the mean of left and right, against marker-based capture."""
    motion = analyze_motion(data / "lab" / "squat.mp4")
    with (data / "lab" / "squat.csv").open() as file:
        table = list(csv.DictReader(file))
    times = np.array([float(row["time"]) for row in table])
    hips, knees, ankles = (
        np.array(
            [[[float(row[f"{side}_{joint}_{axis}"]) for axis in "xyz"] for side in SIDES] for row in table]
        )
        for joint in ("hip", "knee", "ankle")
    )
    expected = compute_vector_angles(knees - hips, ankles - knees).mean(1)
    print_table(
        ["repetition", "angle", "deepest", "markers"],
        (
            [number, r.angle, r.peak_deg, expected[(times >= r.start_s) & (times <= r.end_s)].max()]
            for number, r in enumerate(motion.repetitions, 1)
        ),
    )


def measure_videos(data: Path) -> None:
    model = poise.load()

    def track_video(name: str, point: tuple[float, ...] = (), **options):
        frames = poise.track(data / "videos" / name, model, lift=True, **options)
        return read_person_track(frames, PersonSelector(point=point), "person=", None)

    teacher = track_video("dancer.avi", start=3, end=20)
    pairs = {
        "her own first 4 s": (track_video("dancer.avi", start=3, end=7), teacher),
        "her later dance, 49 to 60 s": (track_video("dancer.avi", start=49, end=60), teacher),
        "her standing still, 42 to 48 s": (track_video("dancer.avi", start=42, end=48), teacher),
        "one movement from two cameras": (
            track_video("lab_two_people_portrait.mp4", (400, 500, 0)),
            track_video("phone_rotated.mp4", (290, 300, 0)),
        ),
    }
    results = {name: compare_tracks(*tracks) for name, tracks in pairs.items()}
    print_table(
        ["student", "score", "coverage", "tempo", "corrections"],
        (
            [name, r.score, f"{r.coverage:.0%}", f"{r.tempo_ratio:.2f}", len(r.deviations)]
            for name, r in results.items()
        ),
    )


def main() -> None:
    mocap_measures = {
        "angles": measure_angles,
        "repetitions": measure_repetitions,
        "gait": measure_gait,
        "jumps": measure_jumps,
        "symmetry": measure_symmetry,
        "compare": measure_comparisons,
    }
    video_measures = {"lab": measure_lab, "videos": measure_videos}
    parser = create_parser(__doc__)
    parser.add_argument("measures", nargs="+", choices=[*mocap_measures, *video_measures])
    parser.add_argument("--split", default="test", help="`all` is the training performers, for calibration")
    arguments = parser.parse_args()
    trials = read_mocap(arguments.data / "mocap").split(arguments.split).trials
    for name in arguments.measures:
        if name in video_measures:
            video_measures[name](arguments.data)
        else:
            mocap_measures[name](trials)
