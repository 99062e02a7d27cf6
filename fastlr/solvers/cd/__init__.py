"""Coordinate descent on a working set, inside a Newton model (after Yuan, Ho and Lin's newGLMNET).

`outer` chooses the coordinates and minimises the `model` over them, and `gram` and `columns`
are the two ways of holding its Hessian.
"""
