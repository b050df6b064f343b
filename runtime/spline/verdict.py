"""A fit on one mesh: how far a finer mesh would move it, and the solution with that doubt in it."""

from contextlib import suppress
from copy import copy
from dataclasses import replace

import numpy as np
from scipy import sparse

from pdekern.runtime.gauss_newton import Local, Probe, Solution, influence, spread
from pdekern.runtime.measurements import Array
from pdekern.runtime.points import spread_points
from pdekern.runtime.spline.field import SplineField
from pdekern.runtime.spline.readings import Readings
from pdekern.runtime.spline.refinement import check_mesh
from pdekern.runtime.spline.solver import SplineSolver
from pdekern.runtime.spline.space import stacked
from pdekern.runtime.spline.system import Diverged, System

TOLERANCE = 0.15  # of a standard deviation: what a finer mesh may move an estimate by


class Verdict:
    """The goals are each estimate, the data as a whole and, where conditions fix it, the field everywhere."""

    def __init__(self, solver: SplineSolver, local: Local) -> None:
        self.solver, self.local, self.problem = copy(solver), local, solver.problem
        self.posterior = posterior = solver.posterior
        self.sites = len(posterior.weights)
        self.sd = spread(self.problem, solver.params, local)
        self.gain = posterior.precision(np.vstack([one.by_params for one in posterior.inference.responses]))
        self.influence = influence(self.problem, solver.params, local, self.gain)
        self._everywhere = spread_points(solver.faces.box, 100)
        self.checks = check_mesh(
            solver.system,
            solver.field,
            solver.params,
            lambda finer: solver.pinned(solver.free, finer),
            self._watched,
            self._goals,
        )

    def solution(self) -> Solution:
        solver, posterior, size = self.solver, self.posterior, self.solver.faces.size
        by_free = solver.responses[:, :size]
        changes = np.column_stack([check.change[: self.sites] for check in self.checks])
        absorbed = by_free @ posterior.absorbed(changes)
        self.field = SplineField(
            solver.system.space,
            solver.field.ravel(),
            by_free @ posterior.spread,
            solver.responses[:, size:-1] - by_free @ posterior.means[:, :-1],
            tuple(
                (c.space, c.correction.ravel(), taken)
                for c, taken in zip(self.checks, absorbed.T, strict=True)
            ),
        )
        return Solution(
            solver="spline",
            params=solver.params,
            local=self.local,
            gain=self.gain,
            residuals=np.concatenate(solver.residuals(solver.field, solver.params)),
            noise=solver.noise,
            fitted=float(posterior.weights @ ((posterior.by_free @ posterior.spread) ** 2).sum(axis=1)),
            shift=np.abs(changes.T @ self.influence).sum(axis=0),
            field=self.field,
            probe=self._probe,
            phantom=self._phantom,
            trusted=0.003 if size else 0.02,
            evidence=self._evidence,
            errors=None if size else self._errors,
        )

    def _probe(self, params: Array, noise: Array | None = None) -> Probe | None:
        with np.errstate(all="ignore"), suppress(Diverged, np.linalg.LinAlgError):
            other = self.solver.moved(params, self.solver.noise if noise is None else noise)
            local = other.settle_field()
            change = np.r_[other.posterior.means[:, -1] - other.free, 0 * params, 1.0]
            field = replace(self.field, mean=other.field.ravel() + other.responses @ change)
            return Probe(other.posterior.surprise(local.residual), local, field)
        return None

    def _phantom(self, noise: Array) -> Array:
        solver, posterior = self.solver, self.posterior
        changes = solver.responses[:, : solver.faces.size] @ posterior.absorbed(noise)
        pinned = solver.pinned(solver.free)

        def by_params(field: Array) -> Array:
            parts = [
                rows.linearise(field, solver.params, pinned, range(rows.count))
                for rows in solver.system.parts
            ]
            return np.concatenate([part.by_params for part in parts], axis=1)

        shaken = np.array(
            [by_params(solver.field + change.reshape(solver.field.shape)) for change in changes.T]
        )
        right = np.moveaxis((shaken - by_params(solver.field)).reshape(-1, *solver.field.shape), 0, -1).copy()
        reader = stacked([reader for _, reader, _ in solver.readings.linearise(solver.field, solver.params)])
        slopes = reader @ solver.jacobian.solve(right).reshape(solver.field.size, -1)
        shape = self.sites, noise.shape[1], -1
        return (
            np.einsum("nda,ndb->ab", slopes.reshape(shape), posterior.precision(slopes).reshape(shape))
            / shape[1]
        )

    def _errors(self, params: Array) -> list[Array] | None:
        with np.errstate(all="ignore"), suppress(Diverged):
            other = self.solver.moved(params, self.solver.noise)
            return other.residuals(other.field, params)
        return None

    def _evidence(self, params: Array, noise: Array) -> float:
        if not self.solver.faces.size:  # no sensitivities are needed
            errors = self._errors(params) or [np.full(len(o.points), np.inf) for o in self.problem.observed]
            each = zip(self.problem.observed, errors, noise, strict=True)
            return -sum(
                0.5 * (o.counts @ r**2 + o.scatter) / sd**2 + o.counts.sum() * np.log(sd) for o, r, sd in each
            )
        probe = self._probe(params, noise)
        return -probe.cost if probe and np.isfinite(probe.cost) else -np.inf

    def _watched(self, system: System, field: Array) -> sparse.csr_array:
        solver, fields = self.solver, self.problem.module.FIELDS
        readers = [
            reader for _, reader, _ in Readings(system.space, self.problem).linearise(field, solver.params)
        ]
        for observed, noise in zip(self.problem.observed, solver.noise, strict=True):
            if observed.name in fields and not observed.logged and not solver.faces.size:
                readers.append(
                    system.space.reader(solver.structure.term(fields.index(observed.name)), self._everywhere)
                )
                readers[-1].data /= max(noise, 1e-3 * observed.spread)
        return stacked(readers)

    def _goals(self, change: Array) -> Array:
        at_data, elsewhere = change[: self.sites], change[self.sites :]
        weights = np.zeros((len(change), len(self.sd) + 2))
        allowed = np.maximum(TOLERANCE * self.sd, 1e-6 * np.nan_to_num(self.local.reach, posinf=0))
        weights[: self.sites, :-2] = self.influence / allowed
        # An error of this size could not pass for misfit. With exact data, a fixed fraction is enough.
        spreads = np.concatenate([np.full(len(o.points), o.spread) for o in self.problem.observed])
        limit = np.sqrt(2.0 + 1e-10 * self.posterior.weights @ spreads**2)
        pulled = self.posterior.precision(at_data[:, None])[:, 0]
        weights[: self.sites, -2] = pulled / (limit * np.sqrt(abs(pulled @ at_data)) + 1e-300)
        weights[self.sites :, -1] = elsewhere / (
            0.2 * np.sqrt(len(elsewhere)) * np.linalg.norm(elsewhere) + 1e-300
        )
        return weights
