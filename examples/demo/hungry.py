"""Takes the given number of MiB, and holds them long enough for a sampling watchdog to see."""

import sys
import time

ballast = b"x" * (int(sys.argv[1]) << 20)
time.sleep(1)
print(f"held {len(ballast) >> 20} MiB")
