"""Serves benchmark requests with poise."""

import json
import sys

from protocol import serve_requests

import poise


class Poise:
    def __init__(self, load_options: dict, track_options: dict) -> None:
        self.model, self.track_options = poise.load(**load_options), track_options

    def predict_images(self, paths: list[str], batch_size: int = 1, **options):
        """Any `batch_size` above 1 selects `predict_batch`."""
        one_by_one = (self.model(path, **options) for path in paths)
        for poses in self.model.predict_batch(paths, **options) if batch_size > 1 else one_by_one:
            yield poses.keypoints, poses.scores

    def track_video(self, path: str):
        for frame in poise.track(path, model=self.model, **self.track_options):
            yield frame.poses.ids, frame.poses.boxes


if __name__ == "__main__":
    serve_requests(Poise(*json.loads(sys.argv[1])))
