"""The labels and sentences that say what a reconstruction's pressure is."""

from simreal_jax.piv.fluids import Physics
from simreal_jax.piv.pressure_plan import PressurePlan
from simreal_jax.piv.sampling import Sampling


def pressure_unit(physics: Physics, sampling: Sampling) -> dict[str, str]:
    """The attributes of a pressure. It is in Pa only if the density and the units are known."""
    name = {"long_name": "pressure" if physics.density else "kinematic pressure"}
    return name | ({"units": "Pa" if physics.density else "m2/s2"} if sampling.is_si else {})


def force_unit(pressure: dict[str, str]) -> dict[str, str]:
    """The attributes of a force, from those of the pressure."""
    name = pressure["long_name"].replace("pressure", "force per unit span")
    unit = {"Pa": "N/m", "m2/s2": "m3/s2"}.get(pressure.get("units", ""))
    return {"long_name": name} | ({"units": unit} if unit else {})


def pressure_notes(plan: PressurePlan | None, sampling: Sampling, is_learned: bool) -> list[str]:
    """A sentence for each fact. A pressure that a run `is_learned` has the viscous stresses."""
    if not plan:
        return ["The pressure is withheld, because it needs both u and v."]
    if plan.no_frames and plan.no_mean:
        also = [f"So is its mean, because {plan.no_mean}."] * (plan.no_mean != plan.no_frames)
        return [f"The pressure is withheld, because {plan.no_frames}.", *also]
    notes, physics = [], plan.physics
    if plan.no_frames:
        notes.append(f"There is only the mean pressure p_mean. p is withheld: {plan.no_frames}.")
    elif plan.is_steady:
        notes.append("The flow is steady, so p is the mean pressure in every frame.")
    elif plan.no_time:
        notes.append(f"p takes ∂u/∂t from Taylor's hypothesis, because {plan.no_time}.")
    if not (plan.no_frames or plan.is_planar):
        notes.append("The flow crosses the plane, so p lacks a part that p_error includes.")
    if plan.has_frames and plan.estimator.has_jitter:
        notes.append("The whole frame jitters, as if the camera vibrated. p leaves that out.")
    if plan.has_body and not (plan.has_force or plan.no_frames):
        notes.append("The force on the body is withheld: it needs a planar flow and its ∂u/∂t.")
    if plan.no_mean:
        notes.append(f"p_mean is withheld, because {plan.no_mean}.")
    zero = "its mean in each frame is zero"
    if physics.reference is not None:
        zero = "it is zero at x = {:g}, y = {:g}".format(*physics.reference)
    unit = "m²/s²" if sampling.is_si else "the square of the velocity's unit"
    if not physics.density:
        unit = f"It is kinematic, p / density, in {unit}. For Pa, give `fluid` or `density`."
    elif sampling.is_si:
        unit = f"It is in Pa, for a density of {physics.density:g} kg/m³."
    else:
        unit = f"Its unit is that of the density, {physics.density:g}, times {unit}."
    notes.append(f"The pressure is relative: {zero}. {unit}")
    if not (physics.viscosity or is_learned):
        notes.append("Viscous stresses are left out. To include them, give `viscosity`.")
    if not sampling.spacing:
        notes.append("The points are taken to be equally far apart in x and in y.")
    if (regions := plan.grid.regions.max()) > 1:
        notes.append(
            f"The fluid has {regions} separate regions. The pressure differences between them are "
            "unknown, and a region without the reference point has a mean of zero."
        )
    return notes
