"""Hash families, one a file."""

from bigLSH import checks
from bigLSH.errors import InvalidInput
from bigLSH.families.base import Family, Plan
from bigLSH.families.bit_sampling import BitSampling
from bigLSH.families.crosspolytope import CrossPolytope
from bigLSH.families.learned import Learned
from bigLSH.families.learned.format1 import Format1Learned
from bigLSH.families.minhash import MinHash
from bigLSH.families.pstable import Cauchy, Gaussian
from bigLSH.metrics import METRICS, Arrays
from bigLSH.settings import Settings
from bigLSH.store.manifest import Manifest

_ALL: tuple[type[Family], ...] = (Learned, Gaussian, CrossPolytope, Cauchy, BitSampling, MinHash)
FAMILIES = {family.name: family for family in _ALL}


def choose(settings: Settings) -> type[Family]:
    suitable = [FAMILIES[name] for name in METRICS[settings.metric].families]
    if settings.wants_random_family:
        suitable = [family for family in suitable if not family.is_calibrated]
    if not suitable:
        raise InvalidInput(
            f"metric={settings.metric!r} has no random hash tables to plan; leave out radius, "
            "reduce, width, n_tables and hashes_per_table, and give each query its r"
        )
    if settings.family is not None:
        checks.choice("family", settings.family, FAMILIES)
        if FAMILIES[settings.family] not in suitable:
            raise InvalidInput(
                f"family={settings.family!r} does not suit metric={settings.metric!r} with these "
                f"options; choose from {', '.join(family.name for family in suitable)}"
            )
    family = FAMILIES[settings.family] if settings.family else suitable[0]
    for option in ("width", "reduce"):
        if getattr(settings, option) is not None and option not in family.options:
            raise InvalidInput(f"{option}= has no meaning for {family.name}; leave it out")
    if settings.reduce and settings.plan == "theorem":
        raise InvalidInput(
            "reduce= can bring far points close, which voids plan='theorem'; leave one of them out"
        )
    return family


def stored(manifest: Manifest, plan: Plan, arrays: Arrays) -> Family:
    is_old = manifest.version == 1 and plan["family"] == Learned.name
    family = Format1Learned if is_old else FAMILIES[plan["family"]]
    return family(Settings(**manifest.settings), manifest.dim, plan, arrays)
