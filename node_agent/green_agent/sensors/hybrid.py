"""Tells a hybrid processor's performance cores from its efficiency cores."""

from green_agent import files
from green_agent.roots import Roots
from green_api.readings import CoreKind

# The best evidence first. Older kernels on Intel give only the last two.
_STRENGTHS = ("cpu_capacity", "acpi_cppc/nominal_perf", "cpufreq/base_frequency")

# Like cores differ by a few percent, since the maker favours the best of them.
_WEAKER = 0.85


def core_kinds(roots: Roots, cpus: frozenset[int]) -> dict[int, CoreKind]:
    """Empty unless the processor is hybrid."""
    efficient = files.cpu_list(roots.sys / "devices/cpu_atom/cpus") or _weakest(roots, cpus)
    return {cpu: "efficiency" if cpu in efficient else "performance" for cpu in cpus} if efficient else {}


def _weakest(roots: Roots, cpus: frozenset[int]) -> frozenset[int]:
    for name in _STRENGTHS:
        if not files.number_or_none(f"{roots.cpus}/cpu{min(cpus, default=0)}/{name}"):
            continue
        strengths = {
            cpu: strength
            for cpu in cpus
            if (strength := files.number_or_none(f"{roots.cpus}/cpu{cpu}/{name}"))
        }
        least, most = min(strengths.values(), default=0), max(strengths.values(), default=0)
        if least < most * _WEAKER:
            # Of three tiers, the middle one goes with the nearer end.
            return frozenset(cpu for cpu, strength in strengths.items() if strength < (least + most) / 2)
    return frozenset()
