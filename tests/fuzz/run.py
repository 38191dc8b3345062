"""Fuzz the parsers with atheris. Each kind of fault is saved once, with its input, and the run goes on.

python tests/fuzz/run.py [--seconds 180] [--folder .fuzz] [PARSER...]
"""

import argparse
import hashlib
import importlib.util
import logging
import os
import random
import re
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path += [str(Path(__file__).parent.parent / name) for name in ("", "tools")]

# Polars does most of the parsing, where atheris sees no branches. So most changes are to whole values.
ODD_VALUES = [
    value.encode()
    for value in (
        *("", "0", "-1", "-0", "1e308", "1e999", "NaN", "inf", "-inf", "0x10", "1.5", "1,5", "+1", "٣", "²", "1_0"),
        *("4294967295", "9999999999", "9223372036854775807", "9223372036854775808", "9" * 30, "9" * 5000),
        *("-9223372036854775808", "253402300800", "1e-320", "99999P", "0000", "9999", "13", "61", "99999-00"),
        *("null", "true", "[]", "{}", '""', "[1]", '"x"', '{"a":1}', "[[[[", '"\\ud800"', "[" * 2000, "(" * 500),
        *(
            "\0",
            "\n",
            "\r",
            "\t",
            " ",
            "\ufeff",
            "\u2028",
            "\x85",
            '"',
            "'",
            "\\",
            "%",
            "*",
            "~x",
            "^a$",
            "|",
            ":",
            "=",
        ),
        *("İ", "ß", "a" * 5000, "[1-99999999]", "[2-1]", "../", "Unknown", "None", "\\u0000", "-5"),
    )
]
VALUE = re.compile(rb'-?\d+|\w+|"[^"\n]*"|\[[^\[\]]*\]|\{[^{}]*\}')


def mutate(data, most, seed):
    chance = random.Random(seed)
    for _ in range(chance.choice((1, 1, 2, 4))):
        data = changed(data, most, chance)
    return data


def changed(data, most, chance):
    import atheris

    kind, values = chance.random(), list(VALUE.finditer(data))
    if kind < 0.2 or not values:
        return atheris.Mutate(data, most)
    if kind < 0.3:
        lines = data.splitlines(keepends=True)
        place = chance.randrange(len(lines))
        lines[place : place + chance.randrange(2)] = chance.sample(lines, chance.randrange(2))
        return b"".join(lines)[:most]
    numbers = [value for value in values if value[0][-1:].isdigit()]
    value = chance.choice(numbers if numbers and kind < 0.75 else values)
    other = chance.choice(values)[0] if kind > 0.92 else chance.choice(ODD_VALUES)
    other = b'"%s"' % other if value[0][:1] == b'"' and chance.random() < 0.7 else other
    return (data[: value.start()] + other + data[value.end() :])[:most]


def fuzz(name, folder, seconds):
    import atheris

    # Numba cannot compile what atheris has changed.
    source = Path(importlib.util.find_spec("queuewise").origin).parent.parent
    modules = (".".join(path.relative_to(source).with_suffix("").parts) for path in source.glob("queuewise/**/*.py"))
    compiled = [name for name in modules if name.split(".")[1] in ("compiling", "prediction", "simulation")]
    with atheris.instrument_imports(include=["queuewise"], exclude=compiled):
        from parsers import PARSERS

        import queuewise.readers.series

    parser, corpus = PARSERS[name], folder / "corpus"
    corpus.mkdir(exist_ok=True)
    for number, seed in enumerate(parser.seeds):
        (corpus / f"seed-{number}").write_bytes(seed.encode() if isinstance(seed, str) else seed)
    logging.disable()

    def try_one(data):
        (path := folder / parser.name).write_bytes(data)
        try:
            parser.read(path)
        except queuewise.QueuewiseError:
            pass
        except BaseException as error:
            places = [
                f"{Path(one.filename).name}:{one.lineno}"
                for one in traceback.extract_tb(error.__traceback__)
                if "/queuewise/" in one.filename
            ]
            kind = f"{type(error).__name__} {places[-1] if places else error}"
            saved = folder / f"fault-{hashlib.sha256(kind.encode()).hexdigest()[:8]}"
            if not saved.exists() or len(data) < saved.stat().st_size:
                saved.write_bytes(data)
                saved.with_suffix(".txt").write_text(f"{kind}\n{traceback.format_exc()}", errors="replace")

    limits = [f"-max_total_time={seconds}", "-timeout=20", "-rss_limit_mb=3000", "-max_len=20000", "-len_control=0"]
    atheris.Setup([name, str(corpus), f"-artifact_prefix={folder}/fault-", *limits], try_one, custom_mutator=mutate)
    atheris.Fuzz()


def run_apart(name, options):
    (folder := options.folder.absolute() / name).mkdir(parents=True, exist_ok=True)
    for old in folder.glob("fault-*"):
        old.unlink()
    command = [sys.executable, __file__, "--here", f"--seconds={options.seconds}", f"--folder={folder}", name]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, cwd=folder, env=os.environ | {"POLARS_MAX_THREADS": "1"}
    )
    (folder / "output.txt").write_bytes(done.stderr)
    runs, faults = re.findall(rb"^#(\d+)", done.stderr, re.MULTILINE), sorted(folder.glob("fault-*.txt"))
    found = [f"{path}: {path.read_text().splitlines()[0]}" for path in faults]
    found += [f"it stopped early: see {folder}/output.txt"] * bool(done.returncode)
    print(f"{name}: {int(runs[-1]) if runs else 0:,} inputs", *found, sep="\n  ", flush=True)
    return bool(found)


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("names", nargs="*", metavar="PARSER")
    arguments.add_argument("--seconds", type=int, default=180, help="for each parser")
    arguments.add_argument("--folder", type=Path, default=Path(".fuzz"), help="for inputs and faults")
    arguments.add_argument("--here", action="store_true", help="in this process")
    options = arguments.parse_args()
    if options.here:
        fuzz(options.names[0], options.folder, options.seconds)
    else:
        from parsers import PARSERS

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            sys.exit(any(list(pool.map(lambda name: run_apart(name, options), options.names or PARSERS))))
