"""Finding the velocity among variables whose names are not the usual ones."""

import collections
import re
from collections.abc import Collection, Iterable, Mapping

from simreal_jax.errors import UserError, listing
from simreal_jax.sources.files.frames import bare, find, usual

_COMPONENT = re.compile(
    r"(.+?)[\s_:.,\-\[]*([xyz]|(?<!\d)\d|(?<=\[)[ijk]|(?<=[\s_.])[uvw])(?:\]|[ -]component)?",
    re.IGNORECASE,
)
_LETTERS = dict(zip("xyz012ijkuvw", "uvw" * 4, strict=True))
_VELOCITY = re.compile(r"veloc|(?<![a-z])vel|^vec|^uvw|^[uv](?:[a-z]?(?![a-z])|mean|avg|rel)")
_DERIVED = re.compile(r"mag|rms|std|prime|grad|type|valid|_lower|_upper|['|]")


def is_velocity(variable: str) -> bool:
    """Whether the name suggests a velocity or one of its components, as Ub and velocity_s do."""
    name = bare(variable).lower()
    return bool(_VELOCITY.search(name)) and not _DERIVED.search(name)


def _vectors(variables: Iterable[str]) -> dict[str, dict[str, str]]:
    """For each vector, its variables under the names u, v and perhaps w."""
    vectors: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for key in variables:
        name = re.sub(r"^([xyzXYZ])[\s_-]+(.+)", r"\2 \1", bare(key))  # "x-shift" is "shift x"
        if usual(key) not in ("x", "y", "z") and (found := _COMPONENT.fullmatch(name)):
            vectors[found[1]][_LETTERS.get(found[2].lower(), "more")] = key
    return {
        stem: keys for stem, keys in vectors.items() if {"u", "v"} <= keys.keys() <= {"u", "v", "w"}
    }


def velocity_vector(variables: Iterable[str]) -> dict[str, str]:
    """The components of the only vector that is named like a velocity, or else nothing."""
    found = [keys for stem, keys in _vectors(variables).items() if is_velocity(stem)]
    return found[0] if len(found) == 1 else {}


def find_field(wanted: str, variables: Collection[str], origin: str) -> str:
    """Like `find`, but u, v and w may also mean the components of a velocity such as Ub."""
    is_named = any(wanted in (usual(key), bare(key).lower()) for key in variables)
    component = None if is_named else velocity_vector(variables).get(wanted)
    return component or find(wanted, variables, origin)


def check_velocity(origin: str, found: Mapping[str, str], others: Iterable[str]) -> None:
    """Stops if a component of the velocity was not `found`, and may be among the `others`."""
    if len(present := found.keys() & {"u", "v", "w"}) > 1:
        return
    others = [key for key in others if not (present and bare(key)[:1].lower() in present)]
    vectors = _vectors(others)
    choices = [keys for stem, keys in vectors.items() if is_velocity(stem)]
    for key in (key for key in others if key[:1] in "uU" and is_velocity(key)):
        if (twin := {"u": "v", "U": "V"}[key[0]] + key[1:]) in others:  # u_mean and v_mean
            choices.append({"u": key, "v": twin})
    suspects = [key for key in others if is_velocity(key)]
    if not (choices or suspects or present):
        # Any vector may then be the velocity. But a pair like c0 and c1 is two scalars.
        choices = [keys for stem, keys in vectors.items() if bare(keys["u"]) != f"{stem}0"]
    if not choices and not suspects:
        return
    pressure = f",p={found['p']}" if "p" in found else ""
    texts = [",".join(map("=".join, sorted(keys.items()))) for keys in choices] or ["u=NAME,v=NAME"]
    flags = " or ".join(f"`fields='{text}{pressure}'`" for text in texts[:3])
    names = [key for keys in choices for key in keys.values()] or suspects
    raise UserError(
        f"In {origin}, it is unclear which of {listing(names)} are the velocity's u and v. If some "
        f"are, name them with {flags}. If none is, list the variables to import with `fields`."
    )
