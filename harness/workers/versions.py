"""A library can be older than its extra allows: installed by other means, or under another interpreter."""

from importlib.metadata import requires

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version


def age_warning(library: str, version: str) -> str:
    """What a reader must be told if this is below the bound in our own metadata, and else nothing."""
    try:
        release = Version(Version(version).base_version)  # a nightly build counts as its release
    except InvalidVersion:
        return ""
    if release == Version("0"):  # what some builds from source call themselves
        return ""
    for requirement in map(Requirement, requires("opconform") or ()):
        if canonicalize_name(requirement.name) == canonicalize_name(library):
            for bound in requirement.specifier:
                if bound.operator == ">=" and release < Version(bound.version):
                    return (
                        f"{library} {version} is older than {bound.version}, the oldest that opconform knows."
                        " A failure there may be a difference by design, or a fault that has been mended."
                    )
    return ""
