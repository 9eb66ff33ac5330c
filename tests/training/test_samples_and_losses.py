import numpy as np
import pytest
import torch
from PIL import Image

from poise import PoiseError, load
from poise.core.geometry import compute_box_sizes, compute_iou
from poise.core.skeleton import COCO, Skeleton
from poise.datasets.coco import read_coco
from poise.datasets.keypoint_dataset import ImageAnnotation, KeypointDataset
from poise.media.image_buffer import RgbBuffer
from poise.models.cpmri_tpr.loss import build_affinity_fields, compute_heatmap_divergence
from poise.models.cpmri_tpr.network import CpmriTprConfig
from poise.models.efficient_rtmo.config import EfficientRtmoConfig
from poise.models.efficient_rtmo.coordinate_classifier import ClassifierOutputs
from poise.models.efficient_rtmo.loss import compute_bin_nll, compute_varifocal_loss
from poise.models.fsem_pose.loss import build_keypoint_heatmaps, compute_distribution_focal_loss
from poise.models.layers.dense import DenseOutputs
from poise.models.layers.label_assignment import assign_aligned, resolve_conflicts, select_dynamic_k
from poise.training.data.augmentation import is_flip_enabled
from poise.training.data.batch_stream import BatchStream
from poise.training.data.image_cache import ImageCache
from poise.training.data.one_stage_dataset import OneStageDataset
from poise.training.data.top_down_dataset import TopDownDataset
from poise.training.recipe import Recipe
from support import make_standing_poses


def make_spot_dataset(directory, scale):
    """A figure that faces the camera, with a white spot on one wrist."""
    figure, image = (
        make_standing_poses([(150 * scale, 50 * scale)], 200 * scale),
        Image.new("RGB", (300 * scale,) * 2),
    )
    x, y = figure.keypoints[0, 9].round().astype(int)
    image.paste("white", (x - 5 * scale, y - 5 * scale, x + 5 * scale, y + 5 * scale))
    image.save(directory / "a.png")
    targets = figure.boxes, figure.keypoints, np.full((1, 17), 2), np.array([7000]), np.array([False])
    return KeypointDataset(
        directory, COCO, [ImageAnnotation(1, directory / "a.png", *targets, image.size)], 1
    )


@pytest.mark.parametrize("scale", [1, 5])
def test_top_down_targets_follow_the_augmentation_and_swap_sides_when_flipped(tmp_path, scale):
    samples = TopDownDataset(make_spot_dataset(tmp_path, scale), CpmriTprConfig(), ImageCache(1e8))
    offsets, sides, batch = [], set(), samples.build_batch(np.zeros(60, int), 1, np.random.default_rng(0))
    for index in range(60):
        sample = {name: values[index] for name, values in batch.items()}
        spot, wrists = np.argwhere(sample["image"].min(2) > 190)[:, ::-1] + 0.5, sample["keypoints"][9:11]
        if 20 < len(spot) < 150 and sample["labeled"][9:11].all():
            distances = np.linalg.norm(wrists - spot.mean(0), axis=1)
            offsets.append(distances.min())
            sides.add(distances.argmin())
            assert wrists[0, 0] > wrists[1, 0]  # mirrored or not, it still faces the camera
    assert len(offsets) > 30
    assert np.median(offsets) < 0.3
    assert sides == {0, 1}


def test_one_stage_targets_follow_the_augmentation(dataset_directory):
    model = load(engine="onnxruntime")  # OpenVINO would compile this size for longer than it is used
    samples, ious = (
        OneStageDataset(read_coco(dataset_directory), EfficientRtmoConfig(), ImageCache(1e8)),
        [],
    )
    for seed in range(48):
        sample = samples.build_sample(0, (320, 320), np.random.default_rng(seed))
        boxes = sample["boxes"][sample["person"] & (compute_box_sizes(sample["boxes"]).max(1) > 40)]
        ious.extend(
            compute_iou(boxes, model.detector(RgbBuffer(sample["image"]), 0.3).boxes).max(1, initial=0)
        )
    assert np.median(ious) > 0.7


