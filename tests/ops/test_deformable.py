import contextlib
import gc
import random
from unittest import mock

import pytest
import torch
from ops_testing import (
    assert_close,
    autocast,
    cuda_side_in_python,
    evaluate,
    every_check,
    golden_names,
    gpu_memory,
    load_golden,
    opcheck,
)

import ops
from ops import _loader
from ops._checks import FLOATS
from ops._deformable import column_plan, columns, costs, fused, layer, paths, planes, scratch
from ops._deformable.limits import Limits, limits_of
from ops._reference import deformable as reference
from ops._version import TORCH

TOLERANCE = {torch.float16: 3e-3, torch.bfloat16: 2e-2, torch.float32: 5e-6, torch.float64: 1e-12}


@pytest.fixture(autouse=True)
def _nothing_remembered(monkeypatch):
    """Plans are kept with a layer, and some tests change what decides them."""
    monkeypatch.setattr(layer, "_layers", {})


def problem(device, n=2, c=6, o=4, size=(9, 11), kernel=(3, 3), dtype=torch.float32, **geometry):
    """A function of tensors, and those tensors: input, offset, mask, weight and bias."""
    geometry = {"stride": 1, "padding": 1, "dilation": 1, "groups": 1, "deformable_groups": 1, **geometry}
    window = [geometry[name] for name in ("stride", "padding", "dilation")]
    output = torch.conv2d(torch.zeros(1, 1, *size), torch.zeros(1, 1, *kernel), None, *window).shape[2:]
    samples = geometry["deformable_groups"] * kernel[0] * kernel[1]
    tensors = [
        torch.randn(n, c, *size),
        # Positions are then exact in every dtype, and some fall on whole numbers and on the border.
        torch.randn(n, 2 * samples, *output).mul(32).round() / 16,
        torch.randn(n, samples, *output),
        torch.randn(o, c // geometry["groups"], *kernel) / 4,
        torch.randn(o),
    ]
    inputs = [each.to(device, dtype).requires_grad_() for each in tensors]
    return lambda *inputs: ops.modulated_deform_conv(*inputs, **geometry), inputs


def assert_matches_float64(function, inputs, scale=1.0):
    dtype = inputs[0].dtype
    exact = [each.detach().cpu().double().requires_grad_() for each in inputs]
    output = function(*exact)
    upstream = (torch.randn(output.shape) * scale).to(dtype)
    expected = output, *torch.autograd.grad(output, exact, upstream.double())
    got = evaluate(function, inputs, upstream.to)
    assert_close(got, [each.to(dtype) for each in expected], TOLERANCE[dtype])


def force(name, request):
    """Every layer on the GPU then takes this path. "planar" is the columns, never channels-last."""
    device = request.getfixturevalue("cuda")
    chosen = {"planes": planes, "fused": fused, "columns": columns, "planar": columns}[name]
    compiled_for = limits_of(device).compiled_for
    if chosen is fused and compiled_for < 80:
        pytest.skip("the fused kernels need sm_80")
    backward = columns if chosen is fused and compiled_for < 90 else chosen
    monkeypatch = request.getfixturevalue("monkeypatch")
    monkeypatch.setattr(column_plan, "layouts", lambda each: [name != "planar" and each.segment >= 4])
    monkeypatch.setattr(paths, "fastest", lambda each: backward if each.backward else chosen)
    monkeypatch.setattr(scratch, "_SLACK_BYTES", 1 << 40)
    return device


@pytest.fixture(params=["cpu", "cuda-planes", "cuda-fused", "cuda-columns"])
def path(request):
    """A device, on which a problem with C = D takes each implementation in turn."""
    return torch.device("cpu") if request.param == "cpu" else force(request.param[5:], request)


@pytest.fixture(params=["cuda-fused", "cuda-columns", "cuda-planar"])
def general(request):
    """The same, for those that take any layer."""
    return force(request.param[5:], request)


def channels_last(inputs):
    return [
        each.detach().contiguous(memory_format=torch.channels_last).requires_grad_()
        if each.dim() == 4
        else each
        for each in inputs
    ]


def random_shape(seed):
    draw = random.Random(seed).choice
    groups, deformable_groups = draw([1, 1, 2, 3]), draw([1, 2, 3])
    return {
        "n": draw([1, 2, 5]),
        "c": groups * deformable_groups * draw([1, 4, 6, 37, 140]),
        "o": groups * draw([1, 7, 18, 19, 32]),
        "size": (draw([7, 12, 33]), draw([9, 10, 21])),
        "kernel": (draw([1, 2, 3, 4]), draw([1, 3, 5])),
        "stride": (draw([1, 2]), draw([1, 3])),
        "padding": (draw([0, 1, 4]), draw([0, 2])),
        "dilation": (draw([1, 2]), draw([1, 2])),
        "groups": groups,
        "deformable_groups": deformable_groups,
    }


def assert_matches_golden(name, device, tolerance):
    golden = load_golden(name, device)
    names = [each for each in ("input", "offset", "mask", "weight", "bias") if each in golden]
    inputs = [golden[each].requires_grad_() for each in names]
    geometry = {each: golden[each].tolist() for each in ("stride", "padding", "dilation")}
    function = ops.modulated_deform_conv if "mask" in golden else ops.deform_conv
    output = function(
        *inputs, **geometry, groups=golden["groups"], deformable_groups=golden["deformable_groups"]
    )
    assert_close(output, golden["output"], tolerance)
    grads = torch.autograd.grad(output, inputs, golden["grad_output"])
    assert_close(grads, [golden[f"grad_{each}"] for each in names], tolerance)


@pytest.mark.parametrize("name", golden_names("dcn"))
def test_matches_the_golden_file(name, device):
    assert_matches_golden(name, device, 5e-5)


@pytest.mark.parametrize("name", golden_names("dcn"))
@pytest.mark.parametrize(("tf32", "tolerance"), [(False, 5e-5), (True, 3e-3)])
def test_each_general_path_matches_the_golden_file(name, tf32, tolerance, general):
    torch.backends.cuda.matmul.allow_tf32 = tf32
    assert_matches_golden(name, general, tolerance)


@every_check
@pytest.mark.parametrize("deformable_groups", [2, 6])
def test_works_wherever_a_torch_operator_does(check, deformable_groups, device):
    check(*problem(device, deformable_groups=deformable_groups), 1e-5)


@every_check
def test_the_cuda_columns_do_too(check, request):
    check(*problem(force("columns", request), c=16, groups=2), 1e-5)


@every_check
def test_bfloat16_and_channels_last_on_cuda_do_too(check, cuda):
    if check is autocast:
        pytest.skip("starts from float32")
    function, inputs = problem(cuda, c=16, o=8, dtype=torch.bfloat16, deformable_groups=2)
    check(function, channels_last(inputs), 2e-2)


@pytest.mark.parametrize("layout", [list, channels_last])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 5e-2)], ids=str)
@pytest.mark.parametrize("deformable_groups", [2, 8])
def test_both_passes_pass_opcheck_on_cuda(deformable_groups, dtype, tolerance, layout, cuda):
    function, inputs = problem(cuda, c=8, dtype=dtype, deformable_groups=deformable_groups)
    opcheck(function, layout(inputs), tolerance)


