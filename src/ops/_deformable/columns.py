"""The general path: sample into columns, and let torch multiply them by the weight.

The pixels of all images make one matrix of N·P columns for each group, so small images cost no more than
large ones.
"""

from __future__ import annotations

import torch
from torch import Tensor

from .._launch import launch
from .column_plan import Plan, aligned, has_own_product, has_scattered_offsets, plan_of
from .layer import Gradients, Layer, Operands
from .layouts import copy_gradient, to_channels_last, to_planes

# The weight's gradient is rounded after each piece. Beyond this many, it is added up in float32.
_FEW_PIECES = 4


def forward(layer: Layer, operands: Operands, bias: Tensor | None, output: Tensor) -> None:
    plan, own = plan_of(layer), has_own_product(layer)
    input, offset, mask, weight = _arranged(layer, plan, operands)
    if has_scattered_offsets(layer) and not plan.channels_last:
        offset, mask = to_planes(offset), None if mask is None else to_planes(mask)
    groups, outputs, depth, count = (
        layer.groups,
        layer.group_outputs,
        layer.depth,
        layer.images * layer.pixels,
    )
    matrices = weight.as_strided((groups, outputs, depth), (outputs * depth, depth, 1))
    if own:
        product = _empty_matrices(output, groups, outputs, count)
    elif layer.input_last:
        product = output.as_strided((groups, outputs, count), (outputs, 1, layer.outputs))
    else:
        product = output.view(groups, outputs, count)

    for pixels in plan.pieces:
        piece = _empty_piece(layer, plan, weight, pixels)
        where = layer.geometry, pixels.start, plan.channels_last
        launch("deform_columns", *where, input, offset, mask, weight, piece, None, None, None)
        torch.bmm(matrices, piece, out=product if len(plan.pieces) == 1 else product[:, :, pixels])
        del piece

    strides = layer.pixels, aligned(count), layer.output_w, 1
    result = product.as_strided(output.shape, strides) if own else output
    if bias is not None:
        torch.add(result, bias.view(-1, 1, 1), out=output)
    elif own:
        output.copy_(result)


def backward(layer: Layer, operands: Operands, grad_output: Tensor, grads: Gradients) -> None:
    plan, (grad_input, grad_offset, grad_mask, grad_weight, _) = plan_of(layer), grads
    grads.sum_bias(grad_output)
    input, offset, mask, weight = _arranged(layer, plan, operands, spare=grad_input)
    groups, outputs, depth = layer.groups, layer.group_outputs, layer.depth
    transposed = weight.as_strided((groups, depth, outputs), (outputs * depth, 1, depth))
    upstream = grad_output.transpose(0, 1).reshape(groups, outputs, -1)
    sums = None
    if grad_input is not None:
        # The gradient itself serves if it is free, and is what the kernel adds to.
        suits = (
            input is operands.input
            and plan.sum_dtype == layer.dtype
            and input.stride() == grad_input.stride()
        )
        sums = grad_input.zero_() if suits else torch.zeros_like(input, dtype=plan.sum_dtype)
    reordered = plan.channels_last and layer.taps > 1
    product = total = None
    if grad_weight is not None:
        product = total = (grad_weight.new_empty if reordered else grad_weight.view)(groups, outputs, depth)
        if len(plan.pieces) > _FEW_PIECES and layer.dtype != layer.sum_dtype:
            total = torch.zeros_like(product, dtype=layer.sum_dtype)

    for pixels in plan.pieces:
        piece = _empty_piece(layer, plan, weight, pixels)
        some = upstream if len(plan.pieces) == 1 else upstream[:, :, pixels]
        if sums is not None or grad_offset is not None or grad_mask is not None:
            torch.bmm(transposed, some, out=piece)
        where = layer.geometry, pixels.start, plan.channels_last
        launch("deform_columns", *where, input, offset, mask, weight, piece, sums, grad_offset, grad_mask)
        if product is not None and total is not None:
            _multiply_deep(some, piece.transpose(1, 2), product, adds=total is product and pixels.start > 0)
            if total is not product:
                total.add_(product)
        del piece

    if grad_weight is not None and total is not None and (reordered or total is not product):
        ordered = grad_weight.permute(0, 2, 3, 1) if reordered else grad_weight
        ordered.copy_(total.view(ordered.shape))
    if grad_input is not None and sums is not None and sums is not grad_input:
        copy_gradient(sums, grad_input)


def _multiply_deep(left: Tensor, right: Tensor, product: Tensor, adds: bool) -> None:
    """cuBLAS spreads a long depth over the GPU for a single product, but not for a batch of a few."""
    groups, _, depth = left.shape
    if 1 < groups <= min(depth // 2048, 64):
        for each_left, each_right, each_product in zip(left, right, product):
            each_product.addmm_(each_left, each_right, beta=int(adds))
    else:
        product.baddbmm_(left, right, beta=int(adds))


def _arranged(layer: Layer, plan: Plan, operands: Operands, spare: Tensor | None = None) -> Operands:
    """With the input and the weight dense, and in the plan's layout. `spare` may hold the input's copy."""
    input, offset, mask, weight = operands
    if plan.channels_last:
        return Operands(to_channels_last(input, spare), offset, mask, to_channels_last(weight))
    if layer.strided_elements:
        return Operands(to_planes(input, spare).contiguous(), offset, mask, weight.contiguous())
    return operands


def _empty_matrices(like: Tensor, groups: int, rows: int, count: int) -> Tensor:
    pitch = aligned(count)
    return like.new_empty_strided((groups, rows, count), (rows * pitch, pitch, 1))


def _empty_piece(layer: Layer, plan: Plan, like: Tensor, pixels: slice) -> Tensor:
    """(G, K·C/G, pixels)"""
    depth, count = layer.depth, pixels.stop - pixels.start
    if plan.channels_last:
        return like.new_empty_strided((layer.groups, depth, count), (depth * count, 1, depth))
    return _empty_matrices(like, layer.groups, depth, count)
