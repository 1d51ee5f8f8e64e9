import functools
from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from ops_testing import assert_close, evaluate, every_check, golden_names, gpu_memory, load_golden

import ops
from ops._reference import tiles

NAMES = "source", "depth", "K", "inv_K", "T"
both_alignments = pytest.mark.parametrize("align_corners", [False, True])


def scene(device, batch=2, channels=3, height=19, width=70):
    """Every entry of every matrix is disturbed, so that none can be ignored or swapped unnoticed."""
    K = torch.eye(4).repeat(batch, 1, 1)
    K[:, :2, :3] = torch.tensor([[0.6 * width, 0, 0.5 * width], [0, 0.9 * height, 0.5 * height]])
    inv_K = K.inverse() + 0.02 / max(height, width) * torch.randn(batch, 4, 4)
    K, T = K + 0.02 * torch.randn(batch, 4, 4), torch.eye(4) + 0.05 * torch.randn(batch, 4, 4)
    source, depth = torch.rand(batch, channels, height, width), 2 + torch.rand(batch, 1, height, width)
    return [each.to(device).requires_grad_() for each in (source, depth, K, inv_K, T)]


def identity_scene(device, height=5, width=6):
    source = torch.rand(1, 2, height, width, device=device)
    matrices = [torch.eye(4, device=device)[None].clone() for _ in range(3)]
    return [each.requires_grad_() for each in (source, torch.full_like(source[:, :1], 3), *matrices)]


def layers(depth, K, inv_K, T, eps=1e-7):
    batch, _, height, width = depth.shape
    points = ops.BackprojectDepth(batch, height, width)(depth, inv_K)
    return points, ops.Project3D(batch, height, width, eps)(points, K, T)


def layers_by_definition(depth, K, inv_K, T, eps=1e-7):
    """In float64, with autograd's gradients."""
    batch, _, height, width = depth.shape
    index = torch.arange(height * width, device=depth.device).double()
    pixels = torch.stack([index % width, (index / width).floor(), torch.ones_like(index)])
    points = F.pad(depth.flatten(2) * (inv_K[:, :3, :3].double() @ pixels), (0, 0, 0, 1), value=1)
    X, Y, Z, _ = (K.double() @ T.double() @ points).unbind(1)
    grid = torch.stack([X / (width - 1), Y / (height - 1)], 2) / (Z + eps)[..., None] * 2 - 1
    return points, grid.view(batch, height, width, 2)


def assert_follows_the_definition(inputs, align_corners=False, eps=1e-7, tolerance=1e-4):
    source, *geometry = inputs
    expected = evaluate(lambda *each: [x.float() for x in layers_by_definition(*each, eps)], geometry)
    assert_close(evaluate(functools.partial(layers, eps=eps), geometry), expected, tolerance)

    # The gradient jumps where a sample crosses a pixel, so samples within rounding of one are left out.
    grid = layers_by_definition(*geometry, eps)[1].detach()
    sides = grid.new_tensor([source.shape[3], source.shape[2]])
    position = (grid + 1) / 2 * (sides - 1) if align_corners else (grid + 1) / 2 * sides - 0.5
    clear = ((position - position.round()).abs() > 1e-6 * sides).all(3)[:, None]

    def by_definition(source, *geometry):
        grid = layers_by_definition(*geometry, eps)[1]
        return F.grid_sample(
            source.double(), grid, padding_mode="border", align_corners=align_corners
        ).float()

    got = evaluate(functools.partial(ops.warp, align_corners=align_corners, eps=eps), inputs, clear.mul)
    assert_close(got, evaluate(by_definition, inputs, clear.mul), tolerance)


