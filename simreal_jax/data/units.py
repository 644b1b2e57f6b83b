"""Units as text, and the factors between the few that a fluids lab uses."""

import re
from collections.abc import Mapping

Units = Mapping[str, str]  # by the name of a field, or of x, y or t; an unknown unit is absent

INDEX = "index"  # the unit of a coordinate that only numbers the rows, columns or frames

_LENGTHS = {"m": 1, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "km": 1e3, "in": 0.0254, "ft": 0.3048}
_TIMES = {"s": 1, "ms": 1e-3, "us": 1e-6, "min": 60, "h": 3600}
_SPEEDS = {f"{a}/{b}": m / s for a, m in _LENGTHS.items() for b, s in _TIMES.items()}
_PRESSURES = {"Pa": 1, "hPa": 1e2, "kPa": 1e3, "MPa": 1e6, "mbar": 1e2, "bar": 1e5}
_KINEMATIC = {
    f"{unit.replace('/', '2/')}2": size**2 for unit, size in _SPEEDS.items()
}  # p / density
_KINDS: tuple[Mapping[str, float], ...] = _LENGTHS, _TIMES, _SPEEDS, _PRESSURES, _KINEMATIC
_SPELLINGS = {
    r"\s+since\s.*": "",
    r"[µμ]|micro": "u",
    r"milli": "m",
    r"centi": "c",
    r"met(?:er|re)s?\b": "m",
    r"sec(?:ond)?s?\b": "s",
    r"minutes?\b": "min",
    r"hours?\b": "h",
    r"pascals?\b|^pa$": "Pa",
    r"^(\w+)[\s.*·]+(\w+?)\s*(?:\^|\*\*)?-1$": r"\1/\2",
    r"\s*/\s*": "/",
    r"(\^|\*\*)2|²": "2",
    r"^(\w+2)[\s.*·]+(\w+?)\s*(?:\^|\*\*)?-2$": r"\1/\g<2>2",
}


def power_of_velocity(field: str) -> int:
    """The power of the flow's speed that a field scales with: 2 for pressure, 0 for a scalar."""
    return {"u": 1, "v": 1, "w": 1, "p": 2}.get(field, 0)


def spelled(unit: str) -> str:
    """The usual spelling of a unit that we can convert: "m s-1" gives "m/s". Others stay."""
    short = unit.strip()
    for pattern, replacement in _SPELLINGS.items():
        short = re.sub(pattern, replacement, short, flags=re.IGNORECASE)
    return short if in_si(short) else unit.strip()


def in_si(unit: str | None) -> float | None:
    """The size of the unit in metres, seconds or pascals, or None if we do not know it."""
    return next((kind[unit] for kind in _KINDS if unit in kind), None) if unit else None


def factor(given: str | None, wanted: str | None) -> float:
    """What converts numbers from one unit to another. It is 1 unless we know both."""
    kind = next((kind for kind in _KINDS if given in kind and wanted in kind), None)
    return kind[given] / kind[wanted] if kind and given and wanted else 1.0


def squared(speed: str | None) -> str | None:
    """The unit of a kinematic pressure, which is p / density: "mm/s" gives "mm2/s2"."""
    return f"{speed.replace('/', '2/')}2" if speed in _SPEEDS else None


def after_scaling(unit: str | None, scale: float) -> str | None:
    """The unit of numbers that were multiplied by `scale`: mm and 0.001 give m."""
    if abs(scale) == 1:
        return unit
    # A speed keeps its unit of time, since mm/ms would be a strange name for m/s.
    alike = (u for kind in _KINDS if unit in kind for u in kind)
    alike = (u for u in alike if u.partition("/")[2] == str(unit).partition("/")[2])
    return next((u for u in alike if abs(factor(unit, u) - abs(scale)) < 1e-6 * abs(scale)), None)


def is_convertible(given: str | None, wanted: str | None) -> bool:
    """Whether we know both units, and they measure the same kind of quantity."""
    return any(given in kind and wanted in kind for kind in _KINDS)


def with_partners(units: Units) -> Units:
    """The units, where v or w without a unit has that of u, and y has that of x, or the reverse."""
    more: dict[str, str] = {}
    for group in ("uvw", "xy"):
        if known := [units[name] for name in group if units.get(name, INDEX) != INDEX]:
            more |= dict.fromkeys(group, known[0])
    return {**more, **units}
