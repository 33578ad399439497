import random

import pytest

from mulligan.engine.attempt.error_line import MOST_ERROR_BYTES, error_line

TRACEBACK = 'Traceback (most recent call last):\n  File "t.py", line 1, in <module>\n    int("x")\n'
BAR = "\r 45%|████▌     | 45/100 [00:01<00:01, 40.1it/s, loss=0.3]"


@pytest.mark.parametrize(
    ("stderr", "line"),
    [
        ("", None),
        ("\n  \n^^^\n", None),
        ("first\nthe disk is full\n\n", "the disk is full"),
        ("the disk is full\r\n", "the disk is full"),
        (f"{TRACEBACK}ValueError: bad\n", "ValueError: bad"),
        (f"{TRACEBACK}KeyError: 1\nretrying\nfatal: no such table\n", "fatal: no such table"),
        (
            f"{TRACEBACK}RuntimeError: CUDA error: device-side assert\nFor debugging, pass CUDA_LAUNCH_BLOCKING=1\n",
            "RuntimeError: CUDA error: device-side assert",
        ),
        (
            "\x1b[1;31merror\x1b[0m: \x1b]8;;file:///a\x1b\\a.c\x1b]8;;\x1b\\ is gone\x07\n",
            "error: a.c is gone",
        ),
        (f"no route to db\n{BAR}{BAR}\n", "no route to db"),
        (f"{BAR}{BAR}no route to db\n", "no route to db"),
        ("no route to db\n\rstep 9 of 20\rstep 10 of 20\r", "no route to db"),
        ("no route to db\n[=====>    ] 50%\n", "no route to db"),
        (BAR, None),
        (
            "no route to db\n/lib/tracker.py:9: UserWarning: 1 leaked semaphore\n  warnings.warn('leaked')\n",
            "no route to db",
        ),
        ("no route to db\n2026-01-01 10:00:00,1 INFO shutting down\n", "no route to db"),
        (
            'Exception in thread "main" a.B: wrapped\n\tat A.main(A.java:1)\n'
            "Caused by: java.io.IOException: gone\n\tat A.f(A.java:2)\n\t... 1 more\n",
            "Caused by: java.io.IOException: gone",
        ),
        (
            "panic: nil map\n\ngoroutine 1 [running]:\nmain.main()\n\t/a.go:4 +0x25\nexit status 2\n",
            "panic: nil map",
        ),
        ("thread 'main' panicked at a.rs:2:5:\nboom\nnote: run with `RUST_BACKTRACE=1`\n", "boom"),
        (
            "Error: ENOENT: gone\n    at open (fs:1) {\n  errno: -2,\n}\n\nNode.js v20.1.0\n",
            "Error: ENOENT: gone",
        ),
        (
            "Error in f() : object 'x' not found\nCalls: f\nExecution halted\n",
            "Error in f() : object 'x' not found",
        ),
        ("terminate called\n  what():  std::bad_alloc\nAborted (core dumped)\n", "what(): std::bad_alloc"),
        ("a.c:1:1: error: no type\nmake: *** [Makefile:2: a] Error 1\n", "a.c:1:1: error: no type"),
        ("ls: unknown option\nTry 'ls --help' for more information.\n", "ls: unknown option"),
        ("Killed\n", "Killed"),
        (f"{TRACEBACK}KeyError: 'DEBUG'\n", "KeyError: 'DEBUG'"),
        (f"{TRACEBACK}ValueError: expected [#] got [3]\n", "ValueError: expected [#] got [3]"),
        (f"{TRACEBACK}AssertionError: \nArrays differ\nMismatch 3\n", "AssertionError: Arrays differ"),
        ("ConnectionError: retrying\nchecksum mismatch\n", "checksum mismatch"),
        ("a.cpp:1:9: error: no foo\n    1 | int x = foo();\n      |   ^~~\n", "a.cpp:1:9: error: no foo"),
        (
            "ld: undefined reference to f\ncollect2: error: ld returned 1 exit status\n",
            "ld: undefined reference to f",
        ),
        ("Error: invalid token: hf_abcdef123456\n", "Error: invalid token: ***"),
        ("cannot reach postgres://ann:p@ss@db/x\n", "cannot reach postgres://ann:***@db/x"),
        ("403 for /x?token=abc&page=2, Bearer abcdefghijkl0\n", "403 for /x?token=***&page=2, Bearer ***"),
        (
            "bad settings {'api_key': 'abc', 'user': 'ann'}\n",
            "bad settings {'api_key': '***', 'user': 'ann'}",
        ),
        ("SyntaxError: Unexpected token: <\n", "SyntaxError: Unexpected token: <"),
    ],
)
def test_the_line_is_the_last_that_tells_of_a_cause(stderr, line):
    assert error_line(stderr) == line


def test_any_output_gives_one_short_printable_line():
    choose = random.Random(1)
    pieces = [
        "\x1b",
        "[",
        "]",
        "\r",
        "\n",
        "\0",
        "\x9b",
        "\u202e",
        "𝄞" * 40,
        "Error: ",
        "a",
        " ",
        "1%|",
        "://",
    ]
    lines = [error_line("".join(choose.choices(pieces, k=choose.randrange(200)))) for _ in range(500)]
    assert sum(map(bool, lines)) > 400
    assert all(each.isprintable() and len(each.encode()) <= MOST_ERROR_BYTES for each in filter(None, lines))
