"""Settings. oarlock plans for itself and logs through `logging`, so most are kept and change nothing."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum

from oarlock.compat.errors import InputRuntimeError
from oarlock.compat.onnxruntime.errors import Partial


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True, eq=False)
class _Options(Partial):
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise InputRuntimeError(f"the {type(self).__name__} have no entry {key!r}")
        return self._entries[key]


@dataclass(slots=True, eq=False)
class SessionOptions(_Options):
    intra_op_num_threads: int = 0  # Every core.
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        """One plan serves every size."""

    add_free_dimension_override_by_denotation = add_free_dimension_override_by_name


@dataclass(slots=True, eq=False)
class RunOptions(_Options):
    only_execute_path_to_fetches: bool = False
    terminate: bool = False  # Read before a run starts.

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str, /) -> str:
        return self._entry(key)


def set_default_logger_severity(level: int, /) -> None:
    """The stand-in prints nothing."""


set_default_logger_verbosity = set_default_logger_severity


def disable_telemetry_events() -> None:
    """There are none."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """oarlock's GPU kernels need only the driver."""
