"""The compiled kernels of PatchMatch: search and vote.

Patches are 8×8, and their corners lie on the grid `ys` × `xs`. A field holds the offset (dy, dx) from each patch to
its source. A kernel processes one band of rows and releases the GIL. No band depends on the progress of another, so
results are the same for any thread count.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .jit import compile_kernel

PATCH_SIDE = 8  # a row of a four-channel patch is then one 32-byte vector
HOLE_WEIGHT = 8  # of a masked pixel in a patch distance
DISCOUNT_STEPS = 16  # `mean_discount` is a numerator over this
# A mean difference d adds HOLE_WEIGHT * PATCH_SIDE**2 * d**2 to a distance, and its sum is PATCH_SIDE**2 * d.
_DISCOUNT_SHIFT = (PATCH_SIDE**2 * DISCOUNT_STEPS // HOLE_WEIGHT).bit_length() - 1
MIN_OFFSET_LENGTH = 4  # or a patch with few masked pixels would match itself
DISTANCE_BIAS = 4000.0  # added to every distance, so that the penalties rank nearly exact matches


@intrinsic
def _compute_distance(
    _context: Any, image: Any, pixel_weights: Any, first: Any, second: Any, pitch: Any, mean_discount: Any
) -> Any:
    """Return the sum of squared differences between the patches at the byte offsets `first` and `second`.

    `pixel_weights` at `first` weights it. `mean_discount` sixteenths of the term that is due to the mean color
    difference are subtracted, at `HOLE_WEIGHT`. It is vector IR because Numba leaves so short a loop scalar.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pixels, weights = (context.make_array(signature.args[i])(context, builder, arguments[i]).data for i in (0, 1))
        first, second, pitch, mean_discount = arguments[2:]
        row_type, short_type, sum_type = (ir.VectorType(ir.IntType(bits), 4 * PATCH_SIDE) for bits in (8, 16, 32))
        int32 = sum_type.element
        reduce_add = builder.module.globals.get("llvm.vector.reduce.add.v32i32") or ir.Function(
            builder.module, ir.FunctionType(int32, [sum_type]), "llvm.vector.reduce.add.v32i32"
        )

        def load_row(data: Any, offset: Any, row: int) -> Any:
            start = builder.gep(data, [builder.add(offset, builder.mul(pitch, ir.Constant(pitch.type, row)))])
            return builder.zext(builder.load(builder.bitcast(start, row_type.as_pointer()), align=1), short_type)

        total, row_sum = ir.Constant(sum_type, None), ir.Constant(short_type, None)
        for row in range(PATCH_SIDE):
            difference = builder.sub(load_row(pixels, first, row), load_row(pixels, second, row))
            row_sum = builder.add(row_sum, difference)
            weighted = builder.mul(difference, load_row(weights, first, row))
            total = builder.add(
                total, builder.mul(builder.sext(difference, sum_type), builder.sext(weighted, sum_type))
            )
        for half in (16, 8, 4):  # sum over the pixels of the row
            lanes = (ir.Constant(ir.VectorType(int32, half), list(range(i, i + half))) for i in (0, half))
            row_sum = builder.add(*(builder.shuffle_vector(row_sum, row_sum, indices) for indices in lanes))
        result = builder.call(reduce_add, [total])
        for channel in range(3):
            channel_sum = builder.sext(builder.extract_element(row_sum, int32(channel)), int32)
            mean_term = builder.ashr(builder.mul(channel_sum, channel_sum), int32(_DISCOUNT_SHIFT))
            result = builder.sub(result, builder.mul(mean_term, mean_discount))
        return result

    return types.int32(image, pixel_weights, types.intp, types.intp, types.intp, types.int32), generate_code


@compile_kernel(inline="always")
def _advance_random_state(state: int) -> int:
    return (state * 1103515245 + 12345) & 0x7FFFFFFF


