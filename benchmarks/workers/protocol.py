"""The request loop of every worker process, so that the same code times all systems."""

import json
import sys
import time


def serve_requests(system) -> None:
    """Answer one JSON request per line: `path` of a video, or `paths` of images with their options."""
    responses, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        arguments, start_time = json.loads(line), time.perf_counter()
        results = list((system.track_video if "path" in arguments else system.predict_images)(**arguments))
        response = {"seconds": time.perf_counter() - start_time, "results": results}
        print(json.dumps(response, default=lambda array: array.tolist()), file=responses, flush=True)