@pytest.mark.parametrize("layout", [list, channels_last])
@pytest.mark.parametrize("chosen", [fused, columns], ids=["fused", "columns"])
def test_the_python_of_each_path_runs_without_a_gpu(chosen, layout):
    function, inputs = problem("cpu", c=16, groups=2)
    with mock.patch.object(paths, "fastest", return_value=chosen), mock.patch.multiple(
        column_plan, _MAX_BYTES=20_000, layouts=lambda _: [layout is channels_last]
    ):
        cuda_side_in_python(function, layout(inputs), 0)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, (fused, fused)),
        ({"compiled_for": 80}, (fused, columns)),
        ({"compiled_for": 75}, (columns, columns)),
        ({"dtype": torch.float64}, (columns, columns)),
        ({"outputs": 256, "images": 16}, (fused, fused)),
        ({"outputs": 256, "fast_tf32": False, "images": 16}, (columns, columns)),
        ({"outputs": 1024, "dtype": torch.bfloat16, "images": 16}, (columns, columns)),
        ({"outputs": 16, "deformable_groups": 64}, (planes, planes)),
        ({"outputs": 16, "deformable_groups": 64, "offsets_last": True}, (columns, planes)),
        ({"deformable_groups": 64, "images": 8}, (columns, columns)),
        ({"images": 2**14}, (columns, columns)),
    ],
)
def test_a_layer_gets_a_path_that_its_gpu_can_run(change, expected):
    given = {"images": 4, "outputs": 64, "deformable_groups": 1, "dtype": torch.float32, **change}
    limits = Limits(48 * 1024, change.get("compiled_for", 90), change.get("fast_tf32", True))
    groups = given["deformable_groups"]
    image = torch.empty(given["images"], 64, 64, 64, dtype=given["dtype"], device="meta")
    offset = image.new_empty(given["images"], 18 * groups, 64, 64)
    if change.get("offsets_last"):
        offset = image.new_empty(given["images"], 64, 64, 18 * groups).permute(0, 3, 1, 2)
    operands = layer.Operands(image, offset, None, image.new_empty(given["outputs"], 64, 3, 3))
    passes = [layer.Layer(operands, (1,) * 7 + (groups,), upstream) for upstream in (None, image)]
    with contextlib.ExitStack() as stack:
        for module in (column_plan, costs, fused, planes):
            stack.enter_context(mock.patch.object(module, "limits_of", return_value=limits))
        assert tuple(map(paths.fastest, passes)) == expected


