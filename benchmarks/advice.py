"""The backtest of the advice, against its targets in docs/advice.md. It needs QUEUEWISE_TEST_DATA."""

import polars as pl
from measuring import DATA, judged, row

import queuewise

GRAHAM = (
    "username=account_id,queue=partition_id_x,limit_seconds=time_limit_sec,run_seconds=elapsed_time,cpus=req_cpus,"
    "memory_bytes=req_mem_total:MB"
)
LOGS = {
    "Gaia": queuewise.Source(DATA / "swf/UniLu-Gaia-2014-2.swf.gz"),
    "HPC2N": queuewise.Source(DATA / "swf/HPC2N-2002-2.2-cln.swf.gz"),
    "KTH": queuewise.Source(DATA / "swf/KTH-SP2-1996-2.1-cln.swf.gz"),
    "Curie": queuewise.Source(DATA / "swf/CEA-Curie-2011-2.1-cln.swf.gz"),
    "Graham": queuewise.Source(DATA / "tables/graham-2021.csv.gz", map=GRAHAM, timezone="UTC"),
    "CTC": queuewise.Source(DATA / "swf/CTC-SP2-1996-3.1-cln.swf.gz"),
    "XDMoD's sample": queuewise.Source(DATA / "slurm/xdmod-phillips.log", timezone="UTC"),
}


def backtest(_):
    scores = {name: queuewise.evaluate(log, advice=True).scores.filter(part="all") for name, log in LOGS.items()}
    scores["all of them"] = pl.concat(scores.values()).drop("part").sum()
    for name, found in scores.items():
        one = found.row(0, named=True)
        most = 0.01 * one["followed"] if name == "all of them" else max(3, 0.03 * one["followed"])
        share = f" ({one['killed'] / one['followed']:.2%})" if one["followed"] else ""
        row(
            {
                "log": name,
                "jobs followed": f"{one['followed']:,}",
                "killed: at most 3% or 3, and 1% in all": judged(
                    one["killed"], most=most, text=f"{one['killed']}{share}"
                ),
                "groups": one["groups"],
                "hurt": one["hurt"],
                "hours of limit back": f"{one['limit_hours_back']:,.0f}",
                "core-hours back": f"{one['core_hours_back']:,.0f}",
            }
        )


BENCHMARKS = {"backtest": backtest}
