"""The disk space of the base install and of each extra, from the packages installed here."""

from functools import cache
from importlib.metadata import distribution, version

import records
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def needed(name, extra="", found=None):
    """Each (package, extra) that installing this brings."""
    found = set() if found is None else found
    if (key := (canonicalize_name(name), extra)) not in found:
        found.add(key)
        for each in map(Requirement, distribution(name).requires or []):
            if not each.marker or each.marker.evaluate({"extra": extra}):
                for own in ("", *each.extras):
                    needed(each.name, own, found)
    return found


@cache
def megabytes(name):
    files = [each.locate() for each in distribution(name).files if each.suffix != ".pyc"]
    return sum(each.stat().st_size for each in files if each.exists()) / 1e6


if __name__ == "__main__":
    base = {name for name, _ in needed("outrider")}
    sizes = {"": sum(map(megabytes, base))}
    for extra in distribution("outrider").metadata.get_all("Provides-Extra"):
        sizes[extra] = sum(map(megabytes, {name for name, _ in needed("outrider", extra)} - base))
    records.save(
        "sizes",
        "install",
        command="make bench-sizes",
        commit=records.current_commit(),
        megabytes=sizes,
        torch={"version": version("torch"), "megabytes": megabytes("torch")},
    )