def test_the_reference_gradients_are_derivatives():
    function, inputs = problem("cpu", 1, 4, 2, (3, 4), (2, 2), torch.float64, groups=2, deformable_groups=2)
    inputs[1] = (inputs[1].detach() + 0.01).requires_grad_()
    assert torch.autograd.gradcheck(lambda *inputs: function(*inputs).cos().sum((2, 3)), inputs)


def test_zero_offsets_give_a_convolution_even_on_an_image_smaller_than_the_kernel(path):
    _, (input, offset, _, weight, _) = problem(path, 81, 2, 3, (2, 1), padding=(2, 3), deformable_groups=2)
    zeros = torch.zeros_like(offset)
    got = evaluate(
        lambda x, w: ops.deform_conv(x, zeros, w, 1, (2, 3), 1, 1, 2, im2col_step=2), [input, weight]
    )
    assert_close(got, evaluate(lambda x, w: torch.conv2d(x, w, padding=(2, 3)), [input, weight]), 1e-5)


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
@pytest.mark.parametrize("seed", range(8))
def test_random_shapes_on_cuda(seed, dtype, cuda):
    assert_matches_float64(*problem(cuda, dtype=dtype, **random_shape(seed)))


@pytest.mark.parametrize("layout", [list, channels_last])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("seed", range(20, 26))
def test_random_shapes_on_each_general_path(seed, dtype, layout, general):
    function, inputs = problem(general, dtype=dtype, **random_shape(seed))
    assert_matches_float64(function, layout(inputs))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("seed", range(8, 20))
def test_random_shapes_with_offsets_for_each_channel_on_cuda(seed, dtype, cuda):
    shape = random_shape(seed)
    shape["c"] = shape["deformable_groups"] = shape["groups"] * shape["deformable_groups"]
    assert_matches_float64(*problem(cuda, dtype=dtype, **shape))


@pytest.mark.parametrize(
    "shape",
    [
        {"n": 300, "c": 3, "deformable_groups": 3},
        {"n": 3, "c": 2, "deformable_groups": 2, "size": (96, 72), "o": 17},
        {"n": 1, "c": 1, "size": (3, 700), "kernel": (7, 7), "padding": 3},
        {"n": 1, "c": 1, "size": (200, 200)},
    ],
    ids=["many channels to a block", "many blocks to a channel", "many taps", "too large for shared memory"],
)
def test_larger_planes_on_cuda(shape, cuda):
    assert_matches_float64(*problem(cuda, **shape))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    "shape",
    [
        {"c": 150, "o": 260, "size": (13, 23)},
        {"n": 1, "c": 512, "o": 128, "size": (5, 7)},
        {"n": 40, "c": 8, "o": 128, "size": (20, 32)},
        {"c": 64, "o": 64, "deformable_groups": 8, "size": (16, 35)},
        {"c": 96, "o": 24, "groups": 3, "deformable_groups": 2, "kernel": (1, 1), "padding": 0},
        {"c": 8, "o": 8, "size": (40, 1), "kernel": (3, 1), "padding": (1, 0)},
        {"c": 8, "o": 8, "size": (1, 1)},
    ],
    ids=[
        "ragged tiles",
        "long depth",
        "many tiles",
        "small offset groups",
        "overlapping groups",
        "one column",
        "one pixel",
    ],
)
def test_the_edges_of_tiles(shape, dtype, general):
    assert_matches_float64(*problem(general, dtype=dtype, **shape))


