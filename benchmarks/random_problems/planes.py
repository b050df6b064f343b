"""Reference solutions in a plane: quadratic triangles on structured meshes, with scikit-fem alone.

A weight is a number, a function of (x, y), or its values at the quadrature points.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
import skfem
from scipy.linalg import eigh
from scipy.sparse.linalg import splu
from scipy.spatial import Delaunay
from skfem.helpers import dot, grad


def graded(breaks, cells: int, power: float = 2.5) -> np.ndarray:
    """Nodes that crowd towards every break, where corners and changes of material make a field singular."""
    even = np.linspace(0, 1, cells + 1)[:-1]
    crowded = even**power / (even**power + (1 - even) ** power)
    return np.concatenate([*(a + (b - a) * crowded for a, b in pairwise(breaks)), breaks[-1:]])


def blocks(x: np.ndarray, y: np.ndarray, keep: Callable | None = None) -> skfem.Basis:
    """The cells of a grid whose middles pass keep(x, y)."""
    mesh = skfem.MeshTri.init_tensor(x, y)
    if keep:
        mesh = mesh.restrict(lambda middle: keep(*middle))
    return skfem.Basis(mesh, skfem.ElementTriP2())


def between(inner: np.ndarray, outer: np.ndarray, cells: int) -> skfem.Basis:
    """The space between two polygons whose corners, given as complex numbers, face one another."""
    corners = np.arange(len(inner) + 1)
    around, across = graded(corners, cells)[:-1], graded([0, 1], 2 * cells)
    first, last = (np.interp(around, corners, np.append(ring, ring[0])) for ring in (inner, outer))
    nodes = (first + np.outer(across, last - first)).ravel()
    here = np.arange(len(nodes)).reshape(len(across), -1)
    beside = np.roll(here, 1, axis=1)
    halves = [[here[:-1], beside[:-1], beside[1:]], [here[:-1], beside[1:], here[1:]]]
    triangles = np.hstack([np.reshape(half, (3, -1)) for half in halves])
    return skfem.Basis(skfem.MeshTri(np.array([nodes.real, nodes.imag]), triangles), skfem.ElementTriP2())


def disc(rings: int) -> skfem.Basis:
    """The unit disc, with curved edges."""
    circles = [k / rings * np.exp(2j * np.pi * np.arange(6 * k) / (6 * k)) for k in range(1, rings + 1)]
    nodes = np.concatenate([[0], *circles])
    nodes = np.array([nodes.real, nodes.imag])
    mesh = skfem.MeshTri2.from_mesh(skfem.MeshTri(nodes, Delaunay(nodes.T).simplices.T.copy()))
    rim, places = mesh.dofs.get_facet_dofs(mesh.boundary_facets()).flatten(), mesh.doflocs.copy()
    places[:, rim] /= np.hypot(*places[:, rim])
    return skfem.Basis(replace(mesh, doflocs=places), skfem.ElementTriP2())


def edge(basis: skfem.Basis, test: Callable) -> skfem.FacetBasis:
    """The part of the boundary whose facets have their middles where test(x, y) holds."""
    return basis.boundary(basis.mesh.facets_satisfying(lambda middle: test(*middle), boundaries_only=True))


def nodes_on(basis: skfem.Basis, test: Callable) -> np.ndarray:
    """The unknowns on that part of the boundary."""
    facets = basis.mesh.facets_satisfying(lambda middle: test(*middle), boundaries_only=True)
    return basis.get_dofs(facets).flatten()


def reader(basis: skfem.Basis, x, y) -> sp.csr_array:
    """The matrix from a field's unknowns to its values at points. Unlike `probes`, it takes curved edges."""
    x, y = np.broadcast_arrays(x, y)
    mesh, points = basis.mesh, np.array([x, y, np.ones(len(x))])
    barycentric = np.linalg.inv(np.stack([*mesh.p[:, mesh.t], np.ones(mesh.t.shape)]).transpose(2, 0, 1))
    parts = np.array_split(points, 1 + len(x) // 200, axis=1)
    cells = np.concatenate([(barycentric @ part).min(axis=1).argmax(axis=0) for part in parts])
    local = np.einsum("pij,jp->ip", barycentric[cells], points)[1:]
    for _ in range(0 if mesh.affine else 8):  # from the straight cell to the curved one
        reached = basis.mapping.F(local[..., None], tind=cells)[..., 0]
        local = local + np.einsum("pij,jp->ip", barycentric[cells, 1:, :2], points[:2] - reached)
    values = np.array([basis.elem.lbasis(local, k)[0] for k in range(basis.Nbfun)])
    rows = np.broadcast_to(np.arange(len(x)), values.shape)
    return sp.csr_array(
        (values.ravel(), (rows.ravel(), basis.element_dofs[:, cells].ravel())), (len(x), basis.N)
    )


def _assemble(form, basis, weight):
    return form.assemble(basis, k=1.0 * (weight(*basis.global_coordinates()) if callable(weight) else weight))


def stiffness(basis, weight=1.0):
    return _assemble(skfem.BilinearForm(lambda u, v, w: w.k * dot(grad(u), grad(v))), basis, weight)


def mass(basis, weight=1.0):
    return _assemble(skfem.BilinearForm(lambda u, v, w: w.k * u * v), basis, weight)


def load(basis, weight=1.0):
    return _assemble(skfem.LinearForm(lambda v, w: w.k * v), basis, weight)


def slopes(basis, first: int, second: int):
    """The test function's derivative along the first axis, times the field's along the second."""
    return skfem.BilinearForm(lambda u, v, _: v.grad[first] * u.grad[second]).assemble(basis)


def factor(matrix) -> Callable:
    """The solver of a matrix that needs no pivoting."""
    return splu(sp.csc_array(matrix), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True}).solve


def solve(matrix, right: np.ndarray, fixed=(), values=0.0, factor: Callable = factor) -> np.ndarray:
    """The solution of matrix @ u = right, but for the unknowns `fixed`, which take `values`."""
    u, free, fixed = np.zeros(len(right)), np.ones(len(right), bool), np.asarray(fixed, int)
    u[fixed], free[fixed] = values, False
    u[free] = factor(matrix[free][:, free] if len(fixed) else matrix)((right - matrix @ u)[free])
    return u


def step_response(capacity, conductance, drive: np.ndarray, read, times: np.ndarray) -> np.ndarray:
    """read @ u, for capacity @ u_t + conductance @ u = drive from rest, in a rational Krylov space."""
    vectors = []
    for shift in np.geomspace(0.3 / times[-1], 3 / times[0], 4):
        apply, vector = factor(conductance + shift * capacity), drive
        for _ in range(8):
            vector = apply(vector)
            for earlier in 2 * vectors:  # twice, against rounding
                vector -= (earlier @ vector) * earlier
            vectors.append(vector / np.linalg.norm(vector))
            vector = capacity @ vectors[-1]
    space = np.transpose(vectors)
    rates, modes = eigh(space.T @ (conductance @ space), space.T @ (capacity @ space))
    modes = space @ modes
    return (read @ modes) * (drive @ modes / rates) @ -np.expm1(-np.outer(rates, times))
