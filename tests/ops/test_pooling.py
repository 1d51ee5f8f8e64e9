import itertools
import math
import random

import pytest
import torch
from ops_testing import assert_close, evaluate, every_check, golden_names, gpu_memory, load_golden

import ops
from ops._reference import planes
from ops._version import TORCH

LOWEST = torch.finfo(torch.float32).min


def scan(image, kernel, stride, padding):
    """Caffe's rule to the letter, for one plane."""
    sizes = [math.ceil((n + 2 * p - k) / s) + 1 for n, k, s, p in zip(image.shape, kernel, stride, padding)]
    if any(padding):
        sizes = [m - ((m - 1) * s >= n + p) for m, n, s, p in zip(sizes, image.shape, stride, padding)]
    values, best = image.tolist(), []
    for window in itertools.product(*map(range, sizes)):
        spans = [
            range(max(i * s - p, 0), min(i * s - p + k, n))
            for i, n, k, s, p in zip(window, image.shape, kernel, stride, padding)
        ]
        best.append((LOWEST, -1))
        for y, x in itertools.product(*spans):
            if values[y][x] > best[-1][0]:
                best[-1] = values[y][x], y * image.shape[1] + x
    output, indices = zip(*best)
    return torch.tensor(output).view(sizes), torch.tensor(indices, dtype=torch.int32).view(sizes)


def awkward(*shape):
    """Full of ties, and of values that never win."""
    choices = torch.tensor([math.nan, -math.inf, LOWEST, math.nan, -1.0, 0.0, 0.0, 1.0, 2.0, math.inf])
    return choices[torch.randint(len(choices), shape)]


def assert_follows_the_rule(input, geometry):
    output, indices = ops.max_pool2d(input.requires_grad_(), *geometry, return_indices=True)
    grad = torch.randint_like(output, 1, 9)
    grads = [
        torch.autograd.grad(each, input, grad)[0].cpu() for each in (output, ops.max_pool2d(input, *geometry))
    ]
    assert torch.equal(ops.max_pool2d(input.detach(), *geometry), output)
    for plane in itertools.product(*map(range, input.shape[:2])):
        values, winners = scan(input[plane], *geometry)
        assert torch.equal(output[plane].cpu(), values), geometry
        assert_close(indices[plane], winners)
        # The index −1 lands in an extra element.
        sums = torch.zeros(input[plane].numel() + 1).index_put_((winners.long(),), grad[plane].cpu(), True)
        assert_close([each[plane].flatten() for each in grads], [sums[:-1]] * 2)


@pytest.mark.parametrize("name", golden_names("pool"))
def test_matches_the_golden_file(name, device):
    golden = load_golden(name, device)
    input = golden["input"].requires_grad_()
    geometry = [golden[key].tolist() for key in ("kernel_size", "stride", "padding")]
    output, indices = ops.max_pool2d(input, *geometry, return_indices=True)
    assert_close([output, indices], [golden["output"], golden["argmax"]])
    assert_close(torch.autograd.grad(output, input, golden["grad_output"])[0], golden["grad_input"], 1e-6)


@every_check
@pytest.mark.parametrize("geometry", [(2, 2), ((3, 2), (2, 1), 1)], ids=["halving", "overlapping"])
def test_works_wherever_a_torch_operator_does(check, geometry, device):
    input = torch.randn(2, 3, 10, 12, device=device, requires_grad=True)
    check(
        lambda x: (ops.max_pool2d(x, *geometry), *ops.max_pool2d(x, *geometry, return_indices=True)),
        [input],
        1e-6,
    )


def test_random_geometries_follow_the_rule(device):
    draw = random.Random(0).randint
    for _ in range(60):
        kernel, stride = (draw(1, 5), draw(1, 5)), (draw(1, 6), draw(1, 6))
        padding = [draw(0, 1) * draw(0, k - 1) for k in kernel]
        size = [draw(max(1, k - 2 * p - s + 1), 14) for k, s, p in zip(kernel, stride, padding)]
        assert_follows_the_rule(awkward(draw(1, 2), draw(1, 6), *size).to(device), (kernel, stride, padding))


@pytest.mark.parametrize("size", [(1, 1), (2, 4), (6, 8), (5, 8), (6, 9), (4, 6), (7, 7), (20, 132)])
@pytest.mark.parametrize("misalignment", [0, 1])
def test_halving_follows_the_rule(size, misalignment, device):
    memory = awkward(10 * size[0] * size[1] + misalignment).to(device)
    assert_follows_the_rule(memory[misalignment:].view(2, 5, *size), ((2, 2), (2, 2), (0, 0)))