def test_long_sums_of_one_sign_keep_float32_accuracy(general):
    """Tensor cores round towards zero, which such sums would show."""
    function, inputs = problem(general, 1, 512, 8, (12, 12))
    inputs = [each.detach().abs() for each in inputs]
    # With this many images, no blocks share out the depth.
    got = function(*(each.expand(400, -1, -1, -1) for each in inputs[:3]), *inputs[3:])[:1]
    assert_close(got, function(*(each.cpu().double() for each in inputs)).float(), 5e-6)


def test_a_call_is_a_handful_of_launches_on_cuda(cuda):
    counts = []
    for images in (1, 32):
        function, inputs = problem(cuda, images, 64, 64, (64, 64))
        evaluate(function, inputs)
        with mock.patch("ops._loader.launcher", wraps=_loader.launcher) as launcher:
            evaluate(function, inputs)
        counts.append(launcher.call_count)
    assert 2 <= min(counts) <= max(counts) <= 10


def test_a_wide_layer_on_cuda(cuda):
    """Large enough to fill the GPU, and for the float64 columns to come in several pieces."""
    function, inputs = problem(cuda, 3, 128, 128, (80, 90))
    expected = evaluate(function, [each.detach().double().requires_grad_() for each in inputs])
    assert_close(evaluate(function, inputs)[:5], [each.float() for each in expected[:5]], 5e-5)


little_room = pytest.mark.parametrize(
    "shape",
    [
        {"n": 1, "c": 256, "o": 320, "size": (7, 9)},
        {"n": 1, "c": 250, "o": 210, "size": (7, 9), "groups": 2},
        {"n": 1, "c": 96, "o": 16, "size": (120, 130), "kernel": (1, 1), "padding": 0, "stride": 2},
        {"n": 3, "c": 32, "o": 16, "size": (100, 110), "kernel": (1, 1), "padding": 0},
        {"n": 1, "c": 64, "o": 32, "size": (130, 140), "stride": 2},
        {"n": 4, "c": 16, "o": 8, "size": (140, 150), "stride": 3, "deformable_groups": 16},
    ],
    ids=["large weight", "large ragged weight", "1x1 with a stride", "1x1", "stride", "planes with a stride"],
)


@pytest.mark.parametrize("layout", [list, channels_last])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@little_room
def test_layers_with_little_room_on_cuda(shape, dtype, layout, cuda):
    function, inputs = problem(cuda, dtype=dtype, **shape)
    assert_matches_float64(function, layout(inputs))


@pytest.mark.skipif(TORCH < (2, 1), reason="needs the allocator's requested bytes")
@pytest.mark.parametrize("layout", [list, channels_last])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@little_room
def test_a_pass_takes_no_more_memory_than_torchvision_on_cuda(shape, dtype, layout, cuda, request):
    function, inputs = problem(cuda, dtype=dtype, **shape)
    inputs = layout(inputs)
    if dtype == torch.float16 and limits_of(cuda).compiled_for < 60:
        pytest.skip("the input's gradient is then always summed in float32")
    deform_conv2d = pytest.importorskip("torchvision.ops").deform_conv2d

    def theirs(*inputs):
        input, offset, mask, weight, bias = (x.float() if dtype == torch.bfloat16 else x for x in inputs)
        window = shape.get("stride", 1), shape.get("padding", 1)
        return deform_conv2d(input, offset, weight, bias, *window, mask=mask).to(dtype)

    upstream = function(*inputs).detach()

    def peak(function, backward):
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_stats()["requested_bytes.all.current"]
        output = function(*inputs)
        if backward:
            torch.autograd.grad(output, inputs, upstream)
        return torch.cuda.memory_stats()["requested_bytes.all.peak"] - held

    # The collector, or autograd's thread, could free other tensors in the middle of a call.
    gc.disable()
    request.addfinalizer(gc.enable)
    with torch.autograd.set_multithreading_enabled(False):
        peak(theirs, True)  # cuBLAS allocates its workspace once.
        for backward in (False, True):
            assert peak(function, backward) <= peak(theirs, backward) + 2**20


