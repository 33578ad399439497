"""The jobs' program: `primes.py count START END` or `primes.py add NUMBER...`."""

import json
import os
import sys
from math import isqrt
from pathlib import Path

numbers = list(map(int, sys.argv[2:]))
if sys.argv[1] == "count":
    numbers = [n > 1 and all(n % factor for factor in range(2, isqrt(n) + 1)) for n in range(*numbers)]
Path(os.environ["MULLIGAN_RESULT_FILE"]).write_text(json.dumps(sum(numbers)))