@pytest.mark.parametrize(
    "geometry",
    [(2, 2, 0), (2, 2, 1), (3, 2, 0), (3, 2, 1), (3, 1, 2), (5, 1, 2), (5, 1, 4), (5, 3, 2), (16, 3, 9)],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_each_dtype_and_layout_gives_what_the_reference_does(geometry, dtype, cuda):
    def pool(x):
        return ops.max_pool2d(x, *geometry), *ops.max_pool2d(x, *geometry, return_indices=True)

    def results(x):
        # Whole numbers add up exactly, in any order.
        found = evaluate(pool, [x.requires_grad_()], lambda grad: (4 * grad.float()).round().to(dtype))
        return [each.cpu() for each in (*found, pool(x.detach())[0])]

    shapes = (2, 8, 10, 16), (1, 16, 19, 7), (2, 3, 9, 5), (2, 8, 2, 2)
    for shape, layout in itertools.product(shapes, (torch.contiguous_format, torch.channels_last)):
        input = awkward(*shape).to(dtype).contiguous(memory_format=layout)
        assert all(map(torch.equal, results(input.to(cuda)), results(input.clone()))), (shape, layout)


@pytest.mark.parametrize("kernel", [2, 3])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_an_input_as_large_as_the_cache_gives_what_torch_does(kernel, layout, cuda):
    cache = getattr(torch.cuda.get_device_properties(0), "L2_cache_size", 2**22)
    input = torch.randn(cache // 2**17, 8, 64, 64, device=cuda).contiguous(memory_format=layout)
    expected = torch.nn.functional.max_pool2d(input, kernel, 2, ceil_mode=True)
    assert torch.equal(ops.max_pool2d(input, kernel, 2), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_window_without_a_winner_gives_the_lowest_of_its_dtype(dtype, device):
    input = torch.tensor([[[[math.nan, -math.inf, 1]]]], device=device).to(dtype)
    output, indices = ops.max_pool2d(input, 1, return_indices=True)
    assert output.flatten().tolist() == [torch.finfo(dtype).min] * 2 + [1]
    assert indices.flatten().tolist() == [-1, -1, 2]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("geometry", [(2, 2), (2, 2, 1), (3, 2), (3, 1, 1), (5, 1, 2), (4, 3, 1)])
def test_channels_that_are_compared_in_pairs_follow_the_same_rule(dtype, geometry, cuda):
    input = awkward(2, 16, 13, 9).to(dtype)
    input[:, ::3] *= torch.finfo(dtype).tiny / 4
    got = ops.max_pool2d(input.to(cuda, memory_format=torch.channels_last), *geometry)
    assert torch.equal(got.cpu(), ops.max_pool2d(input, *geometry))


@pytest.mark.parametrize("pixels", [1, 100, 500, 1500])
def test_the_reference_gives_the_same_in_small_pieces(pixels, monkeypatch):
    monkeypatch.setattr(planes, "_PIXELS", pixels)
    assert_follows_the_rule(awkward(3, 3, 11, 9), ((3, 2), (2, 3), (2, 0)))


@pytest.mark.parametrize("geometry", [(2, 2), (3, 2, 1)])
@pytest.mark.usefixtures("deterministic")
def test_a_gradient_reaches_the_winners_alone_even_if_infinite(geometry, device):
    input = torch.randn(1, 2, 8, 8, device=device, requires_grad=True)
    output = ops.max_pool2d(input, *geometry)
    (counts,) = torch.autograd.grad(output.sum(), input, retain_graph=True)
    (grad,) = torch.autograd.grad(output, input, torch.full_like(output, math.inf))
    assert counts.sum() == output.numel()
    assert torch.equal(grad, counts.masked_fill(counts > 0, math.inf))


@pytest.mark.parametrize("kernel", [2, 3])
@pytest.mark.parametrize("batch", [(0, 3), (2, 0)])
def test_an_empty_batch_stays_empty(batch, kernel, device):
    input = torch.zeros(*batch, 4, 4, device=device, requires_grad=True)
    got = evaluate(lambda x: ops.max_pool2d(x, kernel, 2, return_indices=True), [input])
    assert [each.shape for each in got] == [(*batch, 2, 2), (*batch, 2, 2), input.shape]


@pytest.mark.parametrize(("width", "geometry"), [(1024, (2, 2)), (1025, (2, 2)), (1024, (3, 4))])
def test_a_huge_batch(width, geometry, cuda):
    def last_image(input):
        output = ops.max_pool2d(input.requires_grad_(), *geometry)
        (grad,) = torch.autograd.grad(output, input, output.detach())
        return output[-1].detach().cpu(), grad[-1].cpu()

    with gpu_memory(24):
        input = torch.randn(513, 4, 1024, width, device=cuda)
        assert_close(last_image(input), last_image(input[-1:].detach().cpu()))
        del input


@pytest.mark.parametrize(
    ("shape", "arguments", "error", "message"),
    [
        ((3, 4, 4), (2,), ValueError, r"input must have shape \(N, C, H, W\)"),
        ((1, 1, 0, 4), (2, 1, 1), ValueError, "at least one row"),
        ((1, 1, 4, 4), (0,), ValueError, "kernel_size must be at least 1"),
        ((1, 1, 4, 4), (2, (1, 0)), ValueError, "stride must be at least 1"),
        ((1, 1, 4, 4), (2, 2**31), ValueError, "stride must be below"),
        ((1, 1, 4, 4), (2, 1, -1), ValueError, "padding must be at least 0"),
        ((1, 1, 4, 4), (2, 1, (0, 2)), ValueError, "padding must be less than kernel_size"),
        ((1, 1, 4, 4), (5,), ValueError, "kernel_size is too large"),
        ((1, 1, 4, 4), ((2, 2, 2),), ValueError, "an int or a pair"),
        ((1, 1, 4, 4), (2.0,), TypeError, "kernel_size must be an int, not float"),
        ((1, 1, 2**16, 2**16), (2, 2, 0, True), ValueError, "indices are int32"),
    ],
)
def test_a_bad_argument_is_named(shape, arguments, error, message):
    with pytest.raises(error, match=message):
        ops.max_pool2d(torch.zeros(()).expand(shape), *arguments)


def test_a_window_far_larger_than_the_image_costs_no_memory(device):
    assert_follows_the_rule(awkward(1, 2, 8, 9).to(device), ((2**20, 2**20), (2**20, 2**20), (0, 0)))


@pytest.mark.skipif(TORCH < (2, 4), reason="needs torch 2.4")
def test_a_graph_traced_without_a_gradient_can_be_trained(device):
    from torch.fx.experimental.proxy_tensor import make_fx

    def pool(input):
        return ops.max_pool2d(input, 2, 2)

    input = torch.randn(1, 2, 6, 8, device=device)
    traced = make_fx(pool)(input)
    assert_close(evaluate(traced, [input.requires_grad_()]), evaluate(pool, [input]))
