"""A clip's TRC and BVH files in OpenSim and Blender themselves, through their Python wheels."""

import json
import shutil
import subprocess
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import poise
from benchmarks.harness import WORKER_DIRECTORY, create_parser
from poise.core.body import JOINT_INDICES, compute_norms, normalize_vectors
from poise.formats.person_track import TrackCollector

BVH_NODES = {"LeftLeg": "left_knee", "LeftFoot": "left_ankle", "RightForeArm": "right_elbow", "Head": "neck"}


def run_worker(python: Path, name: str, directory: Path) -> dict:
    output = subprocess.check_output([python, WORKER_DIRECTORY / name], cwd=directory, text=True)
    return json.loads(next(line for line in output.splitlines() if line.startswith("{")))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--python", type=Path, required=True, help="an interpreter with opensim and bpy")
    parser.add_argument("--osim", type=Path, required=True, help="Rajagopal2016.osim, from OpenSim's models")
    parser.add_argument("--clip", default="videos/outdoor_sports2d.mp4", help="relative to --data")
    parser.add_argument("--feet", action="store_true")
    options = parser.parse_args()
    frames = list(poise.track(options.data / options.clip, poise.load(feet=options.feet), lift=True))
    with TemporaryDirectory() as name:
        directory = Path(name)
        poise.write(frames, directory / "poses.trc", directory / "poses.bvh")
        shutil.copytree(files("poise.formats") / "opensim", directory, dirs_exist_ok=True)
        shutil.copy(options.osim, directory / "Rajagopal2016.osim")
        opensim = run_worker(options.python.absolute(), "opensim_worker.py", directory)
        blender = run_worker(options.python.absolute(), "blender_worker.py", directory)

    track = TrackCollector(frames).build_track()
    thighs, shanks = normalize_vectors(np.diff(track.joints[:, 1:4], axis=1)).swapaxes(0, 1)
    knee_errors = np.abs(
        opensim["knee_angle_r"] - np.degrees(np.arccos((thighs * shanks).sum(1).clip(-1, 1)))
    )
    print(f"OpenSim: mean RMS marker error {100 * np.mean(opensim['marker_error']):.1f} cm")
    print(f"OpenSim: right knee {knee_errors.mean():.1f} degrees from the track's, on average")
    heads = {name: np.subtract(points, blender["heads"]["Hips"]) for name, points in blender["heads"].items()}
    joints = track.joints - track.joints[:, :1]
    errors = [
        compute_norms(heads[node] - joints[:, JOINT_INDICES[joint]]) for node, joint in BVH_NODES.items()
    ]
    print(f"Blender: {blender['fps']:g} fps, shortest bone {100 * min(blender['lengths']):.1f} cm")
    print(f"Blender: joints {1000 * np.mean(errors):.1f} mm from the track's, on average")
