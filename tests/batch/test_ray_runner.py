import os
import re
import shutil
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import cv2
import pytest
from PIL import Image

from bodies import make_frame, write_frames
from poise import PoiseError
from poise.batch import ray_runner
from poise.batch.manifest import CompletionManifest, get_file_signature
from poise.batch.options import ModelOptions
from poise.batch.prediction_runner import PredictionRunner
from poise.batch.ray_cluster import select_device
from poise.batch.settings import PredictionSettings
from poise.formats.annotated import AnnotationOptions
from poise.formats.write import write
from support import make_tracked_frames, write_clip

# A network namespace with only loopback, and a host name that only DNS could resolve.
ISOLATE = ["unshare", "-rnu", "sh", "-c", 'ip link set lo up && hostname unlisted && exec "$@"', "sh"]
TRACE = [
    "strace",
    "-f",
    "--seccomp-bpf",
    "-qq",
    "-e",
    "trace=connect,bind,sendto,sendmmsg",
    "-o",
    "trace.txt",
]


def list_output_arguments(directory):
    return ["--3d", "--out", f"{directory}/{{name}}.jsonl", "--out", f"{directory}/{{name}}.parquet"]


def find_writer_pids(directory):
    """Return the processes that have a file open in `directory`."""
    pids = set()
    for descriptors in Path("/proc").glob("[0-9]*/fd"):
        try:
            if any(link.readlink().parent == directory for link in descriptors.iterdir()):
                pids.add(int(descriptors.parent.name))
        except OSError:
            continue
    return pids


@pytest.fixture
def tracing_prefix(tmp_path):
    """The command prefix that isolates and traces a process, or none where the system does not allow it."""
    prefix = [*ISOLATE, *TRACE]
    is_usable = shutil.which("unshare") and not subprocess.run([*prefix, "true"], cwd=tmp_path).returncode
    return prefix if is_usable else []


@pytest.mark.skipif(
    not find_spec("ray") or not Path("/proc/self/fd").exists() or os.process_cpu_count() < 2,
    reason="needs Ray, /proc and two cores",
)
def test_two_workers_match_one_process_though_one_is_killed_and_use_only_loopback(
    run_cli, tracing_prefix, video_frames, tmp_path
):
    (archive := tmp_path / "archive").mkdir()
    for index in range(2):
        write_clip(archive / f"clip{index}.mp4", (video_frames + video_frames[::-1]) * 3)
    for index in range(3):
        Image.fromarray(video_frames[9 * index]).save(archive / f"image{index}.png")
    (archive / "bad.jpg").write_text("not an image")
    assert run_cli("predict", "archive", *list_output_arguments("single"))[0] == 1

    arguments = ["predict", "archive", "--ray", "local", *list_output_arguments("cluster")]
    command = [*tracing_prefix, sys.executable, "-m", "poise", *arguments]
    # Without cached bytecode each Ray process compiles Ray again, which can exceed its start-up timeout.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        while len(worker_pids := find_writer_pids(tmp_path / "cluster")) < 2:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.02)
        os.kill(worker_pids.pop(), signal.SIGKILL)
        _, stderr = process.communicate(timeout=600)
    assert (process.returncode, stderr.count("poise: error"), "bad.jpg" in stderr) == (1, 1, True)
    single, cluster = (
        {p.name: p.read_bytes() for p in Path(name).iterdir()} for name in ("single", "cluster")
    )
    assert cluster.pop(".poise-finished")
    assert (len(single), cluster) == (10, single)

    (archive / "bad.jpg").unlink()
    status, stdout, _ = run_cli(*arguments)  # starts no cluster
    assert (status, "5 were finished already" in stdout) == (0, True)

    if not tracing_prefix:
        pytest.skip("the results match; tracing connections needs unshare and strace")
    trace = Path("trace.txt").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace))
    assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert "htons(53)" not in trace


def test_a_retried_task_removes_only_what_its_lost_attempt_left(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(make_tracked_frames(), "in.jsonl", "a.parquet", "a.partial.parquet")
    settings = PredictionSettings(ModelOptions(threads=cv2.getNumThreads()))
    routes = PredictionRunner(settings.create_pipeline()).plan(
        ["in.jsonl"], ["a.parquet"], AnnotationOptions()
    )
    (task,) = ray_runner._create_tasks(routes)
    for name in ("a.partial2.parquet", "a.parquet.recovery.jsonl"):
        Path(name).write_text("left by a killed worker")
    result = ray_runner._run_task(settings, tmp_path, task)
    assert (result.summary.frame_count, result.errors, result.messages) == (3, [], [])
    assert sorted(os.listdir()) == ["a.parquet", "a.partial.parquet", "in.jsonl"]  # noqa: PTH208


def test_a_failed_retry_leaves_no_empty_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.jsonl").write_text("not JSON")
    settings = PredictionSettings(ModelOptions(threads=cv2.getNumThreads()))
    routes = PredictionRunner(settings.create_pipeline()).plan(["in.jsonl"], ["a.csv"], AnnotationOptions())
    (task,) = ray_runner._create_tasks(routes)
    Path("a.csv").touch()  # opened by a killed worker
    assert ray_runner._run_task(settings, tmp_path, task).errors
    assert [path.name for path in tmp_path.iterdir()] == ["in.jsonl"]


def test_a_successful_task_keeps_its_empty_mot_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_frames(Path("in.jsonl"), [make_frame(index, index / 10, {}) for index in range(3)])
    settings = PredictionSettings(ModelOptions(threads=cv2.getNumThreads()))
    routes = PredictionRunner(settings.create_pipeline()).plan(["in.jsonl"], ["a.txt"], AnnotationOptions())
    (task,) = ray_runner._create_tasks(routes)
    assert ray_runner._run_task(settings, tmp_path, task).errors == []
    assert Path("a.txt").read_text() == ""


def test_an_output_counts_as_finished_only_with_the_same_source_and_settings(tmp_path):
    source, output = tmp_path / "a.mp4", tmp_path / "a.csv"
    for path in (source, output):
        path.write_text("first")
    assert not CompletionManifest("fast").is_finished(get_file_signature(source), output)
    CompletionManifest("fast").mark_finished(signature := get_file_signature(source), output)
    assert CompletionManifest("fast").is_finished(signature, output)
    assert not CompletionManifest("accurate").is_finished(signature, output)
    source.write_text("edited")
    assert not CompletionManifest("fast").is_finished(get_file_signature(source), output)
    output.write_text("cut")
    assert not CompletionManifest("fast").is_finished(signature, output)


@pytest.mark.parametrize("options", [[], ["--out", "all.jsonl"], ["--out", "-"]])
def test_each_source_needs_its_own_outputs(run_cli, image, options):
    for name in ("a.png", "b.png"):
        Image.fromarray(image).save(name)
    status, _, stderr = run_cli("predict", "a.png", "b.png", "--ray", "local", *options)
    assert (status, "{name}" in stderr) == (1, True)


@pytest.mark.parametrize(("visible", "expected"), [(None, "1"), ("4, 6", "6")])
def test_a_gpu_index_selects_the_only_gpu_of_a_local_cluster(monkeypatch, visible, expected):
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": visible} if visible else {})
    assert (select_device("local", "cuda:1"), os.environ["CUDA_VISIBLE_DEVICES"]) == ("cuda", expected)
    with pytest.raises(PoiseError, match="cuda:1 does not exist"):
        select_device("local", "cuda:1")
    with pytest.raises(PoiseError, match="use --device tensorrt, not tensorrt:1"):
        select_device("auto", "tensorrt:1")
