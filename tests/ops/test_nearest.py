import pytest
import torch
from ops_testing import assert_close, evaluate, every_check, golden_names, gpu_memory, load_golden

import ops
from ops._reference import clouds as reference
from ops._version import TORCH


def clouds(device, batch=2, n=300, m=517):
    return [torch.rand(batch, count, 3, device=device, requires_grad=True) for count in (n, m)]


@pytest.mark.parametrize("name", golden_names("nn"))
def test_matches_the_golden_file(name, device):
    golden = load_golden(name, device)
    a, b = golden["xyz1"].requires_grad_(), golden["xyz2"].requires_grad_()
    upstream = golden["grad_dist1"], golden["grad_dist2"]
    grads = golden["grad_xyz1"], golden["grad_xyz2"]

    distances = ops.nn_distance(a, b)
    assert_close(distances, (golden["dist1"], golden["dist2"]), 1e-5)
    assert_close(torch.autograd.grad(distances, (a, b), upstream), grads, 1e-5)

    raw = ops.NNDistance(a, b)
    raw_grads = ops.NNDistanceGrad(a, b, raw[1], raw[3], *upstream)
    assert_close(raw, [golden[key] for key in ("dist1", "idx1", "dist2", "idx2")], 1e-5)
    assert_close(raw_grads, grads, 1e-5)
    assert not any(each.requires_grad for each in (*raw, *raw_grads))


@every_check
def test_works_wherever_a_torch_operator_does(check, device):
    check(ops.nn_distance, clouds(device), 1e-5)


@every_check
def test_the_forms_without_autograd_do_too(check, device):
    def both(a, b):
        dist1, idx1, dist2, idx2 = ops.NNDistance(a, b)
        return (idx1, idx2, *ops.NNDistanceGrad(a, b, idx1, idx2, dist1, dist2))

    check(both, [each.detach() for each in clouds(device)], 1e-5)


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 1, 700), (2, 256, 257), (70_000, 2, 3), (0, 4, 5)])
def test_agrees_with_brute_force_far_from_the_origin(shape, device):
    def brute_force(a, b):
        distances = (a[:, :, None] - b[:, None]).square().sum(3)
        return distances.min(2).values, distances.min(1).values

    inputs = [(each.detach() + 100).requires_grad_() for each in clouds(device, *shape)]
    got = evaluate(ops.nn_distance, inputs)
    if shape[0]:
        assert_close(got, evaluate(brute_force, inputs), 1e-5)
    else:
        assert [each.shape for each in got] == [(0, 4), (0, 5), (0, 4, 3), (0, 5, 3)]


def lattice(batch, count, side):
    """Whole numbers make every distance exact, and many of them equal."""
    return torch.randint(side, (batch, count, 3)).float()


