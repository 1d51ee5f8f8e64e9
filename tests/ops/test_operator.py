"""What Operator gives every operator."""

import pytest
import torch
from ops_testing import assert_close, evaluate

import ops
from ops._layout import empty_image
from ops._operator import Operator
from ops._version import TORCH

registered = pytest.mark.skipif(TORCH < (2, 4), reason="needs torch 2.4")


def _mark(values, marks, threshold, window):
    marks[: window[0]][values[: window[0]] > threshold] = 1


mark = Operator(
    "test_mark(Tensor values, Tensor(a!) marks, float threshold, int[] window) -> ()",
    outputs=lambda *_: None,
    cpu=_mark,
)
gram = Operator(
    "test_gram(Tensor x) -> Tensor",
    outputs=lambda x: x.new_empty(x.shape[0], x.shape[0]),
    cpu=lambda x: (x @ x.t()).t(),
)
double = Operator(
    "test_double(Tensor x) -> Tensor",
    outputs=lambda x: empty_image(x, x.shape),
    cpu=lambda x: x.float().contiguous() * 2,
)


@registered
def test_writing_to_an_argument_survives_compilation():
    def function(values):
        marks = torch.zeros_like(values)
        mark(values, marks, 0.5, (3, 1))
        return marks + 1

    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert compiled(torch.tensor([0.0, 1, 2, 3])).tolist() == [1, 2, 2, 1]


def test_results_are_contiguous_and_without_a_formula_have_no_gradient():
    result = gram(torch.rand(3, 4, requires_grad=True))
    assert result.is_contiguous()
    assert not result.requires_grad


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_reference_gets_the_dtype_and_layout_of_the_outputs(layout):
    x = torch.rand(2, 3, 4, 5).bfloat16().contiguous(memory_format=layout)
    result = double(x)
    assert result.is_contiguous(memory_format=layout)
    assert_close(result, x * 2)


@pytest.mark.skipif(TORCH < (1, 10), reason="needs torch 1.10")
def test_autocast_does_not_reach_the_reference():
    x = torch.rand(3, 4)
    with torch.autocast("cpu"):
        got = gram(x)
    assert_close(got, gram(x))


@pytest.mark.parametrize("power", [1, 2], ids=["constant upstream", "upstream with a gradient"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.nn_distance(x[0], x[1])[0],
        lambda x: ops.match_cost(x[0], x[1]),
        lambda x: ops.SSIM()(x, x.detach().flip(0)),
        lambda x: ops.deform_conv(x, x[:, :2] + 0.3, x[:1, :, :1, :1]),
    ],
    ids=["nn_distance", "match_cost", "SSIM", "deform_conv"],
)
def test_a_second_derivative_raises(function, power, device):
    x = torch.rand(2, 3, 4, 3, device=device, requires_grad=True)
    (plain,) = torch.autograd.grad(function(x).pow(power).sum(), x)
    y = function(x) if power == 1 else function(x).square()
    (grad,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    assert_close(grad, plain, 1e-5)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        torch.autograd.grad(grad.square().sum() + x.sum(), x)


@registered
def test_a_gradient_through_torch_func_is_refused_by_name():
    with pytest.raises(RuntimeError, match="functorch transforms"):
        torch.func.grad(lambda a: ops.match_cost(a, a).sum())(torch.rand(1, 4, 3))


@registered
def test_the_registration_passes_opcheck(device):
    inputs = tuple(torch.rand(2, n, 3, device=device, requires_grad=True) for n in (5, 6))
    assert set(
        torch.library.opcheck(torch.ops.ops.nn_distance.default, (*inputs, True, torch.float32)).values()
    ) == {"SUCCESS"}


@registered
def test_meta_tensors_give_shapes():
    inputs = [torch.empty(2, n, 3, device="meta", requires_grad=True) for n in (5, 6)]
    assert [each.shape for each in evaluate(ops.nn_distance, inputs)] == [
        (2, 5),
        (2, 6),
        (2, 5, 3),
        (2, 6, 3),
    ]


def test_a_check_that_has_passed_still_refuses_any_other_tensor():
    a = torch.zeros(2, 4, 3)
    ops.nn_distance(a, a)
    for wrong in (a[:1], a.double(), a.to("meta"), a.to_sparse(), a.numpy(), a.tolist()):
        for _ in range(2):
            with pytest.raises((TypeError, ValueError), match="setb"):
                ops.nn_distance(a, wrong)
