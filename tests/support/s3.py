"""A real S3 server on loopback: conda-forge's SeaweedFS."""

import json
import subprocess
from contextlib import contextmanager

from mulligan.worker.embedded.server import free_ports
from support.conda import programs_of
from support.waiting import until

BUCKET, KEY_ID, SECRET = "bucket", "tester", "not-for-jobs"
NO_LIST_KEY_ID = "cannot-list"


def seaweedfs():
    return programs_of("seaweedfs", "seaweedfs 4.*") / "weed"


@contextmanager
def s3_server(folder):
    """Gives the variables that lead to it."""
    weed = seaweedfs()
    identity = {
        "name": KEY_ID,
        "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    cannot_list = {
        "name": NO_LIST_KEY_ID,
        "credentials": [{"accessKey": NO_LIST_KEY_ID, "secretKey": SECRET}],
        "actions": ["Read", "Write"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity, cannot_list]}))
    ports = dict(
        zip(
            [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")],
            free_ports(8),
            strict=True,
        )
    )
    flags = [f"-{name}={port}" for name, port in ports.items()]
    with (folder / "weed.log").open("w") as log:
        server = subprocess.Popen(
            [
                weed,
                "server",
                "-s3",
                "-ip=127.0.0.1",
                "-ip.bind=127.0.0.1",
                f"-dir={folder}",
                f"-s3.config={folder}/s3.json",
                "-master.volumeSizeLimitMB=512",
                "-volume.max=20",
                "-master.telemetry=false",
                "-s3.port.iceberg=0",
                *flags,
            ],
            stdout=log,
            stderr=log,
            cwd=folder,
        )
    try:
        endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        make_bucket = [
            "curl",
            "-sf",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "-u",
            f"{KEY_ID}:{SECRET}",
            "-X",
            "PUT",
            f"{endpoint}/{BUCKET}",
        ]
        until(lambda: subprocess.run(make_bucket, capture_output=True).returncode == 0)
        yield {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }
    finally:
        server.kill()
        server.wait()