def assert_exact(a, b, cuda):
    """Alone, where every pair is compared, and in a batch that repays trees. Also without the indices."""
    expected = ops.NNDistance(a, b)
    for copies in (1, 100):
        batches = [each.to(cuda).repeat(copies, 1, 1) for each in (a, b)]
        got = *ops.NNDistance(*batches), *ops.nn_distance(*batches)
        for each, wanted in zip(got, (*expected, *expected[::2])):
            assert torch.allclose(each.cpu(), wanted.repeat(copies, 1), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("side", [2, 9, 200])
def test_random_shapes_give_the_reference_indices_exactly(side, cuda):
    edges = [1, 15, 16, 17, 33, 64, 65, 129, 256, 257, 512, 513, 1024, 1025]
    shapes = [*zip(edges, reversed(edges)), *zip(edges, edges), *torch.randint(1, 1700, (8, 2)).tolist()]
    for n, m in shapes:
        assert_exact(lattice(2, n, side), lattice(2, m, side), cuda)


AWKWARD = {
    "coincident": lambda points: points * 0,
    "half padding": lambda points: points * (points[..., :1] > 50),
    "on a line": lambda points: points * torch.tensor([0, 1, 0]),
    "one stray point": lambda points: points.index_fill(1, torch.tensor([0]), 2**40),
    "a few places": lambda points: points - points % 50,
    "not a number": lambda points: points.index_fill(1, torch.tensor([333, 600]), float("nan")),
    "infinite": lambda points: points.index_fill(1, torch.tensor([333]), float("inf")),
    "far away": lambda points: points + 1000,
    "subnormal distances": lambda points: points * 2.0**-70,
}


@pytest.mark.parametrize("change", AWKWARD.values(), ids=list(AWKWARD))
def test_awkward_clouds_give_the_reference_indices_exactly(change, cuda):
    a, b = lattice(2, 700, 100), change(lattice(2, 1100, 100))
    for first in (a, change(a)):
        assert_exact(first, b, cuda)


@pytest.mark.parametrize("shape", [(2, 40, 17_000), (1, 540_000, 20), (2, 1500, 3100), (66_000, 1, 65)])
def test_lopsided_clouds_and_long_batches_do_too(shape, cuda):
    a, b = (lattice(shape[0], count, 60) for count in shape[1:])
    assert_close(ops.NNDistance(a.to(cuda), b.to(cuda)), ops.NNDistance(a, b))


@pytest.mark.parametrize("shape", [(3, 512, 33), (3, 513, 33), (300, 40, 7)])
def test_small_clouds_get_the_same_gradients_in_one_launch_or_two(shape, cuda):
    clouds = [torch.rand(shape[0], count, 3, requires_grad=True) for count in shape[1:]]
    got = evaluate(ops.nn_distance, [each.detach().to(cuda).requires_grad_() for each in clouds])
    assert_close(got, evaluate(ops.nn_distance, clouds), 1e-5)


def test_many_points_can_pull_on_one(cuda):
    """Each cloud's points all choose the first of the collapsed one, and some warps span two clouds."""
    a, b = lattice(3, 150, 9).requires_grad_(), torch.ones(3, 70, 3, requires_grad=True)
    moved = [each.detach().to(cuda).requires_grad_() for each in (a, b)]
    assert_close(
        evaluate(ops.nn_distance, moved, torch.round), evaluate(ops.nn_distance, [a, b], torch.round)
    )


def test_a_deep_tree_does_too(cuda):
    a, b = lattice(1, 8000, 60).to(cuda), lattice(1, 540_000, 60).to(cuda)
    dist1, idx1, dist2, idx2 = ops.NNDistance(a, b)
    for queries, targets, got in ((a, b, (dist1, idx1)), (b, a, (dist2, idx2))):
        distances = (queries[:, :50, None] - targets[:, None]).square().sum(3)
        least = distances.min(2, keepdim=True).values
        first = ((distances == least).cumsum(2) == 0).sum(2)
        assert_close([each[:, :50] for each in got], [least[..., 0], first.int()])


@pytest.mark.skipif(TORCH < (2, 4), reason="needs torch 2.4")
def test_a_graph_traced_without_a_gradient_can_be_trained(device):
    from torch.fx.experimental.proxy_tensor import make_fx

    inputs = clouds(device)
    traced = make_fx(ops.nn_distance)(*(each.detach() for each in inputs))
    assert_close(evaluate(traced, inputs), evaluate(ops.nn_distance, inputs), 1e-5)


@pytest.mark.parametrize("value", [float("nan"), float("inf"), 3e38])
def test_extreme_points_count_as_in_torch_min(value, device):
    a, b = lattice(3, 700, 9), lattice(3, 1100, 9)
    a[0, 650, 2] = b[0, 530, 2] = b[0, 1090, 2] = b[1, 5, 0] = value
    a[2, :, 1] = -value
    distances = (a[:, :, None] - b[:, None]).square().sum(3)
    got = ops.NNDistance(a.to(device), b.to(device))
    for distance, index, expected in ((*got[:2], distances.min(2)), (*got[2:], distances.min(1))):
        assert torch.allclose(distance.cpu(), expected.values, rtol=0, atol=0, equal_nan=True)
        assert_close(index, expected.indices.int())


@pytest.mark.parametrize("pairs", [1, 50, 200])
def test_the_reference_gives_the_same_in_small_pieces(pairs, monkeypatch):
    a, b = clouds("cpu", 5, 7, 11)
    whole = ops.NNDistance(a, b)
    monkeypatch.setattr(reference, "_PAIRS", pairs)
    assert_close(ops.NNDistance(a, b), whole)


def test_one_distance_alone_gives_gradients(device):
    a, b = clouds(device)
    dist1, dist2 = ops.nn_distance(a, b)
    expected = torch.autograd.grad(dist2.sum() + 0 * dist1.sum(), (a, b), retain_graph=True)
    assert_close(torch.autograd.grad(dist2.sum(), (a, b)), expected, 1e-5)


def test_a_nan_point_is_not_hidden(device):
    a, b = (each.detach() for each in clouds(device, 1))
    b[0, 400, 1] = float("nan")
    dist1, idx1, dist2, _ = ops.NNDistance(a, b)
    assert dist1.isnan().all()
    assert (idx1 == 400).all()
    assert dist2.isnan().nonzero().tolist() == [[0, 400]]


def test_an_index_out_of_range_adds_nothing(device):
    a, b = clouds(device, 1, 2, 2)
    index = torch.tensor([[-1, 2**31 - 1]], dtype=torch.int32, device=device)
    ones = torch.ones(1, 2, device=device)
    assert_close(ops.NNDistanceGrad(a, b, index, index, ones, ones), [torch.zeros_like(a)] * 2)


def test_huge_offsets(cuda):
    a, b = clouds(cuda, 3)
    with gpu_memory(12):
        spread = torch.empty(2**31 + 900, device=cuda).as_strided(a.shape, (2**30, 3, 1)).copy_(a.detach())
        got = evaluate(ops.nn_distance, [spread.requires_grad_(), b])
        assert_close(got, evaluate(ops.nn_distance, [a, b]), 1e-5)


def test_a_huge_number_of_pairs(cuda):
    a = torch.cartesian_prod(*[torch.arange(41.0)] * 3)[None].to(cuda)
    order = torch.randperm(41**3).to(cuda)
    dist1, idx1, dist2, idx2 = ops.NNDistance(a, a[:, order] + 0.25)
    assert_close([idx1[0], idx2[0]], [order.argsort().int(), order.int()])
    assert_close([dist1, dist2], [torch.full_like(dist1, 3 / 16)] * 2)


@pytest.mark.usefixtures("deterministic")
def test_only_the_cuda_backward_is_refused_as_nondeterministic(device):
    a, b = clouds(device)
    loss = ops.nn_distance(a, b)[0].sum()
    if device.type == "cuda":
        with pytest.raises(RuntimeError, match="nn_distance does not have a deterministic"):
            loss.backward()
    else:
        assert torch.autograd.grad(loss, a)[0].any()


@pytest.mark.parametrize(
    ("b", "error", "message"),
    [
        (torch.zeros(2, 5, 2), ValueError, r"setb must have shape \(B, M, 3\), not \(2, 5, 2\)"),
        (torch.zeros(5, 3), ValueError, "setb must have shape"),
        (torch.zeros(3, 5, 3), ValueError, "with B = 2"),
        (torch.zeros(2, 0, 3), ValueError, "at least one point"),
        (torch.zeros(2, 5, 3).double(), TypeError, "setb must be torch.float32 or .*, not torch.float64"),
        (torch.zeros(2, 5, 3).to_sparse(), TypeError, "dense"),
        ([[[0, 0, 0]]], TypeError, "setb must be a tensor, not list"),
    ],
)
def test_a_bad_argument_is_named(b, error, message):
    with pytest.raises(error, match=message):
        ops.nn_distance(torch.zeros(2, 4, 3), b)


def test_mixed_devices_are_refused(cuda):
    with pytest.raises(ValueError, match="setb is on cpu, but seta is on cuda:0"):
        ops.nn_distance(torch.zeros(1, 1, 3, device=cuda), torch.zeros(1, 1, 3))
