import time
from contextlib import ExitStack

import poise
from streams import CameraServer
from support import write_clip


def count_lines(directory):
    return sorted(path.read_text().count("\n") for path in directory.glob("http*.jsonl"))


def test_cameras_run_at_once_and_a_stalled_one_blocks_no_other_source(spawn_cli, video_frames, tmp_path):
    images = [image[::2, ::2].copy() for image in video_frames]
    write_clip(tmp_path / "clip.mp4", images[:5])
    with ExitStack() as stack:
        plays = [images[:10], images * 200, images * 200]  # after its one play, a server refuses connections
        urls = [stack.enter_context(CameraServer(play)).get_url("http", "mjpeg") for play in plays]
        process = spawn_cli("predict", *urls, "clip.mp4", "--out", "{name}.jsonl", "--out", "all.csv")
        while process.poll() is None and not (
            len(counts := count_lines(tmp_path)) == 3
            and counts[1] > 20
            and (tmp_path / "clip.jsonl").exists()
        ):
            time.sleep(0.05)
        process.terminate()
        stdout, stderr = process.communicate(timeout=120)
    stalled_count, *other_counts = count_lines(tmp_path)
    assert 1 <= stalled_count <= 10 < 20 < min(other_counts)
    assert (stdout.count("processed in"), "Traceback" in stderr) == (4, False)
    sources = {frame.source for path in tmp_path.glob("*.jsonl") for frame in poise.read(path) if frame.poses}
    assert {line.split(",")[0] for line in (tmp_path / "all.csv").read_text().splitlines()[1:]} == sources
