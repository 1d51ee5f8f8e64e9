import pytest
import torch
from ops_testing import assert_close, evaluate, every_check, golden_names, gpu_memory, load_golden

import ops
from ops._reference import clouds as reference
from ops._version import TORCH

# A sink that is full to within rounding still draws offers, so masses and gradients vary more than costs.
COST, MASS = 1e-4, 2e-3


def clouds(device, batch=2, n=70, m=133):
    return [torch.rand(batch, count, 3).to(device).requires_grad_() for count in (n, m)]


def without_autograd(a, b):
    match, _ = ops.ApproxMatch(a, b)
    return (match, ops.MatchCost(a, b, match), *ops.MatchCostGrad(a, b, match))


def dense_match(a, b):
    """The definition, with whole matrices and in float64."""
    distances = (b[:, :, None].double() - a[:, None].double()).square().sum(3)
    m, n = distances.shape[1:]
    match, supply, capacity = 0, max(1, m // n), torch.full_like(distances[:, :, :1], max(1, n // m))
    for power in range(7, -2, -1):
        affinity = (-(4.0**power) * distances).exp()
        offers = affinity * capacity * supply / (1e-9 + (affinity * capacity).sum(1, keepdim=True))
        offered = offers.sum(2, keepdim=True)
        moved = offers * (capacity / (offered + 1e-9)).clamp(max=1)
        capacity = (capacity - offered).clamp(min=0)
        supply = (supply - moved.sum(1, keepdim=True)).clamp(min=0)
        match = match + moved
    return match.float()


def dense_cost(a, b, match):
    return (match * (b[:, :, None] - a[:, None]).norm(dim=3)).sum((1, 2))


@pytest.mark.parametrize("name", golden_names("emd"))
def test_matches_the_golden_file(name, device):
    golden = load_golden(name, device)
    a, b = golden["xyz1"].requires_grad_(), golden["xyz2"].requires_grad_()
    grads = golden["grad_xyz1"], golden["grad_xyz2"]

    cost = ops.match_cost(a, b)
    assert_close(cost, golden["cost"], COST)
    assert_close(torch.autograd.grad(cost, (a, b), golden["grad_cost"]), grads, MASS)

    match, raw_cost, *raw_grads = without_autograd(a, b)
    assert_close(raw_cost, golden["cost"], COST)
    assert_close([golden["grad_cost"][:, None, None] * each for each in raw_grads], grads, MASS)
    assert not any(each.requires_grad for each in (match, raw_cost, *raw_grads))
    if "match" in golden:
        assert_close(match, golden["match"], MASS)


@every_check
def test_works_wherever_a_torch_operator_does(check, device):
    check(ops.match_cost, clouds(device), MASS)


@every_check
def test_the_forms_without_autograd_do_too(check, device):
    check(without_autograd, [each.detach() for each in clouds(device)], MASS)


def assert_follows_the_definition(a, b):
    match = dense_match(a.detach(), b.detach())
    got, expected = evaluate(ops.match_cost, [a, b]), evaluate(lambda a, b: dense_cost(a, b, match), [a, b])
    assert_close(got[0], expected[0], COST)
    assert_close([*got[1:], ops.ApproxMatch(a, b)[0]], [*expected[1:], match], MASS)


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (3, 1, 70), (3, 70, 1), (2, 32, 32), (2, 33, 65), (2, 257, 31), (1, 40, 2100)]
)
def test_follows_the_definition_far_from_the_origin(shape, device):
    assert_follows_the_definition(
        *((each.detach() + 100).requires_grad_() for each in clouds(device, *shape))
    )


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (0.01, 0), (6, 0), (1, 3)])
def test_random_shapes_follow_the_definition(scale, shift, cuda):
    """The scale and the shift decide which pairs are skipped, and how early the sinks fill up."""
    for n, m in torch.randint(1, 1300, (6, 2)).tolist():
        a, b = (each.detach() * scale for each in clouds(cuda, 2, n, m))
        assert_follows_the_definition(a.requires_grad_(), (b + shift).requires_grad_())


@pytest.mark.parametrize("copies", [3, 12, 40, 300])
@pytest.mark.parametrize("sizes", [(100, 120), (700, 500)])
def test_the_size_of_the_batch_changes_only_the_rounding(copies, sizes, cuda):
    """It decides how the work is divided."""

    def total(a, b):
        return ops.match_cost(a, b).sum()

    one = clouds(cuda, 1, *sizes)
    many = [each.detach().repeat(copies, 1, 1).requires_grad_() for each in one]
    (cost, *grads), (expected_cost, *expected) = evaluate(total, many), evaluate(total, one)
    assert_close(cost, copies * expected_cost, COST)
    assert_close(grads, [each.repeat(copies, 1, 1) for each in expected], MASS)


def test_repeated_points_follow_the_definition(device):
    a, b = (each.detach() for each in clouds(device, 1, 1100, 90))
    a[:, 40:] = 0.5
    assert_follows_the_definition(a.requires_grad_(), b.requires_grad_())


def test_a_batch_longer_than_a_grid(cuda):
    def everything(a, b):
        return [*evaluate(lambda a, b: ops.match_cost(a, b).sum(), [a, b])[1:], *without_autograd(a, b)]

    few = clouds(cuda, 7, 2, 3)
    many = [each.detach().repeat(10_000, 1, 1).requires_grad_() for each in few]
    assert_close(everything(*many), [torch.cat([each] * 10_000) for each in everything(*few)])


