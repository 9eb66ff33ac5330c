"""Whether the data loader keeps up with the networks, and how its memory grows with the dataset (Linux)."""

import json
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
import torch
from torch.utils.data import default_convert

from benchmarks.harness import create_parser, print_table
from poise.training.data.image_cache import ImageCache
from poise.training.distributed import DistributedContext
from poise.training.runs import prepare_run
from poise.training.trainer import Trainer

NETWORKS = ("efficient-rtmo", "fsem-pose", "cpmri-tpr")
MEMORY_SAMPLES = 1600


def get_resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


def measure_throughput(network: str, data: Path, temporary_directory: Path) -> list:
    """Return samples per CPU second for loading, with every image decoded again, and for training."""
    run = prepare_run(
        network, [data], temporary_directory, epochs=1, preset="small", settings={"pretrained": False}
    )
    stream, trainer = (
        run.build_stream(run.recipe, ImageCache(0)),
        Trainer(run, DistributedContext(torch.device("cpu"))),
    )
    start = time.process_time()
    batches = [default_convert(stream[batch_index]) for batch_index in range(10)]
    loading = (time.process_time() - start) / len(batches)
    for batch_index, batch in enumerate(batches[:5]):
        start = time.process_time() if batch_index <= 2 else start  # the first steps choose their kernels
        trainer.step(batch, batch_index, 0, 0.1)
    return [network, run.recipe.batch / loading, 3 * run.recipe.batch / (time.process_time() - start)]


def replicate_dataset(data: Path, copy_count: int, directory: Path) -> Path:
    """Write the dataset `copy_count` times over, with separate image paths for each copy."""
    document, images, people = json.loads((data / "labels.json").read_bytes()), [], []
    (directory / "images").mkdir(parents=True)
    for copy in range(copy_count):
        (directory / "images" / str(copy)).symlink_to(data / "images")
        images += [
            {
                "id": copy_count * i["id"] + copy,
                **{k: i[k] for k in ("width", "height")},
                "file_name": f"{copy}/{i['file_name']}",
            }
            for i in document["images"]
        ]
        people += [
            person | {"image_id": copy_count * person["image_id"] + copy}
            for person in document["annotations"]
        ]
    (directory / "labels.json").write_text(json.dumps(document | {"images": images, "annotations": people}))
    return directory


def measure_memory(data: Path) -> list:
    start, baseline_mb = time.process_time(), get_resident_mb()
    run = prepare_run("efficient-rtmo", [data], None)
    seconds, annotated_mb = time.process_time() - start, get_resident_mb()
    stream = run.build_stream(run.recipe, ImageCache(1e9 * run.recipe.cache_gb))
    for batch_index in range(MEMORY_SAMPLES // run.recipe.batch):
        stream[batch_index]
    return [
        f"{len(run.datasets[0].images):,}",
        seconds,
        round(annotated_mb - baseline_mb),
        round(get_resident_mb() - annotated_mb),
        round(get_resident_mb() - baseline_mb),
    ]


def run_in_subprocess(function, *arguments):
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = create_parser(__doc__)
    data = parser.parse_args().data.resolve() / "coco-train"
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    with tempfile.TemporaryDirectory() as name:
        temporary_directory = Path(name)
        datasets = [data, run_in_subprocess(replicate_dataset, data, 10, temporary_directory / "tenfold")]
        header = ["images", "seconds to read and check", "annotations MB", "loader MB", "both MB"]
        print_table(header, (run_in_subprocess(measure_memory, directory) for directory in datasets))
        header = ["network", "loader samples/s", "network samples/s"]
        print_table(
            header, (measure_throughput(network, data, temporary_directory / "run") for network in NETWORKS)
        )
