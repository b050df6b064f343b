"""Which condition holds on each face of a mesh, and so which rows the discrete system has."""

from dataclasses import dataclass

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.inputs import Input
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.solvers.base import Unsuited
from pdekern.runtime.solvers.elements.elements import Elements, Patch, reference_nodes
from pdekern.runtime.solvers.elements.groups import Group, Test
from pdekern.runtime.solvers.elements.outline import Curves
from pdekern.runtime.solvers.elements.rows import Rows

_ON = 1e-7  # of the domain: how near a face must lie to a wall


@dataclass(frozen=True)
class _Stretch:
    """Faces on which the same conditions hold."""

    faces: Array
    values: dict[int, int]  # by field, the condition that takes the place of its equation there
    slopes: dict[int, int]  # by field, the condition that gives its normal derivative
    lacking: list[int]  # fields that have neither
    open: bool  # whether a flux passes through it


class Walls:
    """`rows` holds those of each starting node, then those of the equations.

    `free` has, for each field that lacks a condition on some of the boundary, its coefficients there.
    """

    def __init__(self, elements: Elements, problem: Problem) -> None:
        self.elements, self.structure, self._problem = elements, elements.structure, problem
        plane, layers, count = elements.mesh.plane, np.arange(elements.layers), elements.triangles
        self._cells = (plane.owners + count * layers[:, None]).ravel()
        self._faces, outer, self._tags = (
            np.tile(own, len(layers)) for own in (plane.faces, plane.outer, plane.tags)
        )
        if elements.dimensions > 2:
            self._cells = np.r_[self._cells, :count, count * layers[-1] : count * len(layers)]
            self._faces, outer = (
                np.append(self._faces, np.repeat([3, 4], count)),
                np.append(outer, np.ones(2 * count, bool)),
            )
            self._tags = np.append(self._tags, np.full(2 * count, -1))
        self._patch = elements.on_faces(self._cells, self._faces)[0]
        self._stretches = self._assigned(outer)
        self.free: dict[int, Array] = {}
        self._taken = np.zeros(elements.size, bool)
        groups = self._values()
        for field in sorted({field for one in self._stretches for field in one.lacking}):
            self.free[field] = self._take(field, self._lacking(field))[1]
        kept = ~self._taken
        groups += [self._volume(kept), *filter(None, (self._fluxes(one, kept) for one in self._stretches))]
        pinned = np.concatenate([np.zeros(0, int), *self.free.values()])
        self.free_starts: list[tuple[int, int]] = []  # a field, and its order in time
        starts = [self._start(level) for level in range(self.structure.depths.max())]
        self.rows = [*starts, Rows(elements, groups, pinned, kept, None)]

    def free_places(self, field: int, count: int) -> Array:
        """Points all over the boundary that lacks a condition, so many along each face."""
        faces = self._lacking(field)
        return self.elements.on_faces(self._cells[faces], self._faces[faces], count)[0].places

    def _lacking(self, field: int) -> Array:
        return np.concatenate([one.faces for one in self._stretches if field in one.lacking])

    def _at(self, k: int, place: Array | float) -> Array:
        """Flags for the faces on which a coordinate of the chart has this value."""
        return np.all(np.abs(self._patch.charted[..., k] - place) < _ON, axis=1)

    def _assigned(self, outer: Array) -> list[_Stretch]:
        structure, chart, relations = self.structure, self.elements.mesh.chart, self.structure.spec.relations
        far, axis = np.zeros((2, len(outer)), bool)
        # Faces on a wall that only the data place, by its coordinate. A mask's own edge is a true one.
        loose, spec = np.full(len(outer), -1), structure.spec
        drawn = {axis for index in spec.wheres if relations[index].given for axis in spec.axes_of(index)}
        for side, k in np.ndindex(chart.box.shape):
            wall = self._at(k, chart.box[side, k])
            loose[wall & (spec.coordinates[chart.axes[k]].lower is None and chart.axes[k] not in drawn)] = k
            outer, far = outer & ~(wall & structure.periodic[k]), far | (wall & chart.infinite[side, k])
        for k in range(len(chart.axes)):
            if (wall := self._at(k, chart.charted(np.zeros(len(chart.axes)))[k])).any() and self._is_axis(k):
                axis |= wall
        holds = []
        for index in structure.walls:
            on = self._holds(index) & ~(axis & relations[index].boundary)
            inner = not (relations[index].boundary or structure.leads(index)[1] or np.any(on & outer))
            if relations[index].boundary and np.any(on & outer & (loose >= 0)):
                name = spec.names[chart.axes[loose[on & outer].max()]]
                raise Unsuited(f"'boundary' needs to know where {name} ends: declare its range in 'domain'")
            holds.append(on if inner else on & outer)
            if not holds[-1].any():
                raise Unsuited(f"'{relations[index].name}' holds nowhere on the boundary")
        kinds, numbers = np.unique(np.array([outer & ~axis, far, *holds]), axis=1, return_inverse=True)
        stretches = []
        for number, (bounding, infinite, *flags) in enumerate(kinds.T):
            values, slopes = self._matched(
                [index for index, flag in zip(structure.walls, flags, strict=True) if flag]
            )
            rest = [
                f
                for f, needs in enumerate(structure.diffusive)
                if needs and f not in values and f not in slopes
            ]
            # Towards infinity a field levels off, unless a condition says otherwise.
            lacking = rest if bounding and not infinite else []
            is_open = bool(bounding and (slopes or not infinite))
            stretches.append(
                _Stretch(np.flatnonzero(numbers.ravel() == number), values, slopes, lacking, is_open)
            )
        return stretches

    def _is_axis(self, k: int) -> bool:
        """Whether no flux passes where a coordinate is zero, as none does at the centre of a radius."""
        problem, sizes = self._problem, np.zeros(2)
        points = np.tile(problem.core[0] + 0.37 * problem.widths, (2, 1))
        points[0, self.structure.axes[k]] = 0.0
        for index in (parts[k + 1] for parts in self.structure.parts if k + 1 in parts):
            sizes += np.abs(
                problem.relation(
                    index, points, problem.typical_values(2), np.full(problem.size, 0.7)
                ).by_terms
            ).sum(axis=0)
        return bool(sizes[0] == 0 < sizes[1])

    def _holds(self, index: int) -> Array:
        chart, relation, points = (
            self.elements.mesh.chart,
            self.structure.spec.relations[index],
            self._patch.charted,
        )
        on = np.ones(len(points), bool)
        for axis, *ends in (one for one in relation.region if one[0] in chart.axes):
            k = chart.axes.index(axis)
            (lower, upper), middles = (
                chart.charted(np.tile(ends, (len(chart.axes), 1)).T)[:, k],
                points[..., k].mean(axis=1),
            )
            on &= self._at(k, lower) if ends[0] == ends[1] else (lower < middles) & (middles < upper)
        if relation.edge is None:
            return on
        curves = Curves(self._problem, chart)
        if masks := [one for one in curves.tables(relation.edge) if isinstance(one, Input)]:
            return on & np.isin(self._tags, [tag for tag in curves.tags if masks[0] in curves.tables(tag)])
        # Where two curves touch, a face is near both, and far nearer to its own.
        flat, tags = points[..., :2].reshape(-1, 2), self._tags.repeat(points.shape[1])
        gaps, own = (
            np.abs(moves).reshape(len(points), -1).max(axis=1)
            for moves in (curves.gaps(relation.edge, flat), curves.onto(tags, flat) - flat)
        )
        return on & (self._faces < 3) & (gaps < 3 * own + _ON)

    def _matched(self, conditions: list[int]) -> tuple[dict[int, int], dict[int, int]]:
        """A stretch's `values` and `slopes`. One `at boundary` gives way to any other on the same field."""
        structure, relations = self.structure, self.structure.spec.relations
        ranks = {i: relations[i].boundary * (1 + (not relations[i].region)) for i in conditions}
        leads = {index: structure.leads(index) for index in conditions}
        conditions = [
            i
            for i in conditions
            if not any(ranks[j] < ranks[i] and leads[i][0] & leads[j][0] for j in conditions)
        ]
        values, slopes, needy = (
            dict[int, int](),
            dict[int, int](),
            np.flatnonzero(structure.diffusive).tolist(),
        )
        # A second value on one field stands for another field's, as a clamped plate's does for its moment.
        for index in sorted(
            conditions, key=lambda i: (not leads[i][1] or len(leads[i][0]) > 1, len(leads[i][0]))
        ):
            fields, sloped = leads[index]
            choices = sorted(fields & set(needy) if sloped else fields) + needy * bool(
                not sloped and fields & slopes.keys()
            )
            field = next((f for f in choices if f not in values and f not in slopes), None)
            if field is None:
                raise Unsuited(
                    f"'{relations[index].name}' is one condition more than the equations need there"
                )
            (slopes if sloped else values)[field] = index
        return values, slopes

    def _take(self, field: int, faces: Array) -> tuple[Patch, Array]:
        """A field's nodes on these faces that no other condition has taken, and their numbers."""
        elements = self.elements
        owners, local = np.nonzero(elements.face_nodes(field, self._faces[faces]))
        cells = self._cells[faces][owners]
        numbers, first = np.unique(elements.numbers[field][cells, local], return_index=True)
        first, numbers = first[~self._taken[numbers]], numbers[~self._taken[numbers]]
        self._taken[numbers] = True
        return Patch(
            elements, cells[first], reference_nodes(elements.own[field])[local[first], None]
        ), numbers

    def _values(self) -> list[Group]:
        elements, structure, plane, groups = self.elements, self.structure, self.elements.mesh.plane, []
        for index, field in sorted({(i, f) for one in self._stretches for f, i in one.values.items()}):
            nodes, numbers = self._take(
                field, np.concatenate([s.faces for s in self._stretches if s.values.get(field) == index])
            )
            if len(numbers):
                groups.append(Group(nodes, nodes, [Test(index, field, nodes.basis(field, 0).round())]))
        for index in structure.points:  # it takes the place of one node's equation
            field, place = (
                min(structure.leads(index)[0]),
                self._problem.region(index)[:1, list(structure.axes)],
            )
            nodes, own = elements.nodes(field), elements.columns[field]
            gaps = np.linalg.norm(nodes.charted[:, 0] - elements.mesh.chart.charted(place), axis=1)
            if structure.pressures[
                field
            ]:  # the flow's slight imbalance is lost there, best in a large element
                gaps = np.linalg.norm(
                    nodes.charted[:, 0, :2] - plane.corners[plane.sizes.argmax(), 0], axis=1
                )
            nearest = np.argmin(np.where(self._taken[own], np.inf, gaps), keepdims=True)
            self._taken[own.start + nearest] = True
            node = Patch(elements, nodes.cells[nearest], nodes.local[nearest])
            groups.append(Group(elements.at(place), node, [Test(index, field, node.basis(field, 0).round())]))
        return groups

    def _volume(self, kept: Array) -> Group:
        (patch, weights), tests = self.elements.volume, []
        for field, parts in enumerate(self.structure.parts):
            scale = weights[..., None] * kept[patch.numbers(field)][:, None]
            tests += [Test(index, field, scale * patch.basis(field, along)) for along, index in parts.items()]
        return Group(patch, patch, tests)

    def _fluxes(self, stretch: _Stretch, kept: Array) -> Group | None:
        if not (stretch.open and stretch.slopes):
            return None
        patch, weights, normals = self.elements.on_faces(
            self._cells[stretch.faces], self._faces[stretch.faces]
        )
        tests = []
        for field in stretch.slopes:
            values = -weights[..., None] * kept[patch.numbers(field)][:, None] * patch.basis(field, 0)
            parts = [
                (index, normals[along - 1]) for along, index in self.structure.parts[field].items() if along
            ]
            tests += [
                Test(index, field, values * n[..., None]) for index, n in parts if np.abs(n).max() > 1e-12
            ]
        return Group(patch, patch, tests, stretch.slopes, normals.reshape(len(normals), -1))

    def _start(self, level: int) -> Rows:
        """A given start is projected onto the elements, which keeps its integral whatever its jumps."""
        elements, structure, tests = self.elements, self.structure, []
        (patch, weights), pinned = elements.volume, np.ones(elements.size, bool)
        for field in np.flatnonzero(structure.depths > level).tolist():
            covered = np.zeros(weights.shape, int)
            for index in structure.starts.get((field, level), ()):
                held = np.ones(weights.size, bool)
                for axis, lower, upper in (
                    one for one in structure.spec.relations[index].region if one[0] != structure.time
                ):
                    held &= (lower < (x := patch.places[:, structure.axes.index(axis)])) & (x < upper)
                covered += held.reshape(weights.shape)
                tests.append(
                    Test(
                        index,
                        field,
                        (weights * held.reshape(weights.shape))[..., None] * patch.basis(field, 0),
                    )
                )
            if covered.any() and not np.all(covered == 1):
                raise Unsuited(
                    f"the starting values of {structure.spec.fields[field]} must cover the domain once"
                )
            self.free_starts += [(field, level)] * (not covered.any())
            pinned[elements.columns[field]] = not covered.any()
        return Rows(
            elements, [Group(patch, patch, tests)] * bool(tests), np.flatnonzero(pinned), ~pinned, level
        )
