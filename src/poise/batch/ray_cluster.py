"""Connects to a Ray cluster, or starts a local one that makes no connection beyond loopback."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any
from unittest import mock

from poise.core.errors import PoiseError, format_error
from poise.media.addresses import redact_url

LOCAL_ADDRESS = "local"


def select_device(address: str, device: str) -> str:
    """Return the device for the tasks, each of which sees only its assigned GPU, as number 0.

    For a local cluster, `cuda:N` makes GPU N the only one that Ray finds. Call this before connecting.
    """
    kind, _, index = device.partition(":")
    if not index.isdecimal():
        return device
    if address != LOCAL_ADDRESS:
        raise PoiseError(f"a Ray cluster assigns each task its GPU: use --device {kind}, not {device}")
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        gpu_ids = [gpu_id.strip() for gpu_id in visible.split(",") if gpu_id.strip()]
        if int(index) >= len(gpu_ids):
            raise PoiseError(f"--device {device} does not exist with CUDA_VISIBLE_DEVICES={visible}")
        index = gpu_ids[int(index)]
    os.environ["CUDA_VISIBLE_DEVICES"] = index
    return kind


@contextmanager
def connect_to_cluster(address: str) -> Iterator[Any]:
    """Yield the `ray` module, connected to `address`: `local`, `auto`, HOST:PORT or ray://HOST:PORT."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    options: dict[str, Any] = {}
    if address == LOCAL_ADDRESS:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # binds to loopback, on Linux too
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex())  # excludes other users
        options = {"include_dashboard": False}
        if os.process_cpu_count() != os.cpu_count():  # Ray reads a container's quota, but not the affinity
            options["num_cpus"] = os.process_cpu_count()
    elif address.startswith("ray://") and not find_spec("grpc"):
        raise PoiseError('a ray:// address needs Ray\'s client: pip install "ray[client]"')
    import ray

    try:
        # Without the dashboard, Ray's API server runs only the usage statistics module, which queries the
        # cloud metadata services even when reporting is disabled. Ray has no option to omit that process.
        # The autoscaler and the log monitor are unused, and slow a start that Ray aborts after 15 s.
        omitted: Any = dict.fromkeys(("start_api_server", "start_monitor", "start_log_monitor"), mock.DEFAULT)
        with mock.patch.multiple("ray._private.node.Node", **omitted):
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
    except Exception as error:  # Ray's exceptions share no narrower base class
        if address == LOCAL_ADDRESS:
            raise PoiseError(f"the local Ray cluster did not start: {format_error(error)}") from error
        raise PoiseError(
            f"cannot connect to a Ray cluster at {redact_url(address)}; --ray local starts one here"
        ) from error
    try:
        yield ray
    finally:
        ray.shutdown()
