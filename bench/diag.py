"""Every thread's stack from the core of a real PyTorch process, beside gdb and eu-stack."""

import subprocess
import sys
from pathlib import Path

from bench.common import MLCTL, ROOT, Command, median_seconds, print_table

CRASH = """
import ctypes, threading, torch
for _ in range(16):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
x = torch.ones(256, 256, requires_grad=True)
x.register_hook(lambda gradient: ctypes.string_at(8, 64))
(x @ x).sum().backward()
"""


def run(scratch: Path) -> None:
    core = scratch / "core"
    subprocess.run([ROOT / "examples/demo/take-core.sh", core, sys.executable, "-c", CRASH], check=True)
    offline = ["-iex", "set debuginfod enabled off"]
    commands: dict[str, Command] = {
        "mlctl diag core --all": [MLCTL, "diag", "core", core, "--all"],
        "eu-stack -s -i": ["env", "DEBUGINFOD_URLS=", "eu-stack", "-s", "-i", "--core", core, "-e", sys.executable],
        "gdb, thread apply all bt": [
            "gdb",
            "--batch",
            "--nx",
            *offline,
            "-ex",
            "thread apply all bt",
            sys.executable,
            core,
        ],
    }
    seconds = {name: median_seconds(command, "Engine::execute") for name, command in commands.items()}
    ours = next(iter(seconds.values()))
    rows = [[name, f"{time:.3f}", f"{time / ours:.1f}x"] for name, time in seconds.items()]
    title = f"A crash in PyTorch's backward pass, {core.stat().st_size / 1e6:.0f} MB"
    print_table(title, [["Tool", "Seconds", "Of mlctl's time"], *rows])
