"""Upper limits on a node's size and power. Estimates are capped at them, and meters are checked by them."""

# The largest single machines have about this many CPUs, this much memory and this many cards.
MAX_NODE_CPUS = 2048
MAX_NODE_GIB = 32 * 1024
MAX_GIB_PER_CPU = 64
MAX_NODE_GPUS = 16

# The most that one GPU or other accelerator draws, with its share of the power supply's losses.
MAX_DEVICE_WATTS = 2000.0

# Two working meters can differ by a tenth.
_TOLERANCE = 0.9
# Disks, fans and the power supply are taken to draw at most as much as the measured parts, plus this.
_MAX_REST_WATTS = 1500.0


def is_below_parts(watts: float, parts_watts: float) -> bool:
    """Whether a whole-node meter reads less than the processors and GPUs inside the node measure."""
    return watts < _TOLERANCE * parts_watts


def is_far_above_parts(watts: float, parts_watts: float, unmeasured_devices: int) -> bool:
    """Whether a whole-node meter reads more than the node could draw. `parts_watts` must include RAPL.

    This catches a meter with the wrong unit, and a blade's BMC that reports the whole enclosure.
    """
    return watts > 2 * parts_watts + _MAX_REST_WATTS + MAX_DEVICE_WATTS * unmeasured_devices