def test_large_image_is_cached_downscaled_with_its_annotations(tmp_path):
    data, recipe = make_spot_dataset(tmp_path, 6), Recipe(augment=False)
    samples = OneStageDataset(data, EfficientRtmoConfig(), ImageCache(2e6), recipe)
    samples.build_sample(0, (320, 320), None)
    data.images[0].path.unlink()  # 10 MB when whole
    sample = samples.build_sample(0, (320, 320), None)
    spot = np.argwhere(sample["image"].min(2) > 127)[:, ::-1] + 0.5
    assert spot.mean(0) == pytest.approx(sample["keypoints"][0, 9], abs=0.5)


def test_mixup_blends_two_scenes_and_keeps_all_targets(tmp_path):
    data = make_spot_dataset(tmp_path, 1)
    one, both = (
        OneStageDataset(
            data, EfficientRtmoConfig(), ImageCache(0), Recipe(mosaic=0, mixup=probability)
        ).build_sample(0, (320, 320), np.random.default_rng(1))
        for probability in (0, 1)
    )
    assert (one["person"].sum(), both["person"].sum()) == (1, 2)
    assert np.array_equal(one["boxes"][0], both["boxes"][0])
    # Each scene's white spot is left at about half of its strength.
    assert 0.3 < np.ptp(both["image"]) / np.ptp(one["image"]) < 0.8


@pytest.mark.parametrize(
    "names",
    [
        ("left_paw", "right_paw"),
        ("Left Paw", "Right Paw"),
        ("l_paw", "r_paw"),
        ("LPaw", "RPaw"),
        ("pawL", "pawR"),
    ],
)
def test_flip_pairs_are_found_in_any_spelling(names):
    skeleton = Skeleton.named([*names, "TAIL", "Lip"])
    assert (skeleton.flip.tolist(), is_flip_enabled(skeleton, Recipe())) == ([1, 0, 2, 3], True)


def test_skeleton_without_flip_pairs_is_not_flipped():
    assert not is_flip_enabled(Skeleton.named(["1", "2", "3"]), Recipe())
    assert not is_flip_enabled(Skeleton.named(["left_paw"]), Recipe(mirror=False))
    with pytest.raises(PoiseError, match=r"'left_paw' has no flip pair.*mirror=off"):
        is_flip_enabled(Skeleton.named(["left_paw"]), Recipe())


class LetterSamples(str):
    def build_batch(self, indices, batch_index, rng):
        return {"letters": np.array(list(self))[indices]}


def test_epoch_repeats_each_source_as_requested():
    stream = BatchStream([LetterSamples("ab"), LetterSamples("WXYZ")], [2, 0.5], batch_size=2, seed=0)
    epoch = sorted(letter for batch_index in range(3) for letter in stream[batch_index]["letters"])
    assert (len(set(epoch[:2])), epoch[2:]) == (2, list("aabb"))


def test_processes_partition_each_batch():
    whole, *parts = (
        set(BatchStream([LetterSamples("abcdefghijkl")], [1], 6, 0, *rank_and_size)[1]["letters"])
        for rank_and_size in ((0, 1), (0, 2), (1, 2))
    )
    assert (parts[0] | parts[1], [len(part) for part in parts]) == (whole, [3, 3])


def test_heatmap_loss_is_minimal_at_the_target():
    rows, columns = (4 * (torch.arange(count) + 0.5) for count in (48, 32))
    logits = -((rows[:, None] - 101) ** 2 + (columns - 43) ** 2) / 27
    candidates = torch.tensor([[[43.0, 101], [44, 101], [42, 101], [43, 100], [43, 102]]])
    assert compute_heatmap_divergence(logits.expand(1, 5, -1, -1), candidates).argmin() == 0


