"""One matrix on several machines, on mx.distributed. Without a launcher, it runs as one rank.

Every rank makes the same calls, and gets the same bits back. Unlike the rest of the package, these
functions evaluate at once, and do not nest under MLX's transformations.
"""

from ._api import Factor, cholesky, logpdf_and_grad

__all__ = ["Factor", "cholesky", "logpdf_and_grad"]
