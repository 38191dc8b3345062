"""Large synthetic sacct dumps, with every field that slurm2sql asks sacct for, so that both tools read one file."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import polars as pl
from measuring import command
from polars import col

import queuewise
from queuewise.io.limits import PUBLISHED
from queuewise.synthetic import synthetic_log
from queuewise.synthetic.sacct import FIELDS

DELIMITER = ";|;"
_TILE_JOBS = 25_000
# Ten tiles side by side make a cluster of about 80,000 jobs a month.
_TILE_DAYS, _TILES_AT_ONCE = 100, 10
# So that even the longest log has ended by now.
_DAYS_EARLIER = 14 * 364
_KINDS = pl.Series([f"{first}{second}_" for first in "klmnopqrstu" for second in "klmnopqrst"])
_STAMPS = ("Submit", "Eligible", "Start", "End")


def _tile() -> pl.DataFrame:
    rows = pl.read_csv("".join(synthetic_log(days=180)).encode(), separator="|", infer_schema=False)
    is_step = col("JobID").str.contains(".", literal=True)

    def of_step(value):
        return pl.when(is_step).then(value)

    return rows.filter((~is_step).cum_sum() <= _TILE_JOBS).with_columns(
        Priority=pl.when(~is_step).then(pl.lit("10500")),
        Comment=pl.lit(None, pl.String),
        ConsumedEnergyRaw=pl.lit("0"),
        ReqNodes="NNodes",
        AllocNodes="NNodes",
        AllocCPUS="NCPUS",
        CPUTime="Elapsed",
        MinCPU=of_step(col("Elapsed")),
        TRESUsageInAve="TRESUsageInTot",
        **dict.fromkeys(("AveRSS", "MaxVMSize"), col("MaxRSS")),
        **dict.fromkeys(("MinCPUNode", "MaxRSSNode"), of_step(pl.lit("c01"))),
        **dict.fromkeys(("MinCPUTask", "MaxRSSTask", "MaxPages"), of_step(pl.lit("0"))),
        **dict.fromkeys(("AveDiskRead", "AveDiskWrite", "MaxDiskRead", "MaxDiskWrite"), of_step(pl.lit("12.50M"))),
    )


def _tiles(first_job: int, jobs: int, varied: bool) -> Iterator[pl.DataFrame]:
    """The same jobs again and again, with new ids, times and users.

    If `varied`, there are over 2,000 users, and each goes on with 110 kinds of job for the whole history.
    """
    tile = _tile()
    for index in range(first_job // _TILE_JOBS, (first_job + jobs) // _TILE_JOBS):

        def renumbered(name, index=index):
            number = col(name).str.extract(r"^(\d+)").cast(pl.Int64) + index * _TILE_JOBS
            return number.cast(pl.String) + col(name).str.replace(r"^\d+", "")

        kind = col("JobIDRaw").str.extract(r"^(\d+)").cast(pl.Int64).hash(index) % len(_KINDS)
        named = pl.lit(_KINDS).gather(kind) + col("JobName")
        shift = pl.duration(days=index // _TILES_AT_ONCE * _TILE_DAYS - _DAYS_EARLIER, minutes=index)
        yield tile.with_columns(
            renumbered("JobID").alias("JobID"),
            renumbered("JobIDRaw").alias("JobIDRaw"),
            col("User") + f"_{index % (38 if varied else 20)}",
            pl.when(col("User").is_not_null() & varied).then(named).otherwise("JobName").alias("JobName"),
            (col(_STAMPS).str.to_datetime() + shift).dt.strftime("%Y-%m-%dT%H:%M:%S"),
        )


def write_log(path: Path, jobs: int, columns: list[str], first_job: int = 0, varied: bool = False) -> Path:
    with path.open("wb") as file:
        file.write((DELIMITER.join(columns) + "\n").encode())
        for tile in _tiles(first_job, jobs, varied):
            lines = tile.select(pl.concat_str([col(name).fill_null("") for name in columns], separator=DELIMITER))
            lines.write_csv(file, include_header=False, quote_style="never")
    return path


def _kept(jobs: int, varied: bool = False) -> Path:
    return Path(os.environ["QUEUEWISE_BENCHMARK_STORES"], f"{jobs}-varied" if varied else str(jobs))


def keep_store(store: Path, jobs: int) -> None:
    """For the benchmarks that come later."""
    shutil.rmtree(_kept(jobs), ignore_errors=True)
    shutil.copytree(store, _kept(jobs))


def store_of(folder: Path, jobs: int, trained: bool = False, varied: bool = False) -> Path:
    """A store of one's own in this folder, with so many jobs."""
    store = _kept(jobs, varied)
    if not store.exists():
        log = write_log(folder / "log", jobs, list(FIELDS), varied=varied)
        command("ingest", log, "--store", store, "--timezone", "UTC")
        log.unlink()
    if trained and not (store / "models").exists():
        command("train", "--store", store)
    return shutil.copytree(store, folder / f"store-{jobs}")


def add_io(folder: Path, store: Path) -> list[str]:
    """Store the first hour of 13 metrics for 100,000 jobs from all over the history, and return their ids."""
    query = "SELECT job_id, start_time FROM jobs WHERE run_seconds > 3600 ORDER BY hash(job_id) LIMIT 100000"
    jobs = queuewise.run_sql(queuewise.Source(store=store), query)
    metrics = pl.DataFrame({"metric": [name for name in PUBLISHED if name != "total_bytes"]})
    series = jobs.join(pl.DataFrame({"second": range(0, 3600, 600)}), how="cross").join(metrics, how="cross")
    series.select(
        *("job_id", "metric"),
        time=col("start_time").dt.epoch("s") + col("second"),
        node=pl.lit("c01"),
        filesystem=pl.lit("scratch"),
        value=(pl.int_range(pl.len()).hash() % 1000 / 200).exp(),
    ).write_parquet(folder / "series.parquet")
    command("io", "ingest", folder / "series.parquet", "--store", store)
    return jobs["job_id"].to_list()


def later_logs(folder: Path, jobs: int, count: int, size: int) -> list[Path]:
    """Return so many logs of `size` jobs, which a varied store of so many jobs lacks."""
    rows = next(_tiles(jobs, _TILE_JOBS, varied=True))
    part = ((~col("JobID").str.contains(".", literal=True)).cum_sum() - 1) // size
    paths = [folder / f"later-{number}" for number in range(count)]
    for number, path in enumerate(paths):
        rows.filter(part == number).select(list(FIELDS)).write_csv(path, separator="|", quote_style="never")
    return paths
