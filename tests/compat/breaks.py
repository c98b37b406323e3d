"""Which changes to the public surface would break a program."""

# The breaks that were chosen. The changelog gives each its upgrade step.
REMOVED = {
    "bonus.daring",
    "bonus.input_clip",
    "env.patience",
    "env.exact_ids",
    "env.exact_observations",
    "env.layout_guess",
    "env.own_generators",
    "rollout.first_observations",
    "speed.compile",
    "speed.compile_after",
    "speed.distinct_observations",
    "speed.onednn",
    "speed.shared_patches",
    "speed.skip_zeros",
    "speed.trace",
}
REMOVED_VALUES = [("bonus.name", name) for name in ("icm", "etd", "e3b", "noveld", "snd")]
CHANGED = (
    "Agent.predict: the default of state was None, and is 'kept'",
    "Agent.predict: the default of deterministic was False, and is None",
    "sees_starts is gone",  # of a Rollout; it followed rollout.first_observations
)
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def breaks(old, new):
    """A line for each fact of `old` that `new` does not keep."""
    found = []
    for name, was in old.items():
        if name not in new:
            found.append(f"{name} is gone")
        elif isinstance(was, list) and isinstance(new[name], list):
            found += [f"{name}: {each}" for each in _in_signature(was, new[name])]
        elif was not in (new[name], "present"):
            found.append(f"{name} was {was}, and is {new[name]}")
    return found


def _in_signature(old, new):
    old, new = _by_name(old), _by_name(new)
    for name, (place, kind, default) in old.items():
        if name not in new:
            yield f"{name} is gone"
            continue
        new_place, new_kind, new_default = new[name]
        if new_kind not in (kind, "POSITIONAL_OR_KEYWORD"):
            yield f"{name} is now {new_kind}"
        elif kind in POSITIONAL and place != new_place:
            yield f"{name} has moved"
        if default not in (None, new_default):
            yield f"the default of {name} was {default}, and is {new_default}"
    for name, (_, kind, default) in new.items():
        if name not in old and default is None and not kind.startswith("VAR_"):
            yield f"{name} is new, and has no default"


def _by_name(parameters):
    """No caller can tell what *args and **keywords are called."""
    return {
        kind if kind.startswith("VAR_") else name: (place, kind, default)
        for place, (name, kind, default) in enumerate(parameters)
    }
