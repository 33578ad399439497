"""Makes a small project, and a command that reads, writes, prints and removes, from a seed."""

import os
import random
import subprocess
from dataclasses import dataclass
from pathlib import Path

FOLDERS = ["", "", "data", "data/raw", "out", "my results", "-dash"]
NAMES = [
    "a.txt",
    "b.txt",
    "model.bin",
    "run.sh",
    ".hidden",
    "déjà vu.txt",
    "[x]*?.txt",
    "new\nline",
    "$x'\"%s",
]
NAMES += ["-n", os.fsdecode(b"latin-\xe9.txt")]
MODES = [0o644, 0o644, 0o600, 0o755, 0o640, 0o700]
PATTERNS = [".", "*", "*.txt", "**/*.txt", "**/*.bin", "data", "data/*", "out", "out/**", "my results"]
PATTERNS += ["a.txt", "model.bin", "out/model.bin", "data/raw/b.txt", "*/a.txt", "shortcut", "shortcut/*.txt"]
PATTERNS += ["disk", "disk/a.txt", "fresh", "fresh/deep", "old.tmp"]
# Each time that a project or a command sets is before this one.
LATEST_SET_TIME = 1_700_000_000


def seeds(usual):
    """EXAMPLES gives another number of them, and FIRST_EXAMPLE where they start."""
    first = int(os.environ.get("FIRST_EXAMPLE", "0"))
    return range(first, first + int(os.environ.get("EXAMPLES", usual)))


@dataclass
class Example:
    seed: int
    # What the command does first. Doing it twice gives what doing it once does.
    repeatable: str
    rest: str
    outputs: list[str]
    failures: int
    stdout: str
    stdin: bytes | None

    def make_project(self, folder):
        """Make `project` in the folder, and beside it `big-disk`, to which an ignored link leads."""
        return _Project(random.Random(self.seed), folder).root

    def script(self, *, runs_in_place):
        """The first attempts fail. One with a folder of its own first does all the harm that it can."""
        harm = (
            ""
            if runs_in_place
            else f"{self.rest}\nfind . -type f -exec sh -c 'echo spoilt >>\"$1\"' - {{}} \\;\necho >junk.txt"
        )
        fails = f'[ "${{MULLIGAN_ATTEMPT:-99}}" -le {self.failures} ]'
        return (
            f"{self.repeatable}\nif {fails}; then (\necho half a li\\\\c\n{harm}\n); exit 75; fi\n{self.rest}"
        )


class _Project:
    def __init__(self, chance, folder):
        self.root, disk = folder / "project", folder / "big-disk"
        self.root.mkdir(parents=True)
        self.files = sorted({_any_name(chance) for _ in range(chance.randint(2, 9))})
        ignored = ["old.tmp", "cache/kept", "../big-disk/earlier", "../big-disk/a.txt"]
        for name in (*self.files, *ignored):
            (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(chance.randbytes(chance.choice([0, 5, 5, 3000])))
            path.chmod(chance.choice(MODES))
            os.utime(path, ns=(0, chance.randrange(10**18, LATEST_SET_TIME * 10**9)))
        (self.root / "disk").symlink_to(chance.choice(["../big-disk", disk]))
        (self.root / ".gitignore").write_text("*.tmp\n/disk\ncache/\n")
        (self.root / "data").mkdir(exist_ok=True)
        (self.root / "data").chmod(chance.choice([0o755, 0o700, 0o2770]))
        (self.root / "shortcut").symlink_to("data")
        for name in sorted({_any_name(chance) for _ in range(chance.randint(0, 3))} - {*self.files}):
            (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(os.path.relpath(self.root / chance.choice(self.files), path.parent))
        if chance.random() < 0.5:
            subprocess.run(["git", "init", "--quiet", "--template="], cwd=self.root, check=True)


def _any_name(chance):
    return str(Path(chance.choice(FOLDERS), chance.choice(NAMES)))


def _word(name):
    """Quote a name for `sh` in plain ASCII."""
    return f"\"$(printf '{''.join(f'{chr(92)}{byte:03o}' for byte in os.fsencode(f'./{name}'))}')\""


def example_of(seed, scratch):
    """`scratch` is an empty folder, in which the project is made once to learn its names."""
    chance = random.Random(seed)
    project = _Project(chance, scratch)
    known = [
        *project.files,
        *(
            str(each.relative_to(project.root))
            for each in sorted(project.root.rglob("*"))
            if each.is_symlink() and each.is_file()
        ),
    ]

    def old():
        return chance.choice(known)

    def new():
        name = chance.choice(
            [old(), _any_name(chance), f"{chance.choice(['fresh/deep', 'shortcut'])}/{chance.choice(NAMES)}"]
        )
        known.append(name)
        return name

    def writing(name, command):
        return f"mkdir -p {_word(Path(name).parent)}; {command.replace('NEW', _word(name))}"

    def link():
        name, target = new(), chance.choice([old(), old(), "data", "nowhere"])
        way = chance.choice(["", "-r"])
        return writing(name, f'ln -sfT {way} "$PWD"/{_word(target)} NEW')

    steps = [
        lambda: f"cksum <{_word(old())}",
        lambda: f"cat {_word(old())}",
        lambda: f"seq {chance.choice([1, 40_000])}; echo said >&2",
        lambda: writing(new(), f"echo {chance.random()} >NEW"),
        lambda: writing(new(), f"echo {chance.random()} >NEW"),
        lambda: writing(new(), f"echo {chance.random()} >>NEW"),
        lambda: writing(new(), f"cp -p {_word(old())} NEW"),
        lambda: writing(new(), f"mv -T {_word(old())} NEW"),
        lambda: f"sed -i 1d {_word(old())}",
        # A fetch leaves the modes of existing folders.
        lambda: f"find -H {_word(old())} -maxdepth 0 -type f -exec chmod {chance.choice(MODES):o} {{}} +",
        lambda: f"touch -c -d @{chance.randrange(10**9, LATEST_SET_TIME)} {_word(old())}",
        lambda: f"rm {_word(old())}",
        lambda: f"rm -r {_word(chance.choice(['out', 'data/raw', 'shortcut', 'my results']))}",
        lambda: "rm -r out; echo a file >out",
        lambda: "rm -f a.txt; mkdir -p a.txt/empty",
        # These two are ignored, and the job overwrites them.
        lambda: f"mkdir -p disk; echo {chance.random()} >disk/a.txt",
        lambda: f"echo {chance.random()} >old.tmp",
        link,
        link,
    ]
    facts = [f"stat -L -c '%a %s %.9Y' {_word(old())}" for _ in range(2)]
    stdin = chance.choice([None, None, b"", chance.randbytes(100_000)])
    first = chance.choice([f"echo {chance.random()} >first.txt", ": >first.txt"])
    repeatable = [*facts, "cksum" if stdin is not None else "", first]
    rest = [chance.choice(steps)() for _ in range(chance.randint(1, 10))]
    return Example(
        seed=seed,
        repeatable="\n".join(repeatable),
        rest="\n".join([*rest, f"exit {chance.choice([0, 0, 0, 1, 3])}"]),
        outputs=chance.sample(PATTERNS, chance.randint(1, 5)),
        failures=chance.choice([1, 1, 2]),
        stdout=chance.choice(["pipe", "file", "append"]),
        stdin=stdin,
    )
