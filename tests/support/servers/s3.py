"""SeaweedFS as an S3 server, with one bucket and synthetic keys, and an imitation of regions."""

import json
import os
import signal
from pathlib import Path
from unittest.mock import patch
from urllib.parse import unquote

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.support.servers import HOST, Server, free_port, program
from tests.support.servers.grpc import environment
from tests.support.servers.imitation import Answer

BUCKET = "uploads"
KEY, SECRET, REGION = "synthetic-key", "synthetic-secret", "us-east-1"


def pointing_at(endpoint: str) -> dict[str, str]:
    """The variables that give boto3 the synthetic keys and a test's endpoint, but no region."""
    return {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_ENDPOINT_URL": endpoint}


def bucket_in(region: str) -> Answer:
    """Imitates an empty bucket that redirects what is signed for another region, as Amazon does."""

    def answer(request, body):
        if f"/{region}/s3/" in request.headers.get("Authorization", unquote(request.path)):
            return 200, {}, b"<ListBucketResult/>"
        error = b"<Error><Code>PermanentRedirect</Code></Error>"
        return 301, {"x-amz-bucket-region": region}, error

    return answer


class S3(Server):
    """It answers at once, but uploads wait until it is 15 seconds old."""

    def __init__(self) -> None:
        port = free_port()
        command = [program("weed"), "server", "-dir=.", f"-ip={HOST}", f"-ip.bind={HOST}"]
        command += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=16"]
        command += ["-master.peers=none"]
        command += ["-s3", f"-s3.port={port}", "-s3.port.iceberg=0", "-s3.config=s3.json"]
        # It opens fixed ports unless each is given.
        command += [f"-{part}.port={free_port()}" for part in ("master", "volume", "filer")]
        self._grpc_ports = {part: free_port() for part in ("master", "volume", "filer", "s3")}
        command += [f"-{part}.port.grpc={it}" for part, it in self._grpc_ports.items()]
        super().__init__(
            command, port, ready=self._stores, stop_signal=signal.SIGKILL, env=environment()
        )
        self.command += [f"-{it}.localSocket={self.folder}/{it}.sock" for it in ("filer", "s3")]
        identity = {
            "name": "tests",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        #: What points another process at it.
        self.env = pointing_at(f"http://{HOST}:{port}") | {"AWS_DEFAULT_REGION": REGION}
        with patch.dict(os.environ, environment(), clear=True):
            self.client = boto3.session.Session(KEY, SECRET, region_name=REGION).client(
                "s3",
                endpoint_url=self.env["AWS_ENDPOINT_URL"],
                config=Config(retries={"total_max_attempts": 1}),
            )

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        for part, port in self._grpc_ports.items():  # it puts these outside its folder
            Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)

    def keys(self) -> list[str]:
        return [it["Key"] for it in self.client.list_objects_v2(Bucket=BUCKET).get("Contents", ())]

    def _stores(self) -> bool:
        try:
            if not self.client.list_buckets()["Buckets"]:
                self.client.create_bucket(Bucket=BUCKET)
            self.client.put_object(Bucket=BUCKET, Key="probe", Body=b"probe")
            self.client.delete_object(Bucket=BUCKET, Key="probe")
        except (BotoCoreError, ClientError):
            return False
        return True