def test_an_odd_number_of_narrow_masks_on_cuda(cuda):
    """The last one shares its word with memory outside the tensor, which compute-sanitizer would report."""
    assert_matches_float64(*problem(cuda, 1, 8, dtype=torch.bfloat16))


def test_a_misaligned_channels_last_input_on_cuda(cuda):
    function, inputs = problem(cuda, c=8)
    inputs[0] = (
        torch.randn(1 + 2 * 9 * 11 * 8, device=cuda)[1:]
        .view(2, 9, 11, 8)
        .permute(0, 3, 1, 2)
        .requires_grad_()
    )
    assert_matches_float64(function, inputs)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_narrow_dtypes_on_the_cpu(dtype):
    assert_matches_float64(*problem("cpu", dtype=dtype))


def test_channels_last_is_kept(path):
    function, inputs = problem(path, c=8, size=(8, 11), deformable_groups=8)
    got = evaluate(function, channels_last(inputs))
    assert_close(got, evaluate(function, inputs), 1e-5)
    assert all(each.is_contiguous(memory_format=torch.channels_last) for each in got[:2])


def test_a_channels_last_input_is_not_copied_on_cuda(cuda):
    if limits_of(cuda).compiled_for < 80:
        pytest.skip("the columns take more memory than a copy would")
    function, inputs = problem(cuda, 32, 64, 8, (64, 64), dtype=torch.bfloat16)
    inputs = channels_last(inputs)
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    with torch.cuda.amp.autocast() if TORCH < (1, 10) else torch.autocast("cuda", torch.bfloat16):
        function(*inputs[:3], inputs[3].float(), inputs[4].float())
    assert torch.cuda.max_memory_allocated() - held < 2 * inputs[0].numel()


@pytest.mark.skipif(TORCH < (1, 10), reason="needs autocast for bfloat16")
@pytest.mark.parametrize(
    ("narrow", "expected"),
    [((0, 1, 2), torch.bfloat16), ((0, 1), torch.bfloat16), ((0, 2), torch.float32), ((1, 2), torch.float32)],
)
def test_autocast_keeps_bfloat16_only_if_the_input_and_the_offset_have_it(narrow, expected, device):
    function, inputs = problem(device)
    mixed = [each.bfloat16() if index in narrow else each for index, each in enumerate(inputs)]
    with torch.autocast(device.type, dtype=torch.bfloat16):
        output = function(*mixed)
    assert output.dtype == expected
    wanted = function(*(each.float() for each in mixed))
    assert_close(output.float(), wanted, TOLERANCE[expected])
    grads = [torch.autograd.grad(each.sum(), inputs[3])[0] for each in (output, wanted)]
    assert_close(*grads, TOLERANCE[expected])


@pytest.mark.parametrize("samples", [1, 700, 4000])
def test_small_pieces_give_the_same(samples, path, monkeypatch):
    function, inputs = problem(path, 5, size=(5, 6), groups=2, deformable_groups=6)
    whole = evaluate(function, inputs)
    monkeypatch.setattr(reference, "_SAMPLES", samples)
    monkeypatch.setattr(column_plan, "_MAX_BYTES", 4 * samples)
    layer._layers.clear()
    assert_close(evaluate(function, inputs), whole, 1e-5)


def test_each_gradient_can_be_asked_for_alone(path):
    function, inputs = problem(path, deformable_groups=6)
    _, *expected = evaluate(function, inputs)
    for chosen, grad in enumerate(expected):
        alone = [each.detach().requires_grad_(index == chosen) for index, each in enumerate(inputs)]
        assert_close(evaluate(function, alone)[1], grad, 1e-5)


