"""The docs name everything public, and their examples run."""

import re
import shlex
import shutil
import tomllib
from contextlib import chdir
from pathlib import Path
from typing import get_args

import msgspec
import polars as pl
import pytest
from flag_reference import flag_reference
from reacting_users import reacting_users
from support import ROOT, run
from surface import commands
from writers import FORMATS, ordinary_jobs

import queuewise
from queuewise.cli import app
from queuewise.config import Settings
from queuewise.config.machine import Machine, Multifactor
from queuewise.efficiency.findings.kinds import FINDING_TITLES
from queuewise.readers import series
from queuewise.readers.logs import READERS
from queuewise.readers.slurm.commands import SACCT_FIELDS
from queuewise.series.samples import METRICS, Oddity
from queuewise.simulation.policies import POLICIES

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def page(name):
    return (ROOT / "docs" / name).read_text()


def examples(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("commands.md", [*app.commands, *READERS]),
        ("io.md", [*series.READERS, *get_args(Oddity), *METRICS]),
        ("python.md", queuewise.__all__),
        ("efficiency.md", FINDING_TITLES),
        ("simulation.md", POLICIES),
    ],
)
def test_everything_public_is_documented(name, words):
    assert [word for word in words if f"`{word}" not in page(name)] == []


def test_the_documented_defaults_are_all_the_defaults():
    site, defaults = map(tomllib.loads, examples("settings.md", "toml"))
    assert msgspec.convert(site, Settings).of_cluster("north").timezone == "Europe/Helsinki"
    assert {*site, *defaults} == set(Settings.__struct_fields__)
    assert defaults == {name: msgspec.to_builtins(Settings())[name] for name in defaults}


def test_the_documented_machine_has_every_key(write):
    shown, pool = (
        tomllib.loads(run("machine", write(text, "machine.toml")).stdout) for text in examples("machine.md", "toml")
    )
    assert {*shown, *pool} == {"version", *Machine.__struct_fields__}
    assert shown["multifactor"] == msgspec.to_builtins(Multifactor())


def test_the_documented_export_has_the_fields_that_collect_asks_for():
    assert ",".join(SACCT_FIELDS) in page("slurm.md").replace("\\\n", "")


def test_the_job_tables_page_has_each_column():
    rows = re.findall(r"^\| `(\w+)` \| (\w+) \| (.*) \|$", page("jobs.md"), re.MULTILINE)
    assert rows == queuewise.describe_columns().rows()


def test_the_page_of_flags_is_the_help():
    assert page("flags.md") == flag_reference(), "Run tests/tools/flag_reference.py."


def test_every_flag_is_explained_beyond_its_help():
    text = "".join(path.read_text() for path in PAGES if path.name != "flags.md")
    flags = [
        flag.opts + flag.secondary_opts
        for _, command in commands()
        for flag in command.params
        if flag.opts[0][0] == "-"
    ]
    assert [names for names in flags if not re.search(rf"[ `\[]({'|'.join(names)})(?![\w-])", text)] == []


def test_each_benchmark_has_its_table():
    tables = re.findall(r"<!-- benchmark (\S+) -->\n\|", "".join(path.read_text() for path in PAGES))
    sources = {path.stem: path.read_text().partition("\nBENCHMARKS = ")[2] for path in ROOT.glob("benchmarks/*.py")}
    assert sorted(tables) == sorted(
        f"{name}.{part}" for name in sources for part in re.findall(r'"(\w+)":', sources[name])
    )


def test_the_readmes_finding_is_the_demos(demo_log):
    assert re.search(r"```text\n(.*?)```", PAGES[0].read_text(), re.DOTALL)[1] in run("findings", demo_log).stdout


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    """A short demo, and the files that the examples name."""
    with chdir(folder := tmp_path_factory.mktemp("examples")):
        run("demo", "--days=5", "--store=store")
        shutil.copytree("store", "demo-store")
        Path("store/queuewise.toml").unlink()
        for name in ("jobs.txt", "2024.txt", "2025.txt"):
            shutil.copy("queuewise-demo.sacct", name)
        pl.read_csv("queuewise-demo-io.csv").write_parquet("series.parquet")
        scenarios = Path("queuewise-demo-whatif.toml")
        scenarios.write_text(scenarios.read_text().replace("runs = 3", "runs = 1").partition("[scenarios.fair")[0])
        Path("job.sh").write_text("#!/bin/sh\n#SBATCH --time=60\n")
        Path("machine.toml").write_text(run("machine", "queuewise-demo-slurm.conf").stdout)
        for name, form in FORMATS.items():
            Path(name.replace(" ", "-")).write_text(form.text(ordinary_jobs(20)))
        pl.DataFrame({"Nutzer": ["user1"], "Kerne": [4], "Dauer": [30], "Speicher": [2]}).write_excel("jobs.xlsx")
    return folder