def test_an_affinity_field_points_along_its_limb_only():
    cells = torch.tensor([[5.0, 1], [5, 3], [13, 0]])
    field = build_affinity_fields(torch.zeros(1, 1, 2), torch.tensor([[[10.0, 0]]]), cells, radius=2)
    assert field[0, 0].T.tolist() == [[1, 0], [0, 0], [0, 0]]


def test_sim_ota_on_a_worked_example():
    costs = torch.tensor([[1.0, 2, 3, 9], [9, 1, 9, 9]])
    ious = torch.tensor([[0.9, 0.8, 0.6, 0], [0, 0.4, 0, 0]])  # two cells for the first, one for the second
    assert [
        indices.tolist()
        for indices in resolve_conflicts(costs, *select_dynamic_k(costs, ious), torch.tensor([0, 0]))
    ] == [
        [0, 1],
        [0, 1],
    ]
    apart = resolve_conflicts(costs, *select_dynamic_k(costs, ious), torch.tensor([0, 1]))  # in two images
    assert [indices.tolist() for indices in apart] == [[0, 1, 1], [0, 0, 1]]


def test_varifocal_on_a_worked_example():
    losses = compute_varifocal_loss(torch.zeros(2), torch.tensor([0.8, 0]))
    assert losses.tolist() == pytest.approx([0.8 * np.log(2), 0.75 * 0.25 * np.log(2)])


def test_the_bin_likelihood_on_a_worked_example():
    logits, bins = torch.tensor([[[0.75, 0.25]]]).log(), torch.tensor([[0.0, 4]])
    classified = ClassifierOutputs(None, [logits] * 2, [bins] * 2, torch.tensor([[0.1]]))
    # The person is 10 pixels in size, so a bin 4 pixels off counts exp(-4 / (2 * 0.1 * 10)).
    x_likelihood, y_likelihood = (0.75 + 0.25 * np.exp(-2)) / 0.1, (0.75 * np.exp(-2) + 0.25) / 0.1
    nll = compute_bin_nll(classified, torch.tensor([[[0.0, 4]]]), torch.tensor([100.0]))
    assert nll.item() == pytest.approx(-np.log(x_likelihood * y_likelihood))


def test_one_to_one_head_gets_the_best_one_to_many_cell():
    boxes = torch.tensor([[0.0, 0, 40, 10], [0, 0, 40, 20], [0, 0, 40, 40]])  # overlaps of 0.25, 0.5 and 1
    centers = torch.tensor([[10.0, 10], [20, 20], [90, 90]])  # the last is outside the person
    out = DenseOutputs(torch.zeros(1, 3), boxes[None], None, None, centers, torch.full((3,), 8.0))
    targets = {"boxes": boxes[2:], "image": torch.tensor([0])}
    many, one = (assign_aligned(out, targets, top_k) for top_k in (3, 1))
    assert (many[0].tolist(), one[0].tolist()) == ([0, 1], [1])
    assert [*many[2].tolist(), *one[2].tolist()] == pytest.approx([0.5 / 2**6, 0.5, 0.5], rel=1e-4)


def test_distribution_focal_loss_uses_the_two_nearest_bins():
    loss = compute_distribution_focal_loss(torch.tensor([0.1, 0.6, 0.2, 0.1]).log(), torch.tensor(1.25))
    assert loss.item() == pytest.approx(-0.75 * np.log(0.6) - 0.25 * np.log(0.2))


def test_heatmap_peaks_at_each_labeled_keypoint():
    keypoints = torch.tensor([[[[12.0, 4]], [[76, 44]], [[44, 28]]]])
    (heatmap,) = build_keypoint_heatmaps(
        keypoints, torch.tensor([[[True], [True], [False]]]), torch.zeros(1, 1, 6, 10)
    )[0]
    assert heatmap[[0, 5, 0, 3], [1, 9, 2, 5]].tolist() == pytest.approx([1, 1, np.exp(-0.5), 0], abs=1e-3)