@pytest.mark.parametrize("name", golden_names("warp"))
def test_matches_the_golden_file(name, device):
    golden = load_golden(name, device)
    inputs = [golden[name].requires_grad_() for name in NAMES]
    expected_grads = [golden[f"grad_{name}"] for name in NAMES]
    align_corners = bool(golden["align_corners"])

    points, grid = layers(*inputs[1:])
    assert_close([points, grid], [golden["points"], golden["grid"]], 1e-4)
    sampled = F.grid_sample(inputs[0], grid, padding_mode="border", align_corners=align_corners)
    for warped in (sampled, ops.warp(*inputs, align_corners)):
        assert_close(warped, golden["warped"], 1e-4)
        grads = torch.autograd.grad(warped, inputs, golden["grad_warped"], retain_graph=True)
        assert_close(grads, expected_grads, 1e-4)

    loss = ops.reprojection_loss(warped, golden["target"])
    grads = torch.autograd.grad(loss, (inputs[1], inputs[4]), golden["grad_loss"])
    assert_close([loss, *grads], [golden[key] for key in ("loss", "loss_grad_depth", "loss_grad_T")], 5e-4)


@every_check
def test_warp_works_wherever_a_torch_operator_does(check, device):
    check(ops.warp, scene(device, 2, 3, 9, 13), 1e-4)


@every_check
def test_the_layers_do_too(check, device):
    backproject, project = ops.BackprojectDepth(2, 9, 13), ops.Project3D(2, 9, 13)

    def both(depth, inv_K, points, K, T):
        return backproject(depth, inv_K), project(points, K, T)

    _, depth, K, inv_K, T = scene(device, 2, 3, 9, 13)
    points = (2 + torch.rand(2, 4, 9 * 13, device=device)).requires_grad_()
    check(both, [depth, inv_K, points, K, T], 1e-4)


@both_alignments
def test_follows_the_definition_wherever_a_tile_ends(align_corners, device):
    for height, width in zip([2, 3, 4, 7, 8, 9, 17, 35, 2], [2, 31, 32, 33, 64, 65, 130, 2, 97]):
        batch, channels = torch.randint(1, 8, (2,)).tolist()
        assert_follows_the_definition(scene(device, batch, channels, height, width), align_corners)


@pytest.mark.parametrize("shape", [(70_000, 1, 2, 3), (2, 3, 400, 700)])
def test_many_tiles(shape, cuda):
    assert_follows_the_definition(scene(cuda, *shape), tolerance=1e-3)


@pytest.mark.parametrize("channels", [5, 8, 13, 20, 36, 132])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_many_channels_in_either_layout_give_what_the_reference_does(channels, dtype, cuda):
    source, *geometry = scene("cpu", 2, channels, 11, 37)
    source = source.detach().to(dtype)
    expected = evaluate(ops.warp, [source, *geometry])
    moved = [each.detach().to(cuda).requires_grad_() for each in geometry]
    for layouts in product((torch.contiguous_format, torch.channels_last), repeat=2):
        image = source.to(cuda).contiguous(memory_format=layouts[0])
        got = evaluate(
            ops.warp, [image, *moved], lambda grad, layout=layouts[1]: grad.contiguous(memory_format=layout)
        )
        assert_close(got, expected, 1e-3 if dtype == torch.float32 else 1e-2)


@pytest.mark.parametrize("shape", [(3, 2, 4), (2, 19, 72)])
def test_rows_that_divide_into_quads_give_the_same_points(shape, cuda):
    _, depth, K, inv_K, T = scene(cuda, shape[0], 1, *shape[1:])
    shifted = torch.cat([inv_K.new_zeros(1), inv_K.flatten()])[1:].view(inv_K.shape)
    for matrices in (inv_K, inv_K.transpose(1, 2), inv_K[:1].expand_as(inv_K), shifted):
        expected = layers_by_definition(depth, K, matrices, T)[0].float()
        assert_close(ops.BackprojectDepth(*shape)(depth, matrices), expected, 1e-6)


def test_an_image_taller_than_a_grid(cuda):
    inputs = identity_scene(cuda, 2**21 + 5, 3)
    inputs[1].data.fill_(1)
    warped = ops.warp(*inputs, align_corners=True, eps=0)
    assert_close(warped, inputs[0])
    (grad_T,) = torch.autograd.grad(warped.sum(), inputs[4])
    assert_close(grad_T[0, 1, 3], (inputs[0][..., -1, :] - inputs[0][..., 1, :]).sum(), 1e-2)