@compile_kernel()
def search_patches(
    start_row: int,
    stop_row: int,
    image: np.ndarray,
    pixel_weights: np.ndarray,
    penalty: np.ndarray,
    sources: np.ndarray,
    ys: np.ndarray,
    xs: np.ndarray,
    active: np.ndarray,
    previous_field: np.ndarray,
    field: np.ndarray,
    costs: np.ndarray,
    radius: int,
    distance_penalty: float,
    incoherence_factor: float,
    mean_discount: int,
    seed: int,
) -> None:
    """Improve the grid rows `start_row:stop_row` of `field`, which starts as a copy of `previous_field`.

    `image` and `pixel_weights` (at most 127) are H,W,4 bytes. `penalty` multiplies the cost of the source at each
    corner, and is infinite where too little of the patch is known. `sources` lists the other corners as flat indices.
    `incoherence_factor` multiplies the cost of an offset that no neighbor has, and each pixel of its length adds
    `distance_penalty`. An odd `seed` reverses the scan order.
    """
    height, width = penalty.shape
    pitch, rows, columns = 4 * image.shape[1], len(ys), len(xs)
    step = -1 if seed & 1 else 1
    neighbors = np.empty((4, 2), np.int64)
    for i in range(start_row, stop_row) if step > 0 else range(stop_row - 1, start_row - 1, -1):
        for j in range(columns) if step > 0 else range(columns - 1, -1, -1):
            if not active[i, j]:
                continue
            y, x, neighbor_count = ys[i], xs[j], 0
            for ni, nj in ((i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1)):
                if 0 <= ni < rows and 0 <= nj < columns and active[ni, nj]:
                    offsets = field if start_row <= ni < stop_row else previous_field
                    neighbors[neighbor_count, 0], neighbors[neighbor_count, 1] = offsets[ni, nj, 0], offsets[ni, nj, 1]
                    neighbor_count += 1

            state = _advance_random_state((seed * 7919 + i) * 104729 + j * 15485863 & 0x7FFFFFFF)
            state ^= state >> 13
            best_cost, best_distance = np.inf, DISTANCE_BIAS
            best_y, best_x = np.int64(field[i, j, 0]), np.int64(field[i, j, 1])
            window_radius, attempt = radius, -2
            # Candidates: the current offset, the neighbors', a uniform sample, then samples in shrinking windows.
            while window_radius:
                attempt += 1
                if attempt < 0:
                    dy, dx = best_y, best_x
                elif attempt < neighbor_count:
                    dy, dx = neighbors[attempt, 0], neighbors[attempt, 1]
                    if dy == best_y and dx == best_x:
                        continue
                elif attempt == neighbor_count:
                    if radius < PATCH_SIDE and best_cost < np.inf:
                        continue
                    state = _advance_random_state(state)
                    source = sources[state * len(sources) >> 31]
                    dy, dx = source // width - y, source % width - x
                else:
                    state = _advance_random_state(state)
                    dy = best_y + (state * (2 * window_radius + 1) >> 31) - window_radius
                    state = _advance_random_state(state)
                    dx = best_x + (state * (2 * window_radius + 1) >> 31) - window_radius
                    window_radius >>= 1
                sy, sx = y + dy, x + dx
                if not (0 <= sy < height and 0 <= sx < width) or penalty[sy, sx] == np.inf:
                    continue
                if abs(dy) + abs(dx) < MIN_OFFSET_LENGTH:
                    continue
                first, second = y * pitch + 4 * x, sy * pitch + 4 * sx
                distance = _compute_distance(image, pixel_weights, first, second, pitch, mean_discount) + DISTANCE_BIAS  # type: ignore[call-arg]
                mismatch_count = 4
                for n in range(neighbor_count):
                    mismatch_count -= neighbors[n, 0] == dy and neighbors[n, 1] == dx
                # Scenes are layered, so a source at the same height is more likely.
                cost = distance * penalty[sy, sx] * (1 + distance_penalty * (2 * abs(dy) + abs(dx)))
                cost *= 1 + 0.25 * (incoherence_factor - 1) * mismatch_count
                if cost < best_cost:
                    best_cost, best_distance, best_y, best_x = cost, distance, dy, dx
            field[i, j, 0], field[i, j, 1], costs[i, j] = best_y, best_x, best_distance


@compile_kernel(fastmath=True)
def vote_patches(
    start_row: int,
    stop_row: int,
    image: np.ndarray,
    invalid: np.ndarray,
    incomplete: np.ndarray,
    ys: np.ndarray,
    xs: np.ndarray,
    field: np.ndarray,
    weights: np.ndarray,
    color_offsets: np.ndarray,
    window: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set `out[start_row:stop_row]` to the weighted mean of the source patches plus their `color_offsets`.

    `image` (H,W,C) may be an integer multiple of the grid's resolution, and `window` has the patch side at that scale.
    `out` starts at the corner of the first patch, and is unchanged where no patch has weight. At the grid's
    resolution, `invalid` marks the pixels that must not be copied, and `incomplete` the corners of patches with any.
    """
    side, channels = len(window), image.shape[2]
    scale, span = side // PATCH_SIDE, np.uintp(side * channels)
    taps, color_offset = np.repeat(window, channels), np.empty(side * channels, np.float32)
    source, target = image.reshape(-1), out.reshape(-1)
    weight_sums = np.zeros((stop_row - start_row) * out.shape[1], np.float32)
    sums = np.zeros(len(weight_sums) * channels, np.float32)
    for i in range(len(ys)):
        top = (ys[i] - ys[0]) * scale
        if top + side <= start_row or top >= stop_row:
            continue
        for j in range(len(xs)):
            if weights[i, j] == 0:
                continue
            left = (xs[j] - xs[0]) * scale
            sy, sx = (ys[i] + field[i, j, 0]) * scale - top, (xs[j] + field[i, j, 1]) * scale
            is_complete = not incomplete[ys[i] + field[i, j, 0], xs[j] + field[i, j, 1]]
            for x in range(side):
                for channel in range(channels):
                    color_offset[np.uintp(x * channels + channel)] = color_offsets[i, j, channel]
            for y in range(max(top, start_row), min(top + side, stop_row)):
                weight = weights[i, j] * window[y - top]
                # Unsigned indices avoid the check for negative ones, which prevents vectorization.
                src = np.uintp(((sy + y) * image.shape[1] + sx) * channels)
                pixel_index = np.uintp((y - start_row) * out.shape[1] + left)
                dst = pixel_index * np.uintp(channels)
                if is_complete:
                    for k in range(span):
                        sums[dst + k] += weight * taps[k] * (np.float32(source[src + k]) + color_offset[k])
                    for k in range(np.uintp(side)):
                        weight_sums[pixel_index + k] += weight * window[k]
                    continue
                for column in range(PATCH_SIDE):
                    if not invalid[(sy + y) // scale, sx // scale + column]:
                        for k in range(np.uintp(column * scale * channels), np.uintp((column + 1) * scale * channels)):
                            sums[dst + k] += weight * taps[k] * (np.float32(source[src + k]) + color_offset[k])
                        for k in range(np.uintp(column * scale), np.uintp((column + 1) * scale)):
                            weight_sums[pixel_index + k] += weight * window[k]
    for pixel in range(len(weight_sums)):
        if weight_sums[pixel] > 0:
            normalizer, offset = np.float32(1) / weight_sums[pixel], (start_row * out.shape[1] + pixel) * channels
            for channel in range(channels):
                target[np.uintp(offset + channel)] = normalizer * sums[np.uintp(pixel * channels + channel)]