def test_an_empty_batch(device):
    a, b = clouds(device, 0, 4, 5)
    assert [each.shape for each in evaluate(ops.match_cost, [a, b])] == [(0,), a.shape, b.shape]
    assert [each.shape for each in without_autograd(a, b)] == [(0, 5, 4), (0,), a.shape, b.shape]


@pytest.mark.parametrize(("n", "m"), [(4, 5), (300, 2), (2, 300)])
def test_the_scratch_has_the_original_shape_and_shows_no_old_memory(n, m, device):
    a, b = clouds(device, 3, n, m)
    del [torch.ones(3, 2 * (n + m), device=device) for _ in range(8)][:]
    assert_close(ops.ApproxMatch(a, b)[1], torch.zeros(3, 2 * (n + m)))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("n", "m"), [(70, 133), (300, 520)])
def test_any_match_can_be_priced(n, m, transposed, device):
    a, b = clouds(device, 2, n, m)
    match = torch.randn(2, n, m).transpose(1, 2) if transposed else torch.randn(2, m, n)
    match = match.to(device)
    cost = dense_cost(a, b, match)
    assert_close(ops.MatchCost(a, b, match), cost, 1e-5)
    assert_close(ops.MatchCostGrad(a, b, match), torch.autograd.grad(cost.sum(), (a, b)), 1e-5)


def test_coincident_points_cost_nothing_and_pull_nowhere(device):
    a = torch.tensor([[[0.0, 0, 0], [50, 0, 0]]], device=device)
    got = evaluate(ops.match_cost, [a.clone().requires_grad_(), a.flip(1).requires_grad_()])
    assert not any(each.any() for each in got)


@pytest.mark.parametrize("shift", [0, 100])
def test_a_nan_point_spoils_its_own_cloud_alone(shift, device):
    a, b = clouds(device)
    b.detach().add_(shift)
    clean = evaluate(ops.match_cost, [a, b])
    b.detach()[0, 100, 1] = float("nan")
    cost, grad_a, grad_b = evaluate(ops.match_cost, [a, b])
    assert all(each.isnan().all() for each in (cost[0], grad_b[0, 100]))
    assert_close([cost[1], grad_a[1], grad_b[1]], [each[1] for each in clean])


@pytest.mark.usefixtures("deterministic")
def test_results_repeat_to_the_bit_whichever_gradients_are_wanted(device):
    a, b = clouds(device, 2, *((1500, 3000) if device.type == "cuda" else (20, 30)))
    cost, grad_a, grad_b = evaluate(ops.match_cost, [a, b])
    assert_close(evaluate(ops.match_cost, [a, b.detach()]), [cost, grad_a])
    assert_close(evaluate(ops.match_cost, [a.detach(), b]), [cost, grad_b])
    with torch.no_grad():
        assert_close(ops.match_cost(a, b), cost)


def test_a_graph_traced_without_gradients_still_gives_them(device):
    if TORCH < (2, 4):
        pytest.skip("needs torch 2.4")
    from torch.fx.experimental.proxy_tensor import make_fx

    inputs = clouds(device)
    traced = make_fx(ops.match_cost)(*(each.detach() for each in inputs))
    assert_close(evaluate(traced, inputs), evaluate(ops.match_cost, inputs))


@pytest.mark.parametrize("pairs", [1, 50, 200])
def test_the_reference_gives_the_same_in_small_pieces(pairs, monkeypatch):
    a, b = clouds("cpu", 5, 7, 11)
    whole = [*evaluate(ops.match_cost, [a, b]), *without_autograd(a, b)]
    monkeypatch.setattr(reference, "_PAIRS", pairs)
    assert_close([*evaluate(ops.match_cost, [a, b]), *without_autograd(a, b)], whole, 1e-4)


def test_the_match_is_never_stored(cuda):
    inputs = clouds(cuda, 32, 2048, 2048)
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    evaluate(ops.match_cost, inputs)
    assert torch.cuda.max_memory_allocated() - held < 20e6


def test_a_huge_match(cuda):
    def of_the_last_cloud(a, b):
        match, *rest = without_autograd(a, b)
        return [match[-1, -64:].clone(), *(each[-1] for each in rest)]

    a, b = clouds(cuda, 2, 33_000, 33_000)
    with gpu_memory(12):
        got = of_the_last_cloud(a, b)
        assert_close(got, of_the_last_cloud(a[1:], b[1:]), 1e-6)
        assert_close(got[1], ops.match_cost(a, b)[1], COST)


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (ops.match_cost, [torch.zeros(2, 5, 2)], ValueError, r"setb must have shape \(B, M, 3\)"),
        (ops.match_cost, [torch.zeros(3, 5, 3)], ValueError, "with B = 2"),
        (ops.match_cost, [torch.zeros(2, 5, 3).double()], TypeError, "setb must be torch.float32"),
        (ops.ApproxMatch, [torch.zeros(2, 0, 3)], ValueError, "ApproxMatch: each cloud needs at least one"),
        (ops.MatchCost, [torch.zeros(2, 5, 3), torch.zeros(2, 4, 5)], ValueError, r"match .* \(B, M, N\)"),
        (ops.MatchCostGrad, [torch.zeros(2, 5, 3), None], TypeError, "match must be a tensor"),
    ],
)
def test_a_bad_argument_is_named(function, arguments, error, message):
    with pytest.raises(error, match=message):
        function(torch.zeros(2, 4, 3), *arguments)


def test_mixed_devices_are_refused(cuda):
    with pytest.raises(ValueError, match="match is on cpu, but a is on cuda:0"):
        ops.MatchCost(*clouds(cuda, 1, 1, 1), torch.zeros(1, 1, 1))
