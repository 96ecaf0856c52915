"""Tests the mutants that cargo-mutants lists in one build, where cargo-mutants needs a build for each.

    one_build.py MUTANTS_JSON [ARGUMENTS FOR THE TEST PROGRAM]

Run it in a copy of the crate. It writes every mutant of a function into that function, behind a switch that the
variable MUTANT sets. It then restores the source, and records in mutants.out which mutants were caught and which do
not compile. `cargo mutants --iterate` tests the rest: the survivors, and those that cannot be put behind a switch.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

SWITCH = Path(__file__).with_name("switch.rs").resolve()
LIBRARY = Path("src/lib.rs")
BUILD = ["cargo", "test", "--lib", "--no-default-features", "--no-run", "--message-format=json"]
MEMORY_LIMIT = 4 << 30


@dataclass(eq=False)
class Mutant:
    number: int
    name: str
    body: str


@dataclass(eq=False)
class Function:
    """`start` and `end` are the offsets of the function's body in its file."""

    number: int
    start: int
    end: int
    returns_iterator: bool
    mutants: list[Mutant] = field(default_factory=list)


def patched(source: str, diff: str) -> str:
    """Applies a diff that has one hunk."""
    header = re.search(r"^@@ -(\d+),(\d+) .*\n", diff, re.MULTILINE)
    assert header
    first, count = int(header[1]) - 1, int(header[2])
    added = [line[1:] for line in diff[header.end() :].splitlines(keepends=True) if line[0] in " +"]
    lines = source.splitlines(keepends=True)
    return "".join(lines[:first] + added + lines[first + count :])


def offset(source: str, position: dict[str, int]) -> int:
    lines_before = source.splitlines(keepends=True)[: position["line"] - 1]
    return sum(map(len, lines_before)) + position["column"] - 1


def functions_in(source: str, listed: list[tuple[int, Any]]) -> list[Function]:
    """Groups a file's mutants by function. A nested function's mutants count as those of the outer function."""
    functions: list[Function] = []
    in_functions = [(number, mutant) for number, mutant in listed if mutant["function"]]
    for number, mutant in sorted(in_functions, key=lambda it: offset(source, it[1]["function"]["span"]["start"])):
        span = mutant["function"]["span"]
        start, end = offset(source, span["start"]), offset(source, span["end"])
        if not functions or start >= functions[-1].end:
            signature = re.compile(r"\bfn \w+[<(][^{]*").search(source, start)
            assert signature
            returns_iterator = re.match(r"-> impl \w*Iterator", mutant["function"]["return_type"]) is not None
            functions.append(Function(number, signature.end(), end, returns_iterator))
        function = functions[-1]
        mutated = patched(source, mutant["diff"])
        body = mutated[function.start : function.end + len(mutated) - len(source)]
        function.mutants.append(Mutant(number, mutant["name"], body))
    return functions


def write_switches(path: str, source: str, functions: list[Function]) -> list[tuple[Function, Mutant | None] | None]:
    """Writes the file with its mutants. Returns the function and the mutant that each line belongs to."""
    pieces: list[tuple[str, tuple[Function, Mutant | None] | None]] = []
    position = 0
    for function in functions:
        # All branches must return the same type of iterator.
        value = "Vec::from_iter({}).into_iter()" if function.returns_iterator else "{}"
        pieces.append((source[position : function.start], None))
        pieces.append((f"{{ crate::switch::reach({function.number});", (function, None)))
        for mutant in function.mutants:
            branch = f"if crate::switch::is_on({mutant.number}) {{ return {value.format(mutant.body)}; }}"
            pieces.append((branch, (function, mutant)))
        pieces.append((value.format(source[function.start : function.end]) + "}", (function, None)))
        position = function.end
    pieces.append((source[position:], None))
    text = "\n".join(text for text, _ in pieces)
    if text != Path(path).read_text():
        Path(path).write_text(text)
    return [owner for text, owner in pieces for _ in text.split("\n")]


