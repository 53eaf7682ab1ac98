"""`stridewise info`: the machine, and the settings as the environment leaves them."""

import os
import platform
from argparse import Namespace
from importlib.metadata import version

from llvmlite import binding

from .._version import VERSION
from ..dispatch.settings import current
from ..jit.isa import ISAS, host_caches, host_runs
from ..jit.runtime import model_store, store
from .console import PASSED, Console


def _kernel_cache() -> dict[str, object]:
    try:
        folder = store.kernel_folder()
        sizes = [path.stat().st_size for path in folder.glob("*.kernel")]
    except OSError as error:
        return {"folder": None, "unusable": str(error)}
    return {"folder": str(folder), "kernels": len(sizes), "bytes": sum(sizes)}


def _model_cache() -> dict[str, object]:
    try:
        if not store.model_bytes:
            return {"folder": None, "unusable": "turned off by STRIDEWISE_MODEL_CACHE"}
        folder, entries = model_store.folder(), model_store.entries()
    except OSError as error:
        return {"folder": None, "unusable": str(error)}
    models = sum([any(path.suffix == ".data" for path in files) for files in entries])
    size = sum([status.st_size for files in entries for status in files.values()])
    return {"folder": str(folder), "models": models, "bytes": size, "limit": store.model_bytes}


def main(options: Namespace, console: Console) -> int:
    settings, caches, kernels = current(), host_caches()._asdict(), _kernel_cache()
    versions = {"stridewise": VERSION, "python": platform.python_version()}
    versions |= {package: version(package) for package in ("numpy", "numba", "llvmlite")}
    cpu = f"{binding.get_host_cpu_name()} ({platform.machine()})"
    supported = [name for name, isa in ISAS.items() if host_runs(isa)]
    variables = {name: value for name, value in sorted(os.environ.items()) if name.startswith("STRIDEWISE_")}
    lists = {primitive: [each.name for each in left] for primitive, left in settings.candidates.items()}
    turned_off = {
        primitive: {name: why for name, why in reasons.items() if not why.endswith("not on this CPU")}
        for primitive, reasons in settings.excluded.items()
    }
    stored = "{folder} ({kernels} kernels, {bytes:,} bytes)" if kernels["folder"] else "in memory only: {unusable}"
    models = _model_cache()
    planned = "{folder} ({models} models, {bytes:,} of {limit:,} bytes)" if models["folder"] else "none: {unusable}"
    facts = {
        "Versions": ", ".join(f"{name} {number}" for name, number in versions.items()),
        "CPU": cpu,
        "ISA": f"{settings.log.isa} (this CPU runs {', '.join(supported)})",
        "Threads": settings.threads,
        "fpmath": settings.fpmath,
        "Zero strides": settings.zero_strides,
        "CPU caches": ", ".join(f"{level.upper()} {size >> 10:,} KiB" for level, size in caches.items()),
        "Kernel cache": stored.format_map(kernels),
        "Model cache": planned.format_map(models),
        "Environment": " ".join(f"{name}={value}" for name, value in variables.items()) or "no STRIDEWISE_ variables",
    }
    console.say(*[f"{name:13} {value}" for name, value in facts.items()], "")
    rows = [(primitive, " ".join(names) or "none") for primitive, names in lists.items()]
    console.table(("primitive", "implementations, best first"), rows)
    causes: dict[str, dict[str, None]] = {}
    for reasons in turned_off.values():
        for name, why in reasons.items():
            causes.setdefault(why, {})[name] = None
    console.say(*[""] * bool(causes), *[f"{why}: {' '.join(names)}" for why, names in causes.items()])
    console.document(
        {
            "versions": versions,
            "cpu": cpu,
            "isa": settings.log.isa,
            "supported_isas": supported,
            "threads": settings.threads,
            "fpmath": settings.fpmath,
            "zero_strides": settings.zero_strides,
            "cpu_caches": caches,
            "kernel_cache": kernels,
            "model_cache": models,
            "environment": variables,
            "implementations": lists,
            "turned_off": {primitive: reasons for primitive, reasons in turned_off.items() if reasons},
        }
    )
    return PASSED
