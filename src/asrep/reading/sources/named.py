"""The public data sets that are known by name: where their files are published, and their checksums."""

import os
from dataclasses import dataclass
from pathlib import Path

import pooch

from asrep.errors import AsrepError

_HOST = "https://raw.githubusercontent.com"
_ASREP = "DyGRec/ASReP/01b5c2bc1ae98da48f01180d022ba1177a0b09ac"
_TITLES = "dh-r/LLM-Sequential-Recommendation/6464b39064f369b251580c63edbf635de0934101/beauty"
_TWEETS = "adrianrfreedman/MovieTweetings/3ae51d9ab4bac513259a36665182d1fd0e7afdf9/snapshots/100K"
_PRIORS = "lr_0.001_maxlen_100_hsize_128_nblocks_2_drate_0.7_l2_0.0_nheads_4_gen_num_20_M_20.txt"

# Place in the cache: (place on the host, SHA-256).
_FILES = {
    "beauty/imap.json": (
        f"{_ASREP}/data/Beauty/imap.json",
        "c51fe2e330c63316be3270d4a0e721ed334b79b0c389e7584e9d5424c7280c9f",
    ),
    "beauty/item_id_to_int.json": (
        f"{_TITLES}/item_id_to_int.json",
        "3d1a1d362c7daeddf616057fae8fa24af9d70902fdaf4631852231a9953afa50",
    ),
    "beauty/products_lookup.csv": (
        f"{_TITLES}/products_lookup.csv",
        "65133eca0615999df67fc5b26a93a7da762e53e613a083fd6b9e37174896d128",
    ),
    "beauty/published_priors.txt": (
        f"{_ASREP}/aug_data/Beauty/{_PRIORS}",
        "af8c4b8d395ade3870650fd0d094fc2ca068f92fbf7965caf3345940ec194d69",
    ),
    "beauty/test.txt": (
        f"{_ASREP}/data/Beauty/test.txt",
        "e16a4799d4e6659424d0b774c66d8284bd8e8c562a85720700b986777a11afc5",
    ),
    "beauty/train.txt": (
        f"{_ASREP}/data/Beauty/train.txt",
        "c0b30aa142634709c9c32b380fa1717cc896da11f73e377b329b9be32de0f66a",
    ),
    "beauty/valid.txt": (
        f"{_ASREP}/data/Beauty/valid.txt",
        "3b1242ca773b86fc51ff5b3d14550597893be51fbf6975be2a553e225a425daa",
    ),
    "movietweetings/movies.dat": (
        f"{_TWEETS}/movies.dat",
        "e63fb84bc734e3c574f135634a40d3cbafab22b8f94f5fc0b80f80d1d2076efc",
    ),
    "movietweetings/ratings.dat": (
        f"{_TWEETS}/ratings.dat",
        "c0dd868c2632d10002ebc928ddc5345f33adeaa59eca52c2941c26a2c5e36fd6",
    ),
    "phones/test.txt": (
        f"{_ASREP}/data/Cell_Phones_and_Accessories/test.txt",
        "906c9f3c9ac16ef57afff5d3291ee8dc3fff6d162054f95253908018461a08f9",
    ),
    "phones/train.txt": (
        f"{_ASREP}/data/Cell_Phones_and_Accessories/train.txt",
        "9fd458b4fe448713bc7225b7f5ebda296603974b7d409e37fd113393e2fd35d7",
    ),
    "phones/valid.txt": (
        f"{_ASREP}/data/Cell_Phones_and_Accessories/valid.txt",
        "2e8245769f746fa6b9b04a1854e9f3570381dc91d89b3695944731f10a768ebe",
    ),
}


@dataclass(frozen=True)
class DataSet:
    files: tuple[str, ...]  # the log, in its published order
    time_col: int  # the user and the item are the first two columns
    benchmark: bool


_SPLIT = ("train.txt", "valid.txt", "test.txt")
DATA_SETS = {
    "beauty": DataSet(_SPLIT, 3, benchmark=True),
    "phones": DataSet(_SPLIT, 3, benchmark=True),
    "movietweetings": DataSet(("ratings.dat",), 4, benchmark=False),
}


def name_of(source: object) -> str | None:
    """The data set that `source` names, if any. A user's own file of that name comes first."""
    if isinstance(source, str | Path) and str(source) in DATA_SETS and not Path(source).is_file():
        return str(source)
    return None


def fetch(data_set: str, file: str) -> Path:
    """A published file, such as `fetch("beauty", "train.txt")`. It is downloaded unless it is cached."""
    place, checksum = _FILES[f"{data_set}/{file}"]
    folder = Path(os.environ.get("ASREP_DATA") or pooch.os_cache("asrep")).expanduser() / data_set
    url = f"{_HOST}/{place}"
    try:
        return Path(pooch.retrieve(url, f"sha256:{checksum}", fname=file, path=folder))
    except (OSError, ValueError) as error:  # the network's and the disk's errors; a wrong checksum
        raise AsrepError(
            f"Could not download {url}: {error}\n"
            f"Put that file at {folder / file}, or set ASREP_DATA to a folder that holds {data_set}/{file}."
        ) from error
