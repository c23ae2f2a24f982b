import random

import pytest
from dask.utils import key_split

from dask_vitals.common.masking import masked
from dask_vitals.common.recording import codec
from dask_vitals.common.text import shorten
from dask_vitals.model import Failures, Status

TOKEN = "0123456789abcdef" * 2
LEAKY = [
    "Load(url='mysql://etl:{}@db')",
    "Load(rows=f(3), password='a){}')",
    "Load({})",
    "operator.methodcaller('get', '{}')",
    "<Loader {} at 0x7f>",
    "mysql://etl:{}@db/table",
    "mysql://etl:a/b?c#{}@db",
    "mysql+pymysql://etl:a@{}@db",
    "read https://bucket.s3.amazonaws.com/a.csv?Signature={}&Expires=1",
    "https://account.blob.core.windows.net/a?sv=1&sig={}",
    "Server=db;Uid=etl;Pwd={};",
]


@pytest.mark.parametrize("name", [*LEAKY, "https://{}@host/repo", "etl:{}@db"])
def test_no_secret_is_left_in_a_key(name):
    key = f"{name.format('HUNTER2')}-{TOKEN}"
    for found in (masked(key), masked(repr((key, 3))), shorten(key, 30)):
        assert "HUNT" not in found
        assert "TER2" not in found
    assert masked(masked(key)) == masked(key)


@pytest.mark.parametrize("name", [name for name in LEAKY if "a@" not in name])
def test_nor_in_what_dask_has_cut(name):
    chance = random.Random(0)
    for _ in range(50):
        key = name.format("".join(chance.choices("ZZZ-", k=12)))
        assert "Z" not in masked(key[: chance.randrange(1, len(key) + 1)]) + masked(key_split(key))


@pytest.mark.parametrize(
    "name",
    [
        *("read_parquet", "<lambda>", "In[3]:2", "notes(2).py:7", "train.py (ada on node7)", "datetime64[ns]"),
        *("tcp://10.0.0.5:8786", "tls://[::1]:8786", "inproc://10.0.0.5/17/1", "s3://bucket/a.csv"),
        *("http://minio:9000/bucket", f"Client-etl(eu)-{TOKEN}", "core/frame.py:9 in <listcomp>"),
    ],
)
def test_plain_names_stay(name):
    assert masked(name) == name


def test_what_is_left_still_names_the_task_and_the_line():
    assert masked(f"Load(url='x')-{TOKEN}") == f"Load(…)-{TOKEN}"
    assert masked("report(final).py:12") == "report(…).py:12"
    assert masked("mysql://etl:x@db/table?ssl=1") == "mysql://…@db/table?…"


def test_a_record_is_masked_whatever_field_holds_the_name():
    name = 'Load(pin="HUNTER2")'
    failures = Failures(1, 0.0, 0.0, False, 1, 1, prefix=name, workers=(name,))
    for record in (failures, Status(0.0, tables={"prefix_tasks": {name: 1}})):
        assert b"HUNTER2" not in codec.encode(record)
    assert codec.decode(codec.encode(failures), Failures).prefix == "Load(…)"