def test_eps_and_points_behind_the_camera(device):
    inputs = scene(device)
    inputs[1].data[..., ::2] *= -1
    assert_follows_the_definition(inputs, eps=0.25)


def test_an_identity_pose_reproduces_the_source_only_with_aligned_corners(device):
    inputs = identity_scene(device)
    assert_close(ops.warp(*inputs, align_corners=True, eps=0), inputs[0])
    assert (ops.warp(*inputs, eps=0) - inputs[0]).abs().max() > 0.1


def test_a_whole_coordinate_takes_the_slope_to_its_right_and_a_bound_none(device):
    inputs = identity_scene(device)
    source, T = inputs[0], inputs[4]
    (grad_T,) = torch.autograd.grad(ops.warp(*inputs, align_corners=True, eps=0).sum(), T)
    # Slopes from the second pixel to the last but one add up to a difference, and the depth is 3.
    across, down = source[..., -1] - source[..., 1], source[..., -1, :] - source[..., 1, :]
    assert_close(grad_T[0, :2, 3], torch.stack([across.sum(), down.sum()]) / 3, 1e-5)


def test_coordinates_that_are_not_finite_stay_inside_the_source(device):
    source, depth, K, inv_K, T = identity_scene(device)
    depth.data.zero_()
    for shift, row, column in [((1, -1), 0, -1), ((-1, 1), -1, 0), ((0, 0), 0, 0)]:
        T.data[0, :2, 3] = torch.tensor(shift)
        warped, _, *grads = evaluate(functools.partial(ops.warp, eps=0), [source, depth, K, inv_K, T])
        assert_close(warped, source[..., row, column, None, None].expand_as(source))
        assert not any(grad.any() for grad in grads)


@pytest.mark.parametrize("wanted", range(5), ids=NAMES)
def test_a_gradient_alone_is_the_same(wanted, device):
    def both(*inputs):
        return ops.warp(*inputs) + layers(*inputs[1:])[1].sum(3)[:, None]

    inputs = scene(device)
    expected = evaluate(both, inputs)[1 + wanted]
    inputs = [each.requires_grad_(i == wanted) for i, each in enumerate(inputs)]
    assert_close(evaluate(both, inputs)[1:], [expected], 1e-5)


@pytest.mark.usefixtures("deterministic")
def test_only_the_sources_gradient_on_cuda_is_refused_as_nondeterministic(device):
    inputs = scene(device)
    if device.type == "cuda":
        with pytest.raises(RuntimeError, match=r"source's gradient in ops\.warp does not have"):
            evaluate(ops.warp, inputs)
        inputs[0].requires_grad_(False)
    assert_close(evaluate(ops.warp, inputs), evaluate(ops.warp, inputs))
    assert_close(evaluate(layers, inputs[1:]), evaluate(layers, inputs[1:]))


@pytest.mark.parametrize(("batch", "channels"), [(0, 3), (2, 0)])
def test_empty_images_give_empty_results_and_zero_gradients(batch, channels, device):
    inputs = scene(device, batch, channels, 4, 5)
    assert_close(evaluate(ops.warp, inputs), [torch.zeros_like(each) for each in (inputs[0], *inputs)])
    shapes = [each.shape for each in evaluate(layers, inputs[1:])]
    assert shapes == [(batch, 4, 20), (batch, 4, 5, 2), *(each.shape for each in inputs[1:])]


def test_the_layers_take_any_batch_and_hold_no_state(device):
    _, depth, K, inv_K, T = scene(device, 3, 1, 4, 5)
    backproject, project = ops.BackprojectDepth(12, 4, 5), ops.Project3D(12, np.int64(4), 5)
    assert_close(project(backproject(depth, inv_K), K, T), layers(depth, K, inv_K, T)[1])
    assert not any(each.state_dict() for each in (backproject, project, ops.SSIM()))


