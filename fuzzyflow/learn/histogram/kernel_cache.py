"""A disk cache for compiled kernels that never makes a fit fail."""

# numba's cache classes have no annotations.
# mypy: allow-untyped-calls

import hashlib
import pickle
from contextlib import suppress
from typing import Any

from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.serialize import dumps


class _ChecksummedEntries(CompileResultCacheImpl):
    """Stores each entry with its checksum, because damaged machine code crashes the process."""

    def reduce(self, compile_result: Any) -> tuple[bytes, bytes]:
        content = dumps(super().reduce(compile_result))
        return hashlib.sha256(content).digest(), content

    def rebuild(self, target_context: Any, payload: tuple[bytes, bytes]) -> Any:
        checksum, content = payload
        if hashlib.sha256(content).digest() != checksum:
            raise pickle.UnpicklingError("the checksum of the cached kernel does not match")
        return super().rebuild(target_context, pickle.loads(content))


class KernelCache(FunctionCache):
    """numba's function cache, in which an unreadable entry is a miss and a write may fail."""

    _impl_class = _ChecksummedEntries

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except Exception:  # unpickling damaged bytes can raise any error
            self._reset_index()
            return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        try:
            super().save_overload(signature, compile_result)
        except Exception:  # the disk is full, or the index is damaged and read-only
            self._reset_index()  # it is written first, so it may point to an outdated entry

    def _reset_index(self) -> None:
        with suppress(OSError):
            self.flush()
