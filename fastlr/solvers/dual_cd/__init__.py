"""Dual coordinate descent for the L2 penalty (after Yu, Huang and Lin).

Each row holds slopes `a`, and `w = -X' a / l2` throughout. A visit sets the row's slopes to the
loss's at the scores `u` that they themselves lead to:

    u = z - q (slope(u) - a),    z the row's current scores and q = sum_j x_j^2 / l2_j.

Progress is slow where q times the loss's curvature, the row's condition number, is large, and an
unpenalised intercept makes it infinite. So a proximal term also holds the coefficients near where
they stood after the last epoch, which lowers q and leaves the optimum where it is.

`solver` steers one problem, `epochs` runs the passes for one or several, `replicas` shares
them among threads, and `kernels` has the loops.
"""
