"""How Numba compiles the kernels, and where it keeps them."""

from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
import numba.extending

# Numba's annotations leave out some options, and take an intrinsic's context for an argument.
njit: Any = numba.njit
intrinsic: Callable[[Callable], Callable] = numba.extending.intrinsic

# A helper is inlined by LLVM, which is much quicker at it than Numba. Python never calls one.
helper: Callable[[Callable], Callable] = njit(
    forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True
)


def kernel(function: Callable) -> Callable:
    """Compile on the first call, run without the GIL, and keep the machine code on disk."""
    # Numba checks only the kernel's own file for changes. It names the cache after the function,
    # so a digest in that name makes an edit to a helper count too.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    function.__qualname__ += f"_{sha256(sources).hexdigest()[:12]}"
    compiled = njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        compiled.enable_caching()
    return compiled
