"""Slurm's configuration as a machine."""

import contextlib
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SANDBOX, run

import queuewise

CONF = (SANDBOX.parent / "slurm.conf").read_text()


def machine(*paths):
    text = run("machine", *paths).stdout
    return tomllib.loads(text), [line.removeprefix("# Not modelled: ") for line in text.splitlines() if line[:1] == "#"]


def test_slurm_conf(write):
    found, unmodelled = machine(write(CONF))
    assert list(found["nodes"].items()) == [
        (
            "gpu",
            {"count": 3, "cpus": 48, "memory_gib": 256, "gpus": 4, "queues": ["gpu"], "gpu_models": ["a100", "t4"]},
        ),
        ("c001", {"count": 100, "cpus": 64, "memory_gib": 256, "queues": ["batch"]}),
        ("c101", {"count": 4, "cpus": 64, "memory_gib": 1024, "queues": ["batch", "big"], "features": ["big"]}),
    ]
    assert found["queues"]["big"] == {"whole_nodes": True, "priority": 5, "tier": 3}
    expected = {"age": 1000, "fair_share": 5000, "size": 0, "max_age_hours": 336, "half_life_hours": 36}
    expected |= {"size_relative_to_time": True, "backfill_window_hours": 48, "backfill_depth": 1000}
    assert expected.items() <= found["multifactor"].items()
    assert unmodelled[:4] == [
        *("PreemptType=preempt/qos", "PriorityFlags=NO_FAIR_TREE", "SchedulerParameters=bf_max_job_user"),
        "Gres of the node gpu[1-2],gpu7",
    ]


def test_it_reads_the_same_however_it_was_saved(write):
    clean = machine(write(CONF))
    settings, nodes = CONF.split("NodeName=DEFAULT")
    write(f"NodeName=DEFAULT{nodes}", "nodes.conf")
    for content in (
        CONF.replace("\n", "\r\n").encode("utf-16"),
        CONF.replace("NodeName", "nodename").replace("Priority", "PRIORITY").replace(" ", "\t"),
        CONF.replace("\n", "\n\n  ").replace("\\\n\n", "\\\n").replace("Age=", "Age = "),
        f"{settings}include /not/here/nodes.conf\n",
    ):
        assert machine(write(content)) == clean
    assert machine(write(run("machine", write(CONF)).stdout, "machine.toml"))[0] == clean[0]


def test_what_scontrol_shows(write):
    text = (SANDBOX / "scontrol-show.txt").read_text()
    assert "limits" not in machine(write(text))[0]
    text = text.replace("AccountingStorageEnforce = none", "AccountingStorageEnforce = associations,limits")
    found, unmodelled = machine(write(text), "--timezone=Europe/Oslo")
    assert found["nodes"] == {"node": {"count": 1, "cpus": 64, "memory_gib": 250, "queues": ["batch", "debug"]}}
    assert (found["multifactor"]["fair_share"], found["multifactor"]["period_seconds"]) == (2000, 60)
    assert found["accounts"]["phys"] == {"shares": 2, "parent": "sci", "users": {"daemon": 4, "games": "parent"}}
    assert found["qos"] == {"normal": {"priority": 0}, "high": {"priority": 10}}
    limits = {"phys grpjobs": 7, "phys daemon maxjobs": 5, "phys games maxjobs": 2, "qos high grpjobs": 9}
    assert found["limits"]["phys grptres"] == {"cpus": 100, "per": "all", "account": "phys"}
    assert {name: limit["jobs"] for name, limit in found["limits"].items() if "jobs" in limit} == limits
    assert found["reservations"]["maint"]["start"].isoformat() == "2027-01-05T08:00:00+01:00"
    assert "GrpTRES of the association phys" not in unmodelled
    unindented = "\n".join(map(str.strip, text.splitlines()))
    assert machine(write(unindented), "--timezone=Europe/Oslo") == (found, unmodelled)


def test_a_partitions_longest_time_and_billing_weights(write):
    weights = 'TRESBillingWeights="CPU=1.0,Mem=0.25G,GRES/gpu=2,GRES/gpu:a100=6,License/x=1"'
    conf = CONF.replace("=gpu Nodes", f"=gpu MaxTime=2-12 {weights} Nodes")
    conf = conf.replace("=batch Nodes", "=batch MaxTime=INFINITE TRESBillingWeights=mem=.25 Nodes")
    found, unmodelled = machine(write(conf.replace("NO_FAIR_TREE", "MAX_TRES")))
    gpu, batch = found["queues"]["gpu"], found["queues"]["batch"]
    assert gpu["billing"] == {"cpu": 1, "memory_gib": 0.25, "gpu": 2, "gpu_models": {"a100": 6}}
    assert (gpu["max_time_hours"], batch.get("max_time_hours"), batch["billing"]) == (60, None, {"memory_gib": 256})
    assert found["multifactor"]["max_tres"]
    assert "TRESBillingWeights of the partition gpu" in unmodelled


def test_caps_on_a_users_cpus_and_gpus(write):
    qos = "QOS=normal(1)\n  User Limits\n    user1(1001)\n      MaxJobsPU=N(5)\n"
    caps = "      MaxTRESPU=cpu=64(56),mem=524288(0),node=N(1),gres/gpu=4(4),gres/gpu:a100=1(1)\n"
    found, unmodelled = machine(write(f"{CONF}AccountingStorageEnforce=limits\n{qos}{caps}"))
    assert found["limits"] == {"qos normal maxtrespu": {"cpus": 64, "gpus": 4, "per": "user", "qos": "normal"}}
    assert "MaxTRESPU of the qos normal(1)" in unmodelled


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CONF.replace("CPUs=48", "CPUs=many"), "conf:15: cpus=many is not a whole number"),
        (CONF.replace("14-0", "2 weeks").replace("=2 w", "=2w"), "prioritymaxage=2weeks is not a time"),
        (CONF.replace("[001-100] W", "[1-999999999] W"), "is not a list of nodes"),
        (CONF + "PartitionName=p TRESBillingWeights=cpu=x", "cpu=x is not a billing weight"),
        (CONF + "Include missing.conf", "missing.conf is missing"),
        (CONF + "Include slurm.conf", "include itself"),
        ("PriorityWeightAge=5", "no node is in any partition"),
        ("Dear all, the machine is down.", "neither slurm.conf nor"),
    ],
)
def test_what_cannot_be_read_is_named(write, content, cause):
    assert cause in run("machine", write(content, "slurm.conf"), status=1).stderr


@given(st.integers(0, len(CONF)), st.integers(0, 9), st.text('=-[],:"\\\n 09²x', max_size=4))
def test_damage_gives_a_machine_or_a_message(write, place, cut, text):
    with contextlib.suppress(queuewise.QueuewiseError):
        found = queuewise.describe_machine(queuewise.Source(), write(CONF[:place] + text + CONF[place + cut :]))
        assert tomllib.loads(found)["nodes"]
