import json
from dataclasses import dataclass

import pytest
from product.shops import quick_model, shop_rows, write_csv

from asrep.cli.main import main


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def items(self):
        return [entry["item"] for entry in json.loads(self.out)["items"]]


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and checks its exit status."""

    def run(*arguments, status=0):
        capsys.readouterr()
        result = Result(main([str(argument) for argument in arguments]), *capsys.readouterr())
        assert result.status == status, result.err
        return result

    return run


@pytest.fixture(scope="session")
def rows():
    return shop_rows(users=120, items=30)


@pytest.fixture(scope="session")
def log(rows, tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("log") / "orders.csv", rows)


@pytest.fixture(scope="session")
def model(log):
    return quick_model(log, "asrep", repeats=False)


@pytest.fixture
def folder(model, tmp_path):
    model.save(tmp_path / "model")
    return tmp_path / "model"
