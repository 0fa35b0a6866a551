import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from serving import Server
from support import Process, click_rows, succeed, write_csv


@pytest.fixture
def start(tmp_path):
    """Starts commands in the background, and ends those that a test leaves."""
    processes = []

    def start_process(*arguments):
        processes.append(Process(arguments, tmp_path / f"log-{len(processes)}"))
        return processes[-1]

    yield start_process
    for process in processes:
        process.stop()
        print(process.log.read_text(), end="")


@pytest.fixture
def serve(start):
    return lambda *arguments: Server(start("serve", *arguments, "--port", 0))


@pytest.fixture(scope="session")
def clicks(tmp_path_factory):
    """A training set, a test set, and a model trained on the first."""
    folder = tmp_path_factory.mktemp("clicks")
    test_rows = click_rows(2000, seed=1)
    train = write_csv(folder / "train.csv", click_rows(20_000))
    test = write_csv(folder / "test.csv", test_rows)
    report = succeed("train", "local", "--data", train, "--eval", test, "--job-dir", folder / "job")
    return SimpleNamespace(train=train, test=test, test_rows=test_rows, model=folder / "job/model", report=report)


@pytest.fixture(scope="session")
def adult():
    if "MLCTL_TEST_DATA" not in os.environ:
        pytest.skip("MLCTL_TEST_DATA is not set")
    return Path(os.environ["MLCTL_TEST_DATA"]) / "data/adult"
