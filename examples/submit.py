"""Submits from a script. Start `mulligan up`, then run `python submit.py`."""

from mulligan.client import BlockingClient, Job, JobFailedError

SQUARE = """
import json, os, sys
with open(os.environ["MULLIGAN_RESULT_FILE"], "w") as file:
    json.dump(int(sys.argv[1]) ** 2, file)
"""

client = BlockingClient.connect()

ids = client.submit_many(Job(["python3", "-c", SQUARE, str(n)], name="square") for n in range(1, 4))
print("squares:", [client.wait(each).result for each in ids])

try:
    client.run(Job("echo no such input >&2; exit 3"))
except JobFailedError as error:
    print("failed:", error.record.attempts[-1].exit_code, client.logs(error.record.id).strip())
