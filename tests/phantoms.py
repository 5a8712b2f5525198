"""An object of ellipses, whose line integrals are known exactly."""

import numpy as np

# Value, half axes, centre
ELLIPSES = [
    (2.0, (0.7, 0.85), (0.0, 0.0)),
    (-1.2, (0.62, 0.77), (0.0, -0.01)),
    (0.6, (0.12, 0.3), (0.25, 0.05)),
    (-0.5, (0.2, 0.1), (-0.2, -0.35)),
    (1.0, (0.07, 0.07), (-0.25, 0.4)),
]
TABLE = (1.5, (0.6, 0.05), (0.0, -1.2))


def image(side, ellipses=ELLIPSES):
    """The means over the pixels of the square from -1 to 1."""
    u, v = np.ix_(*[(np.arange(8 * side) + 0.5) / (4 * side) - 1] * 2)
    fine = sum(c * (((u - x) / a) ** 2 + ((v - y) / b) ** 2 < 1) for c, (a, b), (x, y) in ellipses)
    return fine.reshape(side, 8, side, 8).mean((1, 3))


def sinogram(geometry, ellipses=ELLIPSES):
    places = geometry.angles[:, None], geometry.det_grid.coord_vectors[0][None]
    points, directions = geometry.det_point_position(*places), geometry.det_to_src(*places)
    total = 0
    for value, axes, centre in ellipses:
        p, d = (points - centre) / axes, directions / axes
        a, b, c = (d * d).sum(-1), (p * d).sum(-1), (p * p).sum(-1) - 1
        total = total + value * 2 * np.sqrt((b * b - a * c).clip(0)) / a
    return total
