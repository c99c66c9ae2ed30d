"""The fields of a histogram bin, packed into one float32 vector.

For rows with gradient g, hessian h and sample weight w, in a rule with firing strength q:

    field        value     length
    gradient     Σ g·q     score_count
    hessian      Σ h·q     score_count
    hessian_q2   Σ h·q²    score_count
    weight       Σ w·q     1

The vector is padded to a multiple of the SIMD vector size. The statistics of a single row have
the same layout, with q = 1.

The kernels in `sum_kernels` and `gain_kernels` inline `locate_fields`, and numba's cache does not
detect changes to this file: delete `__pycache__/*.nb[ic]` after editing it.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from fuzzyflow.data.array_types import FloatArray
from fuzzyflow.learn.histogram.jit import VectorSize, pad_length, select_vector_size


class FieldOffsets(NamedTuple):
    """The index at which each field starts, for use in kernels."""

    gradient: int
    hessian: int
    hessian_q2: int
    weight: int


@register_jitable
def locate_fields(score_count: int) -> FieldOffsets:
    """Return the offsets of the fields for `score_count` raw scores."""
    return FieldOffsets(0, score_count, 2 * score_count, 3 * score_count)


class HistogramLayout(NamedTuple):
    """The index of each field along the last axis, as in `histograms[..., layout.hessian]`."""

    score_count: int
    gradient: slice
    hessian: slice
    hessian_q2: slice
    weight: int
    width: int  # including the padding
    q2_mask: FloatArray  # shape (width,): 1 in the field that is multiplied by q², and 0 elsewhere
    vector_size: VectorSize


@cache
def get_histogram_layout(score_count: int) -> HistogramLayout:
    """Return the layout for `score_count` raw scores."""
    offsets = locate_fields(score_count)
    gradient, hessian, hessian_q2 = (
        slice(offset, offset + score_count)
        for offset in (offsets.gradient, offsets.hessian, offsets.hessian_q2)
    )
    width = pad_length(offsets.weight + 1)
    q2_mask = np.zeros(width, np.float32)
    q2_mask[hessian_q2] = 1
    vector_size = select_vector_size(width)
    return HistogramLayout(
        score_count, gradient, hessian, hessian_q2, offsets.weight, width, q2_mask, vector_size
    )
