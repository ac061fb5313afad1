import pytest
from evaluation.logs import write_csv

from asrep.data.synthetic import shop


@pytest.fixture(scope="session")
def small_shop():
    return shop(users=300, items=60)[0]


@pytest.fixture(scope="session")
def shop_csv(small_shop, tmp_path_factory):
    return write_csv(small_shop, tmp_path_factory.mktemp("log") / "shop.csv")
