"""Times one of adelie's paths. It needs NumPy 1, so it runs in an environment of its own.

Usage: python adelie_path.py FOLDER LOSS TOL THREADS
"""

import sys
import time
from pathlib import Path

import adelie
import numpy as np
import scipy.sparse as sp

if __name__ == "__main__":
    folder, loss, tol, threads = Path(sys.argv[1]), sys.argv[2], *map(float, sys.argv[3:])
    X, problem = sp.load_npz(folder / "X.npz"), np.load(folder / "problem.npz")
    y, strengths = problem["y"].astype(float), problem["strengths"]
    start = time.perf_counter()
    state = adelie.grpnet(
        adelie.matrix.sparse(sp.csc_matrix(X), n_threads=int(threads)),
        adelie.glm.binomial(y) if loss == "logistic" else adelie.glm.gaussian(y),
        lmda_path=strengths / len(y),
        tol=tol,
        irls_tol=tol,
        max_iters=10**7,
        n_threads=int(threads),
        early_exit=False,
        progress_bar=False,
    )
    seconds = time.perf_counter() - start
    sp.save_npz(folder / "coef.npz", state.betas, compressed=False)
    np.savez(folder / "result.npz", seconds=seconds, intercept=state.intercepts)
