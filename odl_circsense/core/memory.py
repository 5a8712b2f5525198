"""The refusal of a problem that does not fit in memory, before any work is done."""

import numpy as np


def check_memory(byte_count: float, description: str, alternative: str) -> None:
    """Raise a MemoryError if the process cannot allocate ``byte_count`` bytes.

    The probe reserves address space and writes nothing, so it takes no time.
    """
    try:
        np.empty(int(byte_count), np.uint8)
    except MemoryError:
        raise MemoryError(
            f"{description} needs about {byte_count / 1e9:.1f} GB of memory, which is more than "
            f"this process can allocate; {alternative}"
        ) from None
