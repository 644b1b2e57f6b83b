"""Finding the invalid vectors of a frame, and counting them by their cause."""

import collections
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from simreal_jax.errors import UserError, listing
from simreal_jax.sources.files.frames import Frame, bare, find, is_flag
from simreal_jax.sources.files.programs import Program

_TESTS: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
    "&": lambda values, bits: np.nan_to_num(values).astype(np.int64) & int(bits) != 0,
}
_RULE = re.compile(rf"(.+?)\s*({'|'.join(_TESTS)})=?\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")
_QUALITY = re.compile(r"snr|s2n|noise|corr|peak|quality", re.IGNORECASE)
_MESH_TYPE = re.compile(r"(?:cell|ghost|boundary|node|element|face|zone|point)[\W_]*type", re.I)
_MOST_CODES = 64  # a column with more whole numbers than this is a measurement or an index
_FILL = np.float32(1e30)  # NetCDF and many solvers write a larger number where they have none


def variable(frame: Frame, key: str) -> np.ndarray:
    """The variable that the first frame calls `key`. Its unit or case may be spelt otherwise."""
    variables = frame.variables
    return variables[key if key in variables else find(bare(key), variables, frame.origin)]


@dataclass(frozen=True)
class Rule:
    """A test that marks a point invalid."""

    key: str | None  # the variable, or None for the length of the velocity vector
    test: str
    number: float
    source: str

    def __str__(self) -> str:
        return f"{bare(self.key or 'speed')} {self.test} {self.number:.10g} ({self.source})"


def stated_rules(frame: Frame, given: Sequence[str], program: Program | None) -> list[Rule]:
    """The user's rules, and those of the program that wrote the frame."""
    names = {bare(key).lower() for key in frame.variables}
    texts = {text: "your rule" for text in given if text not in ("none", "absent")}
    # The user's mask=0 replaces a program's mask!=0, since both together would leave no vector.
    opposites = {re.sub(r"\s*=+\s*", "!=", text.lower()) for text in texts}
    if program:
        for text in program.invalid:
            tested = re.split("[<>!=&]", text)[0]
            if tested in {*names, "speed"} and text not in opposites:
                texts[text] = program.name
    rules = []
    for text, source in texts.items():
        if not (match := _RULE.fullmatch(text.strip())):
            raise UserError(
                f"`invalid` takes a test such as 'flag=0', 'snr<1.5' or 'flag&4', not {text!r}."
            )
        is_speed = match[1] == "speed" and "speed" not in names
        key = None if is_speed else find(match[1], frame.variables, frame.origin)
        rules.append(Rule(key, match[2], float(match[3]), source))
    return rules


