import json
import os
import socket
import subprocess
import sys
import time

import pytest
import torch
from safetensors.torch import load_file, save_file

import poise
from poise.training import loop
from poise.training.checkpoint import STATE_FILE, load_checkpoint, read_header
from poise.training.runs import prepare_run

# `poise train`, saving after every step. Each process also saves its own last weights, named by its rank.
SCRIPT = """
import os, safetensors.torch
from poise.cli import main
from poise.training import loop, metrics_logger

def train_and_save(run, *options, train=loop.train):
    yield from train(run, *options)
    last = run.model.corners.weight.detach().flatten()
    safetensors.torch.save_file({"last": last}, os.environ.get("RANK", "0"))

loop._SAVE_INTERVAL_S, loop.train = 0, train_and_save
metrics_logger.MetricsLogger.plot_curves = lambda _: None
if os.environ.get("FORK"):  # two ranks for the cost of one import
    os.environ["RANK"] = "0" if os.fork() else "1"
main()
"""


@pytest.fixture
def prepare(dataset_directory, tiny_checkpoint):
    def prepare_tiny_run(directory, epochs=1.5, **settings):
        options = {"epochs": epochs, "init": tiny_checkpoint, "settings": {"batch": "4"} | settings}
        return prepare_run("cpmri-tpr", [dataset_directory], directory, **options)

    return prepare_tiny_run


@pytest.fixture
def start_process(dataset_directory, tiny_checkpoint):
    def start(directory, *launcher, **environment):
        directory.mkdir(exist_ok=True)
        (directory / "script.py").write_text(SCRIPT)
        options = ["--data", dataset_directory, "--init", tiny_checkpoint, "--epochs=3", "--set=batch=4"]
        command = [
            sys.executable,
            *launcher,
            "script.py",
            "train",
            "cpmri-tpr",
            *options,
            "--device=cpu",
            "--out=run",
        ]
        return subprocess.Popen(
            command, cwd=directory, stdout=subprocess.PIPE, text=True, env=os.environ | environment
        )

    return start


def have_same_weights(*directories):
    first, second = (load_checkpoint(directory)[1] for directory in directories)
    return all(torch.equal(first[name], second[name]) for name in first)


def read_logged_samples(directory):
    return [json.loads(line)["samples"] for line in (directory / "log.jsonl").read_bytes().splitlines()]


@pytest.mark.parametrize("settings", [{"rate": "2e-3"}, {"optimizer": "lion", "ema": "0.99"}])
def test_stopped_run_resumes_to_the_same_weights(prepare, tmp_path, monkeypatch, settings):
    step_count = len(list(loop.train(prepare(tmp_path / "whole", **settings))))
    with monkeypatch.context() as patch:
        patch.setattr(loop, "_SAVE_INTERVAL_S", 0)
        next(loop.train(prepare(tmp_path / "stopped", **settings)))
    with pytest.raises(poise.PoiseError, match="another, unfinished run"):
        prepare(tmp_path / "stopped", epochs=3, **settings)
    assert len(list(loop.train(prepare(tmp_path / "stopped", **settings)))) == step_count - 1 > 1
    assert have_same_weights(tmp_path / "whole", tmp_path / "stopped")
    with pytest.raises(poise.PoiseError, match="finished run"):
        prepare(tmp_path / "whole")


def test_run_stored_before_newer_settings_and_defaults_resumes_with_its_own(prepare, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SAVE_INTERVAL_S", 0)
    next(loop.train(prepare(tmp_path, rate="2e-3")))  # the default rate of `--init` in older releases
    header, state = read_header(tmp_path / STATE_FILE), load_file(tmp_path / STATE_FILE)
    stage, oldest_names = header["stages"][-1], ("batch", "optimizer", "rate", "warmup", "decay", "seed")
    stage["recipe"] = {name: stage["recipe"][name] for name in oldest_names} | {"cache_gb": 4.0}
    save_file(state, tmp_path / "older", {"poise": json.dumps(header)})
    (tmp_path / "older").replace(tmp_path / STATE_FILE)
    run = prepare(tmp_path)
    assert run.messages == [f"resuming {tmp_path} after 4 samples"]
    assert (run.recipe.rate, run.recipe.frozen_statistics) == (2e-3, False)


@pytest.mark.slow
def test_killed_process_resumes_from_its_last_save(start_process, tmp_path):
    with start_process(tmp_path / "killed") as process:
        while not (tmp_path / "killed/run" / STATE_FILE).exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert "resuming run after" in start_process(tmp_path / "killed").communicate()[0]
    start_process(tmp_path / "whole").communicate()
    assert have_same_weights(tmp_path / "whole/run", tmp_path / "killed/run")
    assert read_logged_samples(tmp_path / "killed/run") == read_logged_samples(tmp_path / "whole/run")
    assert not list((tmp_path / "killed/run").glob(".*"))


@pytest.mark.parametrize(
    "launcher",
    [
        pytest.param(
            "fork", marks=pytest.mark.skipif(sys.platform != "linux", reason="forks after importing")
        ),
        pytest.param("torchrun", marks=pytest.mark.slow),
    ],
)
def test_two_processes_train_one_model_and_resume_a_run_of_one(
    prepare, start_process, tmp_path, monkeypatch, launcher
):
    monkeypatch.setattr(loop, "_SAVE_INTERVAL_S", 0)
    next(loop.train(run := prepare(tmp_path / "run", epochs=3)))
    if sys.platform == "linux":
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    if launcher == "fork":
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = str(server.getsockname()[1])
        process = start_process(tmp_path, FORK="1", WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
    else:
        loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        process = start_process(tmp_path, "-m", "torch.distributed.run", *loopback, "--nproc-per-node=2")
    out = process.communicate(timeout=300)[0]
    assert (process.returncode, out.count("resuming"), out.count("trained on")) == (0, 1, 1)
    first, second = (load_file(tmp_path / rank)["last"] for rank in "01")
    assert torch.equal(first, second)  # although each saw different samples
    assert not torch.allclose(first, run.model.corners.weight.flatten())
    assert read_logged_samples(tmp_path / "run")[:3] == [4, 8, 12]
