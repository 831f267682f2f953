import numpy as np
from scipy.stats import qmc

from ulam.integration import sobol


def test_the_unscrambled_points_are_scipys():
    directions, numbers = sobol.directions(40, 16), np.arange(1 << 16)
    picks = (numbers ^ numbers >> 1)[:, None] >> np.arange(16) & 1
    points = np.bitwise_xor.reduce(picks[:, :, None].astype(np.uint64) * directions, axis=1) / 2.0**52
    assert np.array_equal(points, qmc.Sobol(40, scramble=False).random(1 << 16))


def test_every_scramble_of_every_aligned_block_is_a_net():
    points = sobol.Scrambles(5, np.random.default_rng(0)).points(3 << 10, 1 << 10).reshape(1 << 10, -1, 5)
    assert (np.sort((points * 1024).astype(int), axis=0) == np.arange(1024)[:, None, None]).all()
    cells = (points[..., 0] * 32).astype(int) * 32 + (points[..., 1] * 32).astype(int)
    assert (np.sort(cells, axis=0) == np.arange(1024)[:, None]).all()
    assert len(np.unique(points[0, :, 0])) == sobol.REPLICATES