class Validity:
    """Applies the rules to each frame, and watches the columns whose meaning is unknown.

    Such a column marks invalid vectors if one of its values goes with every all-zero vector and
    with no other vector.
    """

    def __init__(
        self, opening: Sequence[Frame], velocity: list[str], rules: list[Rule], unknown: list[str]
    ) -> None:
        self._velocity, self._rules = velocity, rules
        flags = [key for key in unknown if is_flag(key) and not _MESH_TYPE.search(key)]
        self._flags = flags if velocity else []
        # For each column that may still be a flag: its values at zero vectors, and at the others.
        self._codes: dict[str, tuple[set[float], set[float]]] = {}
        if len(velocity) > 1:
            self._codes = {key: (set(), set()) for key in unknown}
        self._applied: Rule | None = None
        self.points = self.zeros = 0
        self.causes: collections.Counter[str] = collections.Counter()
        for frame in opening:
            self._watch(frame, self._marks(frame))

    @property
    def inferred(self) -> Rule | None:
        """The rule that the frames so far suggest."""
        for key, (at_zeros, _) in self._codes.items():
            if at_zeros:
                return Rule(key, "=", min(at_zeros), "it goes with every zero vector, and no other")
        return None

    def masked(self, frame: Frame, fields: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The fields, with NaN where they are invalid."""
        marks = self._marks(frame)
        self._watch(frame, marks)
        if (rule := self._applied) and rule.key not in self._codes:
            test = f"{bare(str(rule.key))}={rule.number:.10g}"
            raise UserError(
                f"{test} goes with exactly the zero vectors of the first frames, but not with "
                f"those of {frame.origin}. Add `invalid='{test}'` if it marks invalid vectors, or "
                "`invalid='none'` if it does not."
            )
        if rule := self._applied or self.inferred:
            self._applied, marks[str(rule)] = rule, variable(frame, str(rule.key)) == rule.number
        invalid = np.zeros(next(iter(fields.values())).shape, bool)
        for cause, mark in marks.items():
            self.causes[cause] += _count(mark & ~invalid)
            invalid |= mark
        kept = {name: (np.abs(values) < _FILL) & ~invalid for name, values in fields.items()}
        valid = np.logical_and.reduce(list(kept.values()))
        self._check_flags(frame, valid)
        self.causes["NaN, empty or a fill value"] += _count(~valid & ~invalid)
        self.points += valid.size
        if len(self._velocity) > 1:
            self.zeros += _count(self._is_zero(frame) & valid)
        if valid.all():
            return dict(fields)
        return {name: np.where(kept[name], values, np.nan) for name, values in fields.items()}

    def _check_flags(self, frame: Frame, valid: np.ndarray) -> None:
        """Stops if an unknown flag has several values among the vectors that count as valid."""
        for key in self._flags:
            if key not in frame.variables or (self._applied and self._applied.key == key):
                continue
            flag = frame.variables[key].astype(float)
            kept = valid & np.isfinite(flag)
            codes, which, counts = np.unique(flag[kept], return_inverse=True, return_counts=True)
            if len(codes) > _MOST_CODES or (codes != codes.round()).any():
                continue  # a measure of quality
            # A code of zero vectors marks a wall or a mask, and the zeros show that by themselves.
            moving = np.flatnonzero(np.bincount(which, self._is_zero(frame)[kept]) < 0.9 * counts)
            if len(moving) > 1:
                order = moving[np.argsort(counts[moving], stable=True)]
                rarest = codes[order[0]]
                raise UserError(
                    f"In {frame.origin}, {bare(key)!r} may mark invalid vectors. It holds "
                    f"{listing((f'{codes[i]:.10g} ({counts[i]}×)' for i in order), 5)}. Give each "
                    f"value that means invalid, as in `invalid='{bare(key)}={rarest:.10g}'`, or "
                    "add `invalid='none'` if no value does."
                )

    def _marks(self, frame: Frame) -> dict[str, np.ndarray]:
        def tested(key: str | None) -> np.ndarray:
            if key:
                return variable(frame, key)
            return np.sqrt(sum(np.square(variable(frame, key)) for key in self._velocity))

        rules = [rule for rule in self._rules if rule.key or self._velocity]
        return {str(rule): _TESTS[rule.test](tested(rule.key), rule.number) for rule in rules}

    def _is_zero(self, frame: Frame) -> np.ndarray:
        return np.logical_and.reduce([variable(frame, key) == 0 for key in self._velocity])

    def _watch(self, frame: Frame, marks: Mapping[str, np.ndarray]) -> None:
        """Notes each unknown column's values in this frame, and forgets those that are no flags."""
        if not self._codes:
            return
        known = np.logical_or.reduce(
            [np.isnan(variable(frame, self._velocity[0])), *marks.values()]
        )
        zero = self._is_zero(frame)
        for key, (at_zeros, elsewhere) in list(self._codes.items()):
            if is_candidate := key in frame.variables and _may_be_flag(key, frame.variables[key]):
                at_zeros.update(np.unique(frame.variables[key][zero & ~known]).tolist())
                others = np.unique(frame.variables[key][~zero & ~known])
                # Of a measure of quality, only the whole numbers can be codes.
                elsewhere.update(others[others == np.round(others)].tolist())
            is_code = all(float(value).is_integer() for value in at_zeros) and len(at_zeros) < 2
            if not (is_candidate and is_code) or at_zeros & elsewhere:
                del self._codes[key]


def _count(marks: np.ndarray) -> int:
    return int(np.count_nonzero(marks))


def _may_be_flag(key: str, values: np.ndarray) -> bool:
    """A speed or a turbulent energy is also zero just where the vector is, but is not a flag."""
    if is_flag(key) or _QUALITY.search(key):
        return True
    codes = np.unique(values[np.isfinite(values)]).astype(float)
    is_few = 0 < len(codes) <= min(_MOST_CODES, values.size / 2)
    is_physical = re.search(r"mag|speed|length|(?<!le)vel|^k$|^nut$|\|", bare(key), re.IGNORECASE)
    return is_few and not is_physical and bool((codes == np.round(codes)).all())