@pytest.fixture
def in_the_demo(demo_folder, tmp_path):
    shutil.copytree(demo_folder, tmp_path, dirs_exist_ok=True)


# What stands for a site's own files and ids.
STAND_INS = {
    **{"/var/spool/pbs/server_priv/accounting": "PBS", "pbs/accounting": "PBS", "KTH-SP2-1996-2.1-cln.swf.gz": "SWF"},
    **{"$LSB_SHAREDIR/CLUSTER/logdir/lsb.acct*": "LSF", "$SGE_ROOT/$SGE_CELL/common/accounting": "Grid-Engine"},
    **{"$(condor_config_val HISTORY)*": "HTCondor-history", "/var/log/lustre/job_stats/": "series.parquet"},
    **{"/var/lib/queuewise/store": "store", "107332": "100500", "2025-03-04": "2025-01-08"},
    # On nodes, each of these would take half a minute to compile.
    "tune jobs.txt": "tune jobs.txt --cpus 1152",
    "easy,first-price": "easy,sjbf",
}
# These need Slurm, take long, or never end. Their own tests run them, and here only their flags are checked.
RUN_ELSEWHERE = re.compile(
    r"collect|measure$|queue|demo\b|plugin build|serve(?!.*--print-unit)|machine$|evaluate --live|digest --send|"
    r"tune jobs.txt --max-wait-factor 1.2|dismiss \w|mail |watch(?! --actions)"
)


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_a_pages_commands_run(path, in_the_demo):
    scripts = "".join(re.findall(r"```sh\n(.*?)```", path.read_text(), re.DOTALL)).replace("\\\n", "")
    for site, ours in STAND_INS.items():
        scripts = scripts.replace(site, ours)
    for line in re.findall(r"(?:^ *|\| |&& |-- )queuewise ([^#>&\n]*)", scripts, re.MULTILINE):
        words = shlex.split(line)
        if RUN_ELSEWHERE.match(line.strip()):
            depth = 2 if words[0] in ("plugin", "mail") else 1
            command = dict(commands())[" ".join(["queuewise", *words[:depth]])]
            # Click keeps a command's first help flags for good.
            command.make_context(words[0], words[depth:], **app.context_settings)
        else:
            assert run(*words, stdin=Path("HTCondor").read_text()).stdout, line


def test_the_examples_in_python_and_toml_run(in_the_demo, write, tmp_path):
    exec(examples("python.md", "python")[0], {})
    assert "January 2025" in (tmp_path / "week.html").read_text()
    reacting_users(1).with_columns(cluster=pl.lit("synthetic")).write_csv("users.csv")
    exec(examples("behavior.md", "python")[0].replace("queuewise-demo.sacct", "users.csv"), scope := {})
    assert len(scope["seconds"]) == 2
    exec(examples("simulation.md", "python")[0], scope := {})
    assert scope["result"].summary["policy"].to_list() == ["easy", "wfp"]
    assert "Buy 20 GPU nodes" in run("whatif", "--scenario", write(examples("whatif.md", "toml")[0], "s.toml")).stdout
    assert "hpc.example.org" in run("digest", "--config", write(examples("digest.md", "toml")[0])).stdout


@pytest.mark.parametrize("name", [name for name, _ in commands()][1:])
def test_the_example_in_a_commands_help_runs(name, in_the_demo):
    for file, demos in (("io.csv", "io.csv"), ("slurm.conf", "slurm.conf"), ("scenarios.toml", "whatif.toml")):
        shutil.copy(f"queuewise-demo-{demos}", file)
    example = run(*name.split()[1:], "--help").stdout.partition("Example: queuewise ")[2]
    assert example.startswith(name.partition(" ")[2])
    assert RUN_ELSEWHERE.match(example) or run(*shlex.split(example)).stdout


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        file = path.parent / (target or path.name)
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings], (
                target,
                anchor,
            )
