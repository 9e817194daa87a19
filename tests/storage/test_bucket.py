"""A whole run in `gs://`, against an emulator of Cloud Storage on loopback."""

import json
import socket
import time
import urllib.parse
import urllib.request

import pytest

from tests.support import losses, quick_flags, start, start_python


class Bucket:
    def __init__(self, port, home):
        host = f"127.0.0.1:{port}"
        self._objects = f"http://{host}/storage/v1/b/runs/o"
        self._open = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
        # Every client goes to the emulator, and none finds credentials or a metadata server.
        self.environment = {
            "STORAGE_EMULATOR_HOST": f"http://{host}",
            "TENSORSTORE_GCS_HTTP_URL": f"http://{host}",
            "TENSORSTORE_GCS_BACKEND": "gcs",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            "FSSPEC_GCS_TOKEN": "anon",
            "GOOGLE_APPLICATION_CREDENTIALS": str(home / "absent.json"),
            "GCE_METADATA_HOST": host,
            "GCE_METADATA_ROOT": host,
            "GCE_METADATA_IP": host,
            "no_proxy": "127.0.0.1",
        }

    def names(self):
        return [item["name"] for item in json.load(self._open(self._objects)).get("items", [])]

    def request(self, name, method="GET"):
        url = f"{self._objects}/{urllib.parse.quote(name, safe='')}?alt=media"
        return self._open(urllib.request.Request(url, method=method)).read()

    def command(self, *arguments):
        process = start(*arguments, environment=self.environment)
        return process.communicate(timeout=300)[0], process.returncode


@pytest.fixture
def bucket(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = f"start -q --host=127.0.0.1 --port={port} --in-memory --default-bucket=runs"
    server = start_python("gcp_storage_emulator", *flags.split(), cwd=tmp_path)
    try:
        for _ in range(300):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            assert server.poll() is None, server.stdout.read()
            time.sleep(0.1)
        yield Bucket(port, tmp_path)
    finally:
        server.kill()
        server.communicate()


@pytest.mark.slow
def test_a_run_in_a_bucket_resumes_past_unfinished_and_damaged_checkpoints(bucket, finished_run):
    train = ["train", *quick_flags({"checkpoint.every": 2}), "--workdir=gs://runs/a"]
    output, status = bucket.command(*train)
    assert status == 0, output
    names = bucket.names()
    assert {name.split("/")[1] for name in names} == {
        *("config.json", "tokenizer.json", "metrics.jsonl", "tensorboard", "checkpoints"),
        *("examples.jsonl", "results.csv", "extrapolation.png"),
    }
    assert {name.split("/")[2] for name in names if "commit_success" in name} == {"8", "10", "12"}
    table = bucket.request("a/results.csv")

    bucket.request("a/checkpoints/12/commit_success.txt", "DELETE")
    bucket.request("a/checkpoints/10/info/metadata", "DELETE")
    output, status = bucket.command(*train)
    assert status == 0, output
    assert "Resuming from step 8" in output
    assert "a/checkpoints/damaged-10/commit_success.txt" in bucket.names()
    rows = map(json.loads, bucket.request("a/metrics.jsonl").splitlines())
    assert [(row["step"], row["loss"]) for row in rows] == losses(finished_run.workdir)
    assert bucket.request("a/results.csv") == table

    output, status = bucket.command(*train[:-1], "--workdir=gs://missing/a")
    assert status == 1
    assert "error: cannot use gs://missing/a" in output
