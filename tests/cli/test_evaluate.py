import json
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def test_bundled_model_ap_equals_pycocotools_and_is_at_least_44(run_cli, data):
    status, out, _ = run_cli("eval", data / "coco-dev", "--json", "--out", "results.json")
    ground_truth = COCO(data / "coco-dev" / "labels.json")
    reference = COCOeval(ground_truth, ground_truth.loadRes("results.json"), "keypoints")
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    assert status == 0
    assert list(json.loads(out).values()) == pytest.approx(100 * reference.stats, abs=1e-6)
    assert json.loads(out)["AP"] >= 44


def test_missing_annotation_file_is_named(run_cli):
    status, _, err = run_cli("eval", "nowhere")
    assert (status, "labels.json: no such file" in err) == (1, True)


def test_models_lists_what_runs_apart_from_what_trains(run_cli):
    ready, trainable = run_cli("models")[1].split("\n\n")
    assert "default" in ready
    assert "efficient-rtmo" in trainable
    assert "cpmri-tpr" in trainable


def test_true_boxes_evaluate_a_partial_dataset(run_cli, data, tmp_path):
    document = json.loads((data / "lspet/labels.json").read_bytes())
    images = [
        image | {"file_name": str(data / "lspet/images" / image["file_name"])}
        for image in document["images"][:20]
    ]
    people = [person for person in document["annotations"] if person["image_id"] in {i["id"] for i in images}]
    (tmp_path / "few.json").write_text(json.dumps(document | {"images": images, "annotations": people}))
    status, out, _ = run_cli("eval", "few.json", "--true-boxes", "--json", "--out", "results.json")
    assert (status, len(json.loads((tmp_path / "results.json").read_bytes()))) == (0, len(people))
    assert json.loads(out)["AP50"] > 30
    assert "is an input" in run_cli("eval", "few.json", "--out", "few.json", "--overwrite")[2]


def test_keypoints_are_matched_by_name_and_missing_ones_are_named(run_cli, data):
    document = json.loads((data / "coco-train/labels.json").read_bytes())
    images = [
        i | {"file_name": str(data / "coco-train/images" / i["file_name"])} for i in document["images"][:4]
    ]
    people = [person for person in document["annotations"] if person["image_id"] in {i["id"] for i in images}]
    names = document["categories"][0]["keypoints"]

    def evaluate(names, step):
        annotations = [
            p | {"keypoints": np.reshape(p["keypoints"], (-1, 3))[::step].ravel().tolist()} for p in people
        ]
        categories = [{"id": 1, "keypoints": names[::step]}]
        Path("a.json").write_text(
            json.dumps({"images": images, "annotations": annotations, "categories": categories})
        )
        return run_cli("eval", "a.json", "--json", "--true-boxes", "--out", "results.json")

    expected = json.loads(evaluate(names, 1)[1])
    assert json.loads(evaluate([name.replace("_", " ").title() for name in names], -1)[1]) == expected
    assert expected["AP"] > 10
    assert "the model default lacks: snout" in evaluate(["snout", *names[1:]], 1)[2]
