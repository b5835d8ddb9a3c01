"""The parameters of PatchMatch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PatchMatchConfig:
    """Tuned on validation photos. Lengths are in pixels of the current level; depth is the distance to known pixels."""

    # Pyramid
    coarsest_depth: float = 14  # the coarsest level is the first whose hole is at most this deep
    structure_depth: float = 20  # levels at most this deep determine the structure; finer ones keep its colors
    max_search_pixels: int = 250_000  # in the hole. Finer levels reuse the offsets
    max_dense_pixels: int = 30_000  # up to this, patches have stride 2 and a global search; above, 4 and a local one
    coarse_iterations: int = 6  # of search and vote, on the smallest levels
    dense_iterations: int = 4  # on the other dense levels

    # Search
    known_weight: int = 20  # of a known pixel, relative to `kernels.HOLE_WEIGHT`
    roughness_weight: float = 3.5
    mean_discount: int = 8  # sixteenths of the mean color difference that are ignored where a color offset applies
    max_missing_fraction: float = 0.6  # of a source patch. Between scratches, few nearby patches are complete
    missing_penalty: float = 5  # per unit of that fraction
    distance_penalty: float = 3  # for a source at the far side of the crop
    incoherence_factor: float = 1.5  # multiplies the cost of an offset that no neighbor has
    reuse_penalty: float = 0.08  # for each existing use of a source

    # Vote
    depth_decay: float = 1.25  # divides a patch's weight for each pixel of depth
    window_exponent: float = 6  # of the sine window in the last vote

    # Blending with the guide. Sigmas are in the generator's pixels, and tolerances in units of its uncertainty
    low_band_sigma: float = 3  # the band of shapes and colors
    low_band_tolerance: float = 0.9  # at this difference in the band, the guide and the patches have equal weight
    mid_band_sigma: float = 0.8  # the band of lines and edges. Higher frequencies come from the patches
    mid_band_tolerance: float = 0.9
    confidence_scale: float = 10  # out of 255: at this uncertainty, a pixel's search weight is halfway to known
    override_depth: float = 0  # if nonzero, the guide replaces the patches beyond this depth, at any uncertainty...
    override_sigma: float = 0.4  # ...in the frequencies that this blur passes

    # Seam correction, toward the known pixels and, beyond `structure_depth`, the coarser level
    max_seam_correction: float = 50  # out of 255
    seam_known_weight: float = 8.0
    seam_sigma: float = 2


# A compact scene model only guides the patches.
GUIDED = PatchMatchConfig()
# A margin has sources on one side only, so weakly guided patches repeat the few that match.
MARGINS = PatchMatchConfig(reuse_penalty=0.3, low_band_tolerance=0.35, mid_band_tolerance=0.35)
# These keep the generator's output, and patches add only higher frequencies.
FAITHFUL = PatchMatchConfig(override_depth=0.01, override_sigma=0.5, structure_depth=0)
FACES = PatchMatchConfig(override_depth=7, structure_depth=0, window_exponent=4, roughness_weight=1.5)
