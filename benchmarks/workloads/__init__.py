"""A workload is a function that yields comparisons. Add yours to the table."""

from collections.abc import Callable, Iterator

from benchmarks.harness import Settings
from benchmarks.machine import Machine
from benchmarks.report import Comparison
from benchmarks.workloads.collectives import collectives
from benchmarks.workloads.compile_time import compile_time
from benchmarks.workloads.llama_forward import llama_forward

WORKLOADS: dict[str, Callable[[Settings, Machine], Iterator[Comparison]]] = {
    "llama-forward": llama_forward,
    "collectives": collectives,
    "compile": compile_time,
}
