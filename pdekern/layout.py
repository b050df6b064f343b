"""What a generated module expects of a table."""

from types import ModuleType

from pdekern.tables import Layout


def layout_of(module: ModuleType) -> Layout:
    names, relations = module.COORDINATES, module.RELATIONS
    valued = {axis for r in relations for axis in (*r["axes"], *(axis for axis, _, _ in r["region"]))}
    return Layout(
        coordinates=names,
        ranges=tuple((axis["lower"], axis["upper"]) for axis in module.DOMAIN),
        periodic=tuple(axis["periodic"] for axis in module.DOMAIN),
        dates=tuple(axis["unit"] and (axis["unit"], axis["origin"]) for axis in module.DOMAIN),
        uses_value=tuple(axis in valued for axis in range(len(names))),
        fields=module.FIELDS,
        parameters=module.PARAMETERS,
        lets={
            r["name"]: {names[axis]: value for axis, value, _ in r["region"]}
            for r in relations
            if r["kind"] == "let" and r["terms"]
        },
    )
