"""The posterior of a study about one point.

Each solver integrates out its own field. The coefficients of unknown functions, which runs share, are
integrated out here, which leaves least squares in the parameters.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pdekern.runtime.gp.fields import Sites
from pdekern.runtime.gp.linear import LinearPosterior
from pdekern.runtime.gp.prior import FunctionPrior
from pdekern.runtime.inference.tuning import (
    FEW_READINGS,
    LEAST_NOISE,
    MOST_NOISE,
    NOISE_WIDTH,
    SCORED,
    SCORINGS,
)
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.scoring import Hyperprior, score
from pdekern.runtime.numerics.steps import compressed
from pdekern.runtime.problem.study import Study
from pdekern.runtime.solvers.base import Linearisation, Marginal, Policy, Solver, State, Unsolved

FAILURES = (Unsolved, np.linalg.LinAlgError)


@dataclass(frozen=True, eq=False)
class Iterate:
    study: Study
    solver: Solver
    states: tuple[State, ...]  # one for each part
    unknowns: Array
    # Logarithms: the noise for each of the study's keys, the solver's scales, then those of the `priors`.
    hyper: Array
    priors: tuple[FunctionPrior, ...]  # of the unknown functions
    least_noise: float = LEAST_NOISE  # as a share of the spread
    most_noise: Array | float = MOST_NOISE
    tilt: Array | None = None  # the gradient of the log determinant, which Gauss-Newton leaves out
    pull: Array | None = None  # the bias in the gradient of a composite likelihood, which is taken out
    scoring: bool = False  # whether working readings follow each step, so that the cost is their true one

    @property
    def params(self) -> Array:
        return self.unknowns[: len(self.study.parameters)]

    @property
    def is_absorbing(self) -> bool:
        """Whether an unknown function, or a free field, can take up part of the noise."""
        return bool(self.solver.free_axes or self.priors)

    @property
    def policy(self) -> Policy:
        return self.solver.policy(self.states)

    @property
    def slope(self) -> Array | None:
        """What the corrections add to the gradient of the cost, if there are any."""
        if self.pull is None:
            return self.tilt
        return -self.pull if self.tilt is None else self.tilt - self.pull

    def split(self, hyper: Array) -> list[Array]:
        ends = len(self.study.keys), len(self.study.keys) + len(self.states[0].hyper)
        return [hyper[: ends[0]], hyper[ends[0] : ends[1]], hyper[ends[1] :]]

    def hyperprior(self) -> Hyperprior:
        study = self.study
        noise = np.empty((5, len(study.keys)))
        noise[0], noise[1], noise[2] = self.least_noise, self.most_noise, 1.0
        noise[:3] = np.log(noise[:3] * study.spreads)
        noise[:2, study.known], noise[3], noise[4] = self.hyper[: len(study.keys)][study.known], np.inf, 1.5
        if self.priors:
            noise[3] = NOISE_WIDTH
        if len(self.hyper) == len(study.keys):
            return Hyperprior(*noise)
        own = [state.hyperprior for state in self.states]
        lower, upper = np.min([one.lower for one in own], axis=0), np.max([one.upper for one in own], axis=0)
        shared = replace(own[0], lower=lower, upper=upper)
        return Hyperprior.joined([Hyperprior(*noise), shared, FunctionPrior.hyperprior_of(self.priors)])

    def with_study(self, study: Study) -> "Iterate":
        each = zip(self.states, study.parts, study.columns, strict=True)
        states = tuple(state.with_problem(part.problem, self.unknowns[own]) for state, part, own in each)
        return replace(self, study=study, states=states)

    def linearised(self) -> "Laplace":
        return self._scored if self.scoring else self._plain()

    def _plain(self) -> "Laplace":
        return Laplace(self, [state.linearise() for state in self.states], self.hyper)

    @cached_property
    def _scored(self) -> "Laplace":
        """A free field follows the working readings, and they follow it, until it rests."""
        study, fitted = self.study, self._plain().fitted()
        for turn in range(SCORINGS):
            laplace = self.with_study(study := study.about(fitted))._plain()
            if not laplace.is_free:
                return laplace
            gain, following = 0.0, laplace.fitted()
            for part, noise, *pair in zip(study.parts, laplace.noise, fitted, following, strict=True):
                for one, sd, old, new in zip(part.problem.observed, noise, *pair, strict=True):
                    gain += 0.5 * one.counts @ (new - old) ** 2 / sd**2
                    old += (new - old) * (1.0 if turn < 2 else 0.5)  # small counts can make it swing
            if gain < SCORED:
                break
        # Far from rest, the working readings promise more than the true ones would give.
        return laplace.raised(gain) if gain >= SCORED else laplace


class Laplace:
    """The normal approximation about an iterate, at these hyperparameters."""

    def __init__(
        self,
        iterate: Iterate,
        linearisations: Sequence[Linearisation],
        hyper: Array,
        marginals: Sequence[Marginal] | None = None,
    ) -> None:
        self.iterate, self.linearisations, self.hyper = replace(iterate, hyper=hyper), linearisations, hyper
        self.study = study = iterate.study
        self.is_tuned = False  # whether no choice of the hyperparameters could do better
        self.params, count, (noise, own, shared) = iterate.params, len(study.parameters), iterate.split(hyper)
        self.noise = [
            np.array([
                sd if one.known is None else max(one.known, LEAST_NOISE * one.spread * (not one.working))
                for one, sd in zip(part.problem.observed, np.exp(noise[keys]), strict=True)
            ])
            for part, keys in zip(study.parts, study.key_of, strict=True)
        ]  # fmt: skip
        pairs = zip(linearisations, self.noise, strict=True)
        self.marginals = marginals = marginals or [each.condition(sd, own) for each, sd in pairs]
        self._ends = np.cumsum([0, *(len(marginal.residual) for marginal in marginals)])
        rows, scales = np.zeros((self._ends[-1], study.size + 1)), np.full(count, np.inf)
        for k, (part, marginal) in enumerate(zip(study.parts, marginals, strict=True)):
            block = rows[self._ends[k] : self._ends[k + 1]]
            block[:, study.columns[k]], block[:, -1] = marginal.jacobian, marginal.residual
            scales[part.columns] = np.minimum(scales[part.columns], linearisations[k].scales)
        self._rows, coefficients = rows, iterate.unknowns[count:]
        self._basis: Array | None = None
        if iterate.priors and len(rows) > rows.shape[1]:  # fewer rows serve as well
            self._basis, rows = np.linalg.qr(rows)
        columns = np.column_stack([rows[:, :count], rows[:, -1] - rows[:, count:-1] @ coefficients])
        self.functions = LinearPosterior(
            rows[:, count:-1], columns, np.ones(len(rows)), iterate.priors, shared
        )
        residual = self.functions.white[:, -1]
        self.merit = sum(marginal.merit for marginal in marginals) + self.functions.prior_cost(coefficients)
        pending = self.merit - 0.5 * float(residual @ residual)
        local = study.parameters.quadratic(
            self.params, residual, self.functions.white[:, :-1], scales, iterate.solver.radius, pending
        )
        sd, (repeats, scatter) = np.concatenate(self.noise), study.repeats
        self._scatter = scatter / sd**2
        self._rest = sum(marginal.log_det for marginal in marginals) + self.functions.log_det
        self._rest += repeats @ np.log(sd) + 0.5 * self._scatter.sum()
        self._rest += sum(noise.offset for noise in study.working)
        self.cost = 0.5 * float(local.residual @ local.residual) + self._rest  # minus the log posterior here
        if not np.isfinite(self.cost + local.jacobian.sum()):
            raise Unsolved("the likelihood is not finite")
        if (slope := iterate.slope) is not None:
            scaled = local.jacobian * local.scales
            lacking = np.linalg.lstsq(scaled.T, slope * local.scales, rcond=1e-4)[0]
            local = replace(local, residual=local.residual + lacking)
            self._rest = self.cost - 0.5 * float(local.residual @ local.residual)
        self.quadratic = local

    def raised(self, cost: float) -> "Laplace":
        self.cost, self._rest = self.cost + cost, self._rest + cost
        return self

    def fitted(self) -> list[list[Array]]:
        """For each series of each part, the value at every site at these parameters."""
        step, fitted = self.whole(np.zeros(len(self.params))), []
        for part, marginal, own in zip(self.study.parts, self.marginals, self.study.columns, strict=True):
            residuals = part.problem.by_series(marginal.at_sites(step[own]).residuals)
            fitted.append([one.values - r for one, r in zip(part.problem.observed, residuals, strict=True)])
        return fitted

    def at_hyper(self, hyper: Array) -> "Laplace":
        return Laplace(self.iterate, self.linearisations, hyper)

    def uncapped(self) -> "Laplace":
        """With no limit on the noise but the usual one."""
        iterate = replace(self.iterate, most_noise=MOST_NOISE)
        return Laplace(iterate, self.linearisations, self.hyper, self.marginals)

    def whole(self, step: Array, length: float = 1.0) -> Array:
        """A step in the parameters, then in the coefficients, which go `length` of their own way."""
        means, coefficients = self.functions.means, self.iterate.unknowns[len(step) :]
        return np.concatenate([step, length * (means[:, -1] - coefficients) + means[:, :-1] @ step])

    @cached_property
    def step(self) -> Array:
        """To the peak, in all the unknowns."""
        return self.whole(self.quadratic.best_step)

    @property
    def last_step(self) -> Array:
        """As `step`, with each function's level held, since the covariance is that at the present one."""
        step, first = self.step.copy(), len(self.params)
        for k, curve in enumerate(self.study.first.curves, len(self.study.parameters.names)):
            step[first : first + curve.size] += curve.as_coefficients(self.params[k], step[k])
            step[k], first = 0.0, first + curve.size
        return step

    @property
    def is_free(self) -> bool:
        """Whether the parameters leave some of the field to a prior."""
        return bool(self.iterate.is_absorbing or self.sites[0].root.size)

    @property
    def is_sparse(self) -> bool:
        """Whether a free field has so few readings that its hyperparameters trade with the parameters."""
        return bool(self.iterate.solver.free_axes) and self.study.readings <= FEW_READINGS

    @property
    def settled_gain(self) -> float:
        """As the policy's, or zero where the hyperparameters are part of the answer."""
        matter = not len(self.params) or self.iterate.tilt is not None or self.is_sparse
        return 0.0 if matter else self.iterate.policy.settled_gain

    @property
    def estimate(self) -> Array:
        return self.study.parameters.moved(self.params, self.quadratic.best_step)

    @property
    def peak_cost(self) -> float:
        local = self.quadratic
        return self._rest + 0.5 * float(np.sum((local.residual + local.jacobian @ local.best_step) ** 2))

    def unbounded_squares(self) -> float:
        """The sum of squares after the best linear step, however long."""
        local = self.quadratic
        return float(
            np.sum(compressed(np.column_stack([local.jacobian, local.residual]))[len(self.params) :, -1] ** 2)
        )

    @cached_property
    def root(self) -> Array:
        """A square root of the covariance of all the unknowns."""
        own, functions = self.quadratic.root, self.functions
        if not self.iterate.priors:
            return own
        return np.block(
            [
                [own, np.zeros((len(own), len(functions.root)))],
                [functions.means[:, :-1] @ own, functions.root],
            ]
        )

    @cached_property
    def roots(self) -> list[Array]:
        """The same for each part's own unknowns."""
        return [
            self.root if len(own) == len(self.root) else compressed(self.root[own].T).T
            for own in self.study.columns
        ]

    @cached_property
    def sites(self) -> list[Sites]:
        return [
            one.at_sites(self.step[own]) for one, own in zip(self.marginals, self.study.columns, strict=True)
        ]

    @cached_property
    def objective(self) -> float:
        """For the hyperparameters: the cost with the parameters integrated out too."""
        return self.peak_cost + self._penalty - float(np.log(np.abs(self.quadratic.root.diagonal())).sum())

    @property
    def hyper_cost(self) -> float:
        return self._penalty + self.iterate.hyperprior().cost(self.hyper)

    @property
    def _penalty(self) -> float:
        return sum(
            one.penalty(self.step[own]) for one, own in zip(self.marginals, self.study.columns, strict=True)
        )

    def derivatives(self) -> tuple[Array, Array]:
        (gradient, _, vectors), study = self.scores, self.study
        curvature = 0.5 * sum(each.T @ each for each in vectors[1:])
        # What a change of the unknowns can undo costs nothing.
        pulled = self.root.T @ (self._rows[:, :-1].T @ vectors[0])
        curvature = curvature + 0.5 * (vectors[0].T @ vectors[0] - pulled.T @ pulled)
        noise = np.arange(len(study.keys))
        curvature[noise, noise] += 2 * np.bincount(np.concatenate(study.key_of), self._scatter)
        return gradient, curvature

    @cached_property
    def scores(self) -> tuple[Array, Array, list[Array]]:
        """The gradient of `objective`, the part of it that each noise's residuals give, and as a `Marginal`'s
        vectors, those along the rows here followed by any others.
        """
        study, (noise, own, _) = self.study, self.iterate.split(np.arange(len(self.hyper)))
        series = np.concatenate(study.key_of)
        gradient, squares = np.zeros(len(self.hyper)), np.bincount(series, self._scatter)
        gradient[noise] = np.bincount(series, study.repeats[0]) - squares
        vectors = [np.zeros((self._ends[-1], len(self.hyper)))]
        for k, (marginal, keys, root) in enumerate(
            zip(self.marginals, study.key_of, self.roots, strict=True)
        ):
            directions = np.zeros((len(root) + 1, 1 + root.shape[1]))
            directions[:-1, 0], directions[-1, 0], directions[:-1, 1:] = (
                self.step[study.columns[k]],
                1.0,
                root,
            )
            own_gradient, changes, sums = marginal.derivatives(directions)
            places = np.append(keys, own)[:, None] == np.arange(len(self.hyper))
            gradient, squares, changes = (
                gradient + own_gradient @ places,
                squares + np.bincount(keys, sums, len(noise)),
                changes @ places,
            )
            vectors[0][self._ends[k] : self._ends[k + 1]] = changes[: len(marginal.residual)]
            vectors.append(changes[len(marginal.residual) :])
        if self.iterate.priors:
            count, first = len(self.params), len(noise) + len(own)
            directions = np.vstack(
                [np.column_stack([self.step[:count], self.quadratic.root]), np.eye(1, count + 1)]
            )
            gradient[first:], changes, _ = self.functions.derivatives(
                directions, np.zeros((0, len(self.functions.sd)))
            )
            changes = self.functions.unwhitened(changes)
            vectors[0][:, first:] = changes if self._basis is None else self._basis @ changes
        return gradient, squares, vectors

    def with_best_noise(self, prior: Hyperprior) -> tuple[Array, Array]:
        """The hyperparameters after MacKay's update, which moves a noise by any factor at once. Also the
        degrees of freedom behind each noise.
        """
        (gradient, squares, _), hyper = self.scores, self.hyper.copy()
        pull = ((prior.centre - hyper) / prior.width**2)[: len(squares)]
        freedom, squares = np.maximum(gradient[: len(squares)] + squares, 0.5), squares + pull.clip(0)
        hyper[: len(squares)] += 0.5 * np.log(squares / freedom + 1e-300)
        return hyper.clip(prior.lower, prior.upper), freedom

    def tuned(self, tolerance: float, steps: int = 2) -> tuple["Laplace", float]:
        """With better hyperparameters, and about what a further step in them would gain."""
        prior, best, keys = self.iterate.hyperprior(), self, len(self.study.keys)
        others, gain = len(self.hyper) > keys, 0.0
        if not np.array_equal(inside := self.hyper.clip(prior.lower, prior.upper), self.hyper):
            best = self.at_hyper(inside)
        for _ in range(0 if self.study.known.all() else 2):
            hyper, freedom = best.with_best_noise(prior)
            change = (hyper - best.hyper)[:keys]
            if np.abs(change).max() < (0.5 if others else 0.002):
                break
            best = best.at_hyper(hyper)
            gain = float(np.minimum(freedom, 10) @ change**2) * (keys > 1 or others)
            if keys == 1 and not others:
                best.is_tuned = not self.study.parameters.has_prior.any()  # the update is then exact
                break
        return score(self.at_hyper, best, prior, steps, tolerance) if others else (best, gain)

    def advanced(self, step: Array, length: float, params: Array) -> tuple[Iterate, float]:
        """The iterate at `params`, near which `step` leads, and its merit."""
        study, whole = self.study, self.whole(step, length)
        unknowns = np.concatenate([params, (self.iterate.unknowns + whole)[len(step) :]])
        pairs = zip(self.marginals, study.columns, strict=True)
        states, merits = zip(
            *(one.advance(whole[own], length, unknowns[own]) for one, own in pairs), strict=True
        )
        merit = sum(merits) + self.functions.prior_cost(unknowns[len(step) :])
        return replace(self.iterate, states=states, unknowns=unknowns), merit

    def judged(self, iterate: Iterate, merit: float) -> float:
        """The merit of an iterate from `advanced`: by the true likelihood, where no field is left free."""
        if not iterate.scoring or self.is_free:
            return merit
        prior = self.study.parameters.cost
        return self.merit + iterate.linearised().cost - prior(iterate.params) - self.cost + prior(self.params)

    def at(self, params: Array, hyper: Array | None = None) -> "Laplace":
        """At other parameters, with the field at its best for them."""
        iterate = self.advanced(params - self.params, 1.0, params)[0]
        other = replace(iterate, hyper=self.hyper if hyper is None else hyper).linearised()
        for _ in range(0 if self.study.first.linear else 6):
            if other.quadratic.pending < 1e-3 or not (self.iterate.priors or self.sites[0].root.size):
                break
            other = other.advanced(0 * params, 1.0, params)[0].linearised()
        return other

    def alone(self, label: str) -> "Laplace":
        """For one run's own parameters, with the other runs as a normal prior."""
        study, (noise, solver, _) = self.study.alone(label), self.iterate.split(self.hyper)
        chosen = [k for k, part in enumerate(self.study.parts) if part.label == label]
        own, linearisations = self.study.parts[chosen[0]].columns, [self.linearisations[k] for k in chosen]
        hyper = np.append(noise[[self.study.keys.index(key) for key in study.keys]], solver)
        states = tuple(self.iterate.states[k] for k in chosen)
        iterate = Iterate(study, self.iterate.solver, states, self.params[own], hyper, ())
        iterate = replace(iterate, scoring=self.iterate.scoring)
        local, sd, step = (
            Laplace(iterate, linearisations, hyper).quadratic,
            self.quadratic.sd[own],
            self.step[own],
        )
        root, jacobian = self.roots[chosen[0]] / sd[:, None], local.jacobian * sd
        values, vectors = np.linalg.eigh(np.linalg.inv(root @ root.T) - jacobian.T @ jacobian)
        rows = (vectors * np.sqrt(values.clip(0)))[:, values > 1e-6].T
        # At the joint peak, their pull cancels this run's.
        pull = np.linalg.lstsq(rows.T, -jacobian.T @ (local.residual + local.jacobian @ step))[0]
        rows = np.column_stack([rows / sd, pull - rows / sd @ self.estimate[own]])
        study = replace(study, parameters=replace(study.parameters, from_other_runs=rows))
        return Laplace(replace(iterate, study=study), linearisations, hyper)

    def tilted(self) -> "Laplace":
        """With the gradient of the log determinants, by differences in each run's own parameters."""
        study, local, tilt = self.study, self.quadratic, np.zeros(len(self.params))
        lengths = np.clip(local.sd, 1e-4 * local.scales, 3e-3 * local.scales)
        lengths *= np.where(lengths < local.limits[1], 1.0, -1.0 * (lengths < -local.limits[0]))
        own_hyper = self.iterate.split(self.hyper)[1]
        for marginal, columns, noise in zip(self.marginals, study.columns, self.noise, strict=True):
            for k in (k for k, column in enumerate(columns) if column < len(tilt) and lengths[column]):
                step = lengths[columns[k]] * (np.arange(len(columns)) == k)
                state = marginal.advance(step, 0.0, self.iterate.unknowns[columns] + step)[0]
                other = state.linearise().condition(noise, own_hyper)
                tilt[columns[k]] += (other.log_det - marginal.log_det) / step[k]
        return Laplace(replace(self.iterate, tilt=tilt), self.linearisations, self.hyper, self.marginals)
