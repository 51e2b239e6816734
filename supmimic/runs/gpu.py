"""Whether torch can compute on this machine's NVIDIA GPUs."""

import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from supmimic.sources.source import Check

SECONDS = 180
LEAST_DRIVER = {"12": 525, "13": 580}  # by CUDA's major version
# In a process of its own: CUDA, once started, keeps memory on each card until the process ends.
_KERNEL = """
import torch
print(torch.version.cuda, flush=True)
torch.cuda.init()
for at in range(torch.cuda.device_count()):
    ones = torch.ones(64, 64, dtype=torch.float16, device=f"cuda:{at}")
    assert (ones @ ones).float().mean().item() == 64, "a matrix product came out wrong"
    card = torch.cuda.get_device_properties(at)
    print(f"{card.name} ({card.total_memory / 2**30:.0f} GB)")
"""


def gpu_checks() -> Iterator[Check]:
    if not shutil.which("nvidia-smi"):
        yield Check("GPU", "note", "no NVIDIA driver found: large models need one, or a server")
        return
    try:
        yield (kernel := _kernel())
    except subprocess.TimeoutExpired:
        yield Check("GPU", "problem", f"no answer in {SECONDS} seconds. Check nvidia-smi.")
        return
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    if kernel.status == "ok" and find_spec("vllm") and not (compiler and headers):
        remedy = "Install both (Debian: gcc and python3-dev)."
        yield Check("vllm/", "problem", f"it compiles kernels with gcc and Python.h. {remedy}")


def _kernel() -> Check:
    asked = _run("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader")
    driver = asked.stdout.strip().partition("\n")[0]
    if asked.returncode or not driver[:1].isdigit():
        return Check("GPU", "note", "nvidia-smi finds no GPU. On a cluster, run this in a GPU job.")
    if not find_spec("torch"):
        return Check("GPU", "note", f"driver {driver}; not tried, since torch is not installed")
    ran = _run(sys.executable, "-P", "-c", _KERNEL)
    cuda, *cards = ran.stdout.splitlines() or [""]
    if cuda == "None":
        remedy = "Install a CUDA build of torch to use it."
        return Check("GPU", "note", f"hf/ and vllm/ cannot use it: torch is a CPU build. {remedy}")
    if cards and not ran.returncode:
        return Check(
            "GPU", "ok", f"a kernel ran on {', '.join(cards)}: CUDA {cuda}, driver {driver}"
        )
    least = LEAST_DRIVER.get(cuda.partition(".")[0], 0)
    if int(driver.partition(".")[0]) < least:
        return Check(
            "GPU",
            "problem",
            f"torch is built for CUDA {cuda}, which needs driver {least} or newer, and this is "
            f"{driver}. Update the driver, or install the builds of both torch and vLLM for the "
            "CUDA version that nvidia-smi shows (pytorch.org, docs.vllm.ai).",
        )
    lines = ran.stderr.strip().splitlines() or [f"status {ran.returncode}"]
    cause = next((line for line in reversed(lines) if "Error: " in line), lines[-1])
    return Check(
        "GPU",
        "problem",
        f"no kernel ran ({cause[:200]}). Check CUDA_VISIBLE_DEVICES, the card's free memory, and "
        "that this build of torch supports the card.",
    )


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, timeout=SECONDS, check=False)
