import argparse
import importlib
import tempfile
from pathlib import Path

PARTS = ["train", "serve", "diag"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench")
    parser.add_argument("parts", nargs="*", choices=PARTS)
    for part in parser.parse_args().parts or PARTS:
        with tempfile.TemporaryDirectory(prefix="mlctl-bench-") as scratch:
            importlib.import_module(f"bench.{part}").run(Path(scratch))


main()