@pytest.mark.parametrize("elements", [1, 12, 60, 300])
def test_the_reference_gives_the_same_in_small_pieces(elements, monkeypatch):
    monkeypatch.setattr(tiles, "_ELEMENTS", elements)
    assert_follows_the_definition(scene("cpu", 3, 2, 5, 7))


def test_huge_results(cuda):
    """The inputs repeat along the batch, so only the results take memory."""

    def last_of_many(function, inputs, wanted):
        inputs = [each.detach().expand(513, *each.shape[1:]) for each in inputs]
        result = function(*(each.requires_grad_(i in wanted) for i, each in enumerate(inputs)))
        upstream = result.new_ones(()).expand_as(result)
        grads = torch.autograd.grad(result, [inputs[i] for i in wanted], upstream)
        assert_close([each[-1] for each in (result, *grads)], [each[0] for each in (result, *grads)], 1e-5)
        assert all(each[-1].any() for each in (result, *grads))

    source, depth, K, inv_K, T = scene(cuda, 1, 4, 1024, 1024)
    points = layers(depth, K, inv_K, T)[0]
    with gpu_memory(20):
        last_of_many(ops.warp, [source, depth, K, inv_K, T], [0, 4])
        last_of_many(ops.BackprojectDepth(1, 1024, 1024), [depth, inv_K], [0, 1])
        last_of_many(ops.Project3D(1, 1024, 1024), [points, K, T], [0, 2])


@pytest.mark.parametrize("axis", range(4))
def test_huge_strides(axis, cuda):
    source, *rest = scene(cuda, 3, 3, 3, 3)
    strides = [27, 9, 3, 1]
    strides[axis] = 2**30 + 81
    with gpu_memory(12):
        spread = (
            torch.empty(2**31 + 300, device=cuda).as_strided(source.shape, strides).copy_(source.detach())
        )
        got = evaluate(ops.warp, [spread.requires_grad_(), *rest])
        assert_close(got, evaluate(ops.warp, [source, *rest]), 1e-5)
        del spread


@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        ("depth", torch.zeros(2, 1, 5, 4), ValueError, "depth must have shape .* H = 4"),
        ("depth", torch.zeros(2, 3, 4, 5), ValueError, r"depth must have shape \(B, 1, H, W\)"),
        ("K", torch.zeros(2, 3, 3), ValueError, r"K must have shape \(B, 4, 4\)"),
        ("inv_K", torch.zeros(1, 4, 4), ValueError, "inv_K must have shape .* B = 2"),
        ("T", torch.zeros(2, 4, 4).double(), TypeError, "T must be torch.float32"),
        ("source", None, TypeError, "source must be a tensor"),
    ],
)
def test_a_bad_argument_is_named(name, value, error, message):
    with pytest.raises(error, match=message):
        ops.warp(**{**dict(zip(NAMES, scene("cpu", 2, 3, 4, 5))), name: value})


def test_bad_sizes_are_refused():
    _, depth, K, inv_K, T = scene("cpu", 2, 3, 4, 5)
    with pytest.raises(ValueError, match="at least 2×2"):
        ops.warp(*scene("cpu", 1, 1, 1, 5))
    with pytest.raises(ValueError, match=r"at most 2\*\*24"):
        ops.Project3D(1, 2, 2**24 + 1)
    with pytest.raises(ValueError, match=r"depth must have shape \(B, 1, 5, 4\)"):
        ops.BackprojectDepth(2, 5, 4)(depth, inv_K)
    with pytest.raises(ValueError, match=r"points must have shape \(B, 4, 20\)"):
        ops.Project3D(2, 4, 5)(torch.zeros(2, 4, 21), K, T)


def test_an_infinite_depth_gives_an_infinite_point(device):
    depth = torch.full((1, 1, 2, 2), float("inf"), device=device)
    points = ops.BackprojectDepth(1, 2, 2)(depth, torch.eye(4, device=device)[None])
    assert points[0, :, 3].tolist() == [float("inf")] * 3 + [1]