def build(sources: dict[str, str], functions: dict[str, list[Function]]) -> tuple[str, list[Mutant]]:
    """Builds the test program, taking out whatever does not compile. Returns it, and the unviable mutants."""
    unviable: list[Mutant] = []
    while True:
        owners = {path: write_switches(path, source, functions[path]) for path, source in sources.items()}
        result = subprocess.run(BUILD, capture_output=True, text=True, check=False)
        messages = [json.loads(line) for line in result.stdout.splitlines()]
        if result.returncode == 0:
            return next(message["executable"] for message in messages if message.get("executable")), unviable

        broken: set[tuple[str, Function, Mutant | None]] = set()
        errors = [it["message"] for it in messages if it.get("message", {}).get("level") == "error"]
        for span in (span for error in errors for span in error["spans"] if span["is_primary"]):
            while span["expansion"]:
                span = span["expansion"]["span"]
            path = span["file_name"]
            if path in owners and (owner := owners[path][span["line_start"] - 1]):
                broken.add((path, *owner))
        if not broken:
            sys.exit("".join(error["rendered"] for error in errors) + result.stderr)
        # If the original code fails behind the switch, the errors say nothing about the function's mutants.
        unswitchable = {(path, function) for path, function, mutant in broken if mutant is None}
        for path, function in unswitchable:
            functions[path].remove(function)
        for path, function, mutant in broken:
            if mutant and (path, function) not in unswitchable:
                function.mutants.remove(mutant)
                unviable.append(mutant)
        print(f"{len(unviable)} mutants do not compile so far", flush=True)


def trace(program: str, test: str) -> tuple[float, set[int]]:
    """Runs one test with no mutant. Returns its seconds, and the numbers of the functions that it reaches."""
    with tempfile.NamedTemporaryFile("r") as reached:
        started = time.monotonic()
        environment = os.environ | {"REACHED": reached.name}
        result = subprocess.run([program, "--exact", test], env=environment, capture_output=True, check=False)
        if result.returncode != 0:
            sys.exit(f"{test} fails with no mutant:\n{result.stdout.decode()}")
        return time.monotonic() - started, set(map(int, reached))


def is_caught(program: str, mutant: Mutant, tests: list[tuple[float, str]]) -> bool:
    """Runs the quickest tests first, in growing batches. A test that hangs or runs out of memory has failed."""
    size = 8
    while tests:
        batch, tests = tests[:size], tests[size:]
        names = [name for _, name in batch]
        command = ["prlimit", f"--data={MEMORY_LIMIT}", program, "--test-threads=1", "--exact", *names]
        environment = os.environ | {"MUTANT": str(mutant.number)}
        patience = 20 + 5 * sum(seconds for seconds, _ in batch)
        try:
            subprocess.run(command, env=environment, capture_output=True, timeout=patience, check=True)
        except (subprocess.CalledProcessError, subprocess.TimeoutExpired):
            return True
        size = min(size * 2, 32)
    return False


def main() -> None:
    listed: dict[str, list[tuple[int, Any]]] = defaultdict(list)
    for number, mutant in enumerate(json.loads(Path(sys.argv[1]).read_text())):
        listed[mutant["file"]].append((number, mutant))
    sources = {path: Path(path).read_text() for path in listed}
    functions = {path: functions_in(source, listed[path]) for path, source in sources.items()}

    library = LIBRARY.read_text()
    LIBRARY.write_text(f"{library}\n#[path = {json.dumps(str(SWITCH))}]\nmod switch;\n")
    try:
        program, unviable = build(sources, functions)
    finally:
        for path, source in (sources | {str(LIBRARY): library}).items():
            Path(path).write_text(source)

    listing = subprocess.check_output([program, "--list", "--format=terse", *sys.argv[2:]], text=True)
    tests = [line.removesuffix(": test") for line in listing.splitlines()]
    switched = [(function, mutant) for file in functions.values() for function in file for mutant in function.mutants]
    tests_of: dict[int, list[tuple[float, str]]] = defaultdict(list)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for test, (seconds, reached) in zip(tests, pool.map(lambda test: trace(program, test), tests), strict=True):
            for number in reached:
                tests_of[number].append((seconds, test))
        print(f"Testing {len(switched)} mutants against {len(tests)} tests", flush=True)
        verdicts = pool.map(lambda it: is_caught(program, it[1], sorted(tests_of[it[0].number])), switched)
        caught = []
        for (_, mutant), was_caught in zip(switched, verdicts, strict=True):
            if was_caught:
                caught.append(mutant)
            else:
                print(f"survived {mutant.name}", flush=True)

    results = Path("mutants.out")
    results.mkdir(exist_ok=True)
    for name, mutants in [("caught", caught), ("unviable", unviable)]:
        (results / f"{name}.txt").write_text("".join(f"{mutant.name}\n" for mutant in mutants))
    total = sum(map(len, listed.values()))
    print(f"{total} mutants: {len(caught)} caught, {len(unviable)} unviable, {len(switched) - len(caught)} survived")


if __name__ == "__main__":
    main()
