"""Runs a Lambda function as a process, under AWS's Runtime Interface Emulator, where LocalStack would use Docker."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import psutil
import requests
from localstack import config
from localstack.services.lambda_.invocation.lambda_models import FunctionVersion, InvocationResult, S3Code
from localstack.services.lambda_.invocation.runtime_executor import LambdaRuntimeException, RuntimeExecutor
from localstack.utils.net import get_free_tcp_port, is_port_open

LOOPBACK = "127.0.0.1"
# The emulator answers 200 to a handler's error and to a time-out too.
FAILURES = (b'{"errorMessage"', b'{"errorType"', b"Task timed out")


def code_of(version: FunctionVersion) -> S3Code:
    code = version.config.code
    if not isinstance(code, S3Code):
        raise LambdaRuntimeException("only a zip file can run without Docker")
    return code


class ProcessExecutor(RuntimeExecutor):
    """One execution environment. Its folder, under FUNCTIONS_DIR, has its log and its function's process id."""

    def __init__(self, id: str, function_version: FunctionVersion) -> None:
        super().__init__(id, function_version)
        self.folder = Path(os.environ["FUNCTIONS_DIR"], function_version.id.function_name, id)
        self.port = get_free_tcp_port()
        self.emulator: subprocess.Popen[bytes] | None = None
        self.log_read = 0

    def start(self, env_vars: dict[str, str]) -> None:
        code = str(code_of(self.function_version).get_unzipped_code_location())
        self.folder.mkdir(parents=True)
        env = {name: str(value) for name, value in env_vars.items()}
        env |= {"LAMBDA_TASK_ROOT": code, "TMPDIR": str(self.folder), "AWS_EC2_METADATA_DISABLED": "true"}
        command = [
            str(shutil.which("aws-lambda-rie")),
            "--log-level=error",
            f"--runtime-interface-emulator-address={LOOPBACK}:{self.port}",
            f"--runtime-api-address={LOOPBACK}:{get_free_tcp_port()}",
            *["/bin/sh", "-c", 'echo $$ > "$TMPDIR/pid" && exec ./bootstrap'],
        ]
        with (self.folder / "log").open("wb") as log:
            self.emulator = subprocess.Popen(
                command, cwd=code, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        while not is_port_open(f"tcp://{LOOPBACK}:{self.port}"):
            if self.emulator.poll() is not None:
                raise LambdaRuntimeException(self.get_logs())
            time.sleep(0.02)

    def stop(self) -> None:
        if self.emulator is None or self.emulator.poll() is not None:
            return
        (self.folder / "pid").unlink(missing_ok=True)
        for function in psutil.Process(self.emulator.pid).children(recursive=True):
            function.kill()
        self.emulator.kill()
        self.emulator.wait()

    def invoke(self, payload: dict[str, str]) -> InvocationResult:
        url = f"http://{LOOPBACK}:{self.port}/2015-03-31/functions/function/invocations"
        answer = requests.post(url, data=payload["payload"].encode())
        failed = not answer.ok or answer.content.startswith(FAILURES)
        return InvocationResult(payload["invoke-id"], answer.content, failed, self.get_logs())

    def get_logs(self) -> str:
        """Returns what has been logged since the last call."""
        with (self.folder / "log").open("rb") as log:
            log.seek(self.log_read)
            news = log.read()
        self.log_read += len(news)
        return news.decode(errors="replace")

    def get_address(self) -> str:
        return LOOPBACK

    def get_endpoint_from_executor(self) -> str:
        return LOOPBACK

    def get_runtime_endpoint(self) -> str:
        return f"http://{LOOPBACK}:{config.GATEWAY_LISTEN[0].port}"

    @classmethod
    def prepare_version(cls, function_version: FunctionVersion) -> None:
        code_of(function_version).prepare_for_execution()

    @classmethod
    def cleanup_version(cls, function_version: FunctionVersion) -> None:
        """There is no image to remove."""