def test_channels_last_inputs_broadcast_gradients_and_in_place_activations(path):
    function, inputs = problem(path, deformable_groups=6)
    expected = torch.autograd.grad(function(*inputs), inputs, torch.ones(2, 4, 9, 11, device=path))
    last = [each.contiguous(memory_format=torch.channels_last) for each in inputs[:4]]
    assert_close(torch.autograd.grad(function(*last, inputs[4]).add_(1).sum(), inputs), expected, 1e-5)


@pytest.mark.parametrize("far", [1e4, -1e30, float("inf"), float("nan")])
def test_a_tap_far_outside_gives_zero_and_no_gradient(far, path):
    function, inputs = problem(path, deformable_groups=6)
    with torch.no_grad():
        inputs[0][..., 0, 0] = float("inf")
        inputs[1][0, 0::2] = inputs[1][1, 1::2] = far
    output, *grads, _ = evaluate(function, inputs)
    assert_close(output, inputs[4][:, None, None].expand_as(output))
    assert not any(each.any() for each in grads)


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e30])
def test_the_input_gradient_holds_when_all_taps_land_on_one_spot(scale, path):
    """Sums in fixed point overflow many times here."""
    function, inputs = problem(path, 1, 1, 1, (40, 40), (1, 1), padding=0)
    steps = torch.arange(40.0)
    with torch.no_grad():
        inputs[1][0, 0], inputs[1][0, 1] = 3.25 - steps[:, None], 39.5 - steps
        inputs[2].fill_(1)
    (grad,) = torch.autograd.grad(function(*inputs).sum() * scale, inputs[0])
    expected = torch.zeros_like(grad)
    expected[0, 0, 3:5, 39] = torch.tensor([600.0, 200.0]) * inputs[3].item() * scale
    assert_close(grad, expected, 5e-5)


def test_rare_large_gradients_among_tiny_ones(path):
    scale = torch.where(torch.arange(1600).view(40, 40) % 499 == 7, 1.0, 1e-9)
    assert_matches_float64(*problem(path, 2, 2, 1, (40, 40), deformable_groups=2), scale)


def test_an_overflowed_gradient_is_not_hidden(path):
    """Loss scaling relies on this."""
    function, inputs = problem(path, deformable_groups=6)
    upstream = torch.ones(2, 4, 9, 11, device=path)
    upstream[1, 2, 4, 5] = float("inf")
    (grad,) = torch.autograd.grad(function(*inputs), inputs[0], upstream)
    assert grad.isfinite().flatten(1).all(1).tolist() == [True, False]


def test_an_empty_batch(device):
    function, inputs = problem(device, 0)
    output, *grads = evaluate(function, inputs)
    assert output.shape == (0, 4, 9, 11)
    assert_close(grads, [torch.zeros_like(each) for each in inputs])


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("deformable_groups", [1, 2])
def test_huge_strides_on_cuda(deformable_groups, axis, cuda):
    function, inputs = problem(cuda, 3, 2, deformable_groups=deformable_groups)
    with gpu_memory(12):
        room = torch.empty(2**31 + 60_000, device=cuda)
        spread = []
        for index, each in enumerate(inputs[:3]):
            strides = list(each.stride())
            strides[axis] = 2**31 // (each.shape[axis] - 1)
            spread.append(room.as_strided(each.shape, strides, 20_000 * index).copy_(each.detach()))
        spread = [each.detach().requires_grad_() for each in spread]
        assert_close(evaluate(function, spread + inputs[3:]), evaluate(function, inputs), 1e-5)
        del room, spread


def test_huge_gradients_on_cuda(cuda):
    function, inputs = problem(cuda, 1, 17, 1, (96, 72), dtype=torch.float16, deformable_groups=17)
    inputs = [each.detach() for each in inputs]
    batch = [each.expand(1020, -1, -1, -1) for each in inputs[:3]] + inputs[3:]
    with gpu_memory(8):
        last = [
            torch.autograd.grad(function(input, offset.requires_grad_(), *rest).sum(), offset)[0][-1].clone()
            for input, offset, *rest in (batch, inputs)
        ]
    assert_close(*last)


