"""Proximal Newton on a working set, by coordinate descent (after Yuan, Ho and Lin's newGLMNET).

`newton` chooses the coordinates and minimises a `subproblem` over them. The other files are the
ways of holding its Hessian.
"""