def test_a_batch_past_four_gigabytes_on_cuda(cuda):
    function, inputs = problem(cuda, 1, 64, 8, (64, 64), (1, 1), torch.float16, padding=0)
    inputs = [each.detach() for each in inputs]
    batch = [each.expand(8200, -1, -1, -1) for each in inputs[:3]] + inputs[3:]
    with gpu_memory(40):
        last = []
        for input, *rest in (batch, inputs):
            output = function(input.requires_grad_(), *rest)
            last.append([output[-1].clone(), torch.autograd.grad(output.sum(), input)[0][-1].clone()])
            del output
    assert_close(*last, 3e-3)


def test_a_huge_image_on_cuda(cuda):
    with gpu_memory(12):
        image = torch.zeros(1, 2**13 + 1, 2**13, 32, device=cuda, dtype=torch.float16).permute(0, 3, 1, 2)
        image[0, :, -1, 2] = 1
        offset = image.new_tensor([0, 2]).view(1, 2, 1, 1).expand(1, 2, 2, 1)
        output = ops.deform_conv(image, offset, image.new_ones(1, 32, 1, 1), stride=2**13)
        del image
    assert output.flatten().tolist() == [0, 32]


@pytest.mark.usefixtures("deterministic")
@pytest.mark.parametrize(("c", "deformable_groups"), [(6, 6), (200, 1)])
def test_only_atomic_gradients_are_refused_as_nondeterministic(c, deformable_groups, device, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    function, inputs = problem(device, c=c, deformable_groups=deformable_groups)
    for index, each in enumerate(inputs):
        alone = [other if other is each else other.detach() for other in inputs]
        if device.type == "cuda" and index in (0, 3):
            with pytest.raises(RuntimeError, match="deform_conv does not have a deterministic"):
                evaluate(function, alone)
        else:
            assert_close(evaluate(function, alone), evaluate(function, alone))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"input": torch.zeros(6, 9, 11)}, ValueError, r"input must have shape \(N, C, H, W\)"),
        ({"input": torch.zeros(2, 6, 9, 11).int()}, TypeError, "input must be torch.float16 or"),
        ({"input": torch.zeros(2, 6, 0, 11)}, ValueError, "input needs a channel, a row and a column"),
        ({"offset": torch.zeros(2, 9, 9, 11)}, ValueError, "offset must .* with 2·D·kh·kw = 18"),
        ({"offset": torch.zeros(2, 18, 11, 9)}, ValueError, "offset must .* with Ho = 9"),
        ({"offset": torch.zeros(2, 18, 9, 11).double()}, TypeError, "offset must be torch.float32, not"),
        ({"mask": torch.zeros(1, 9, 9, 11)}, ValueError, "mask must .* with N = 2"),
        ({"mask": None}, TypeError, "mask must be a tensor"),
        ({"weight": torch.zeros(0, 6, 3, 3)}, ValueError, "weight must not be empty"),
        ({"bias": torch.zeros(5)}, ValueError, "bias must .* with O = 4"),
        ({"groups": 2}, ValueError, "weight must .* with C/G = 3"),
        ({"groups": 4}, ValueError, "groups must divide the input's"),
        ({"groups": 3, "weight": torch.zeros(4, 2, 3, 3)}, ValueError, "groups must divide the output's"),
        ({"deformable_groups": 4}, ValueError, "deformable_groups must divide"),
        ({"dilation": 6}, ValueError, "smaller than the dilated kernel"),
        ({"stride": 0}, ValueError, "stride must be at least 1"),
        ({"stride": 1.0}, TypeError, "stride must be an int, not float"),
        ({"padding": (1, -1)}, ValueError, "padding must be at least 0"),
        ({"padding": (1, 1, 1)}, ValueError, "padding must be an int or a"),
    ],
)
def test_a_bad_argument_is_named(change, error, message):
    arguments = dict(zip(("input", "offset", "mask", "weight", "bias"), problem("cpu")[1]), padding=1)
    with pytest.raises(error, match=message):
        ops.modulated_deform_conv(**{**arguments, **change})


def test_mixed_devices_are_refused(cuda):
    function, inputs = problem(cuda)
    with pytest.raises(ValueError, match="bias is on cpu, but input is on cuda:0"):
        function(*inputs[:4], inputs[4].cpu())
