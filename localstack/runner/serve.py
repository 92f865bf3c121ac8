"""Runs LocalStack as a plain process, until its input closes. These five patches are all that differ from stock."""

import functools
import json
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

from executor import ProcessExecutor
from localstack.runtime.main import main
from localstack.services.lambda_.invocation import runtime_executor


def wrap(owner: object, name: str, wrapper: Callable[..., object]) -> None:
    """Replaces a function with a wrapper, which gets the original as its first argument."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: object, **kwargs: object) -> object:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, wrapped)


def run_functions_as_processes() -> None:
    wrap(runtime_executor, "get_runtime_executor", lambda _: ProcessExecutor)


def keep_tables_in_moto() -> None:
    """LocalStack then uses whatever listens on DYNAMODB_LOCAL_PORT, and does not download DynamoDB Local."""
    from localstack.services.dynamodb.server import DynamodbServer

    wrap(DynamodbServer, "start_dynamodb", lambda *_: True)
    wrap(DynamodbServer, "stop_dynamodb", lambda *_: None)


def buffer_streamed_responses() -> None:
    """LocalStack refuses a streaming integration, so it gets a buffered one, and responses in that form."""
    from localstack.services.apigateway.legacy.provider import ApigatewayProvider
    from localstack.services.apigateway.next_gen.execute_api.integrations.aws import RestApiAwsProxyIntegration

    def put_integration(
        original: Callable[..., object], provider: object, context: object, request: dict[str, Any], **rest: object
    ) -> object:
        uri = request["uri"].replace("/2021-11-15/", "/2015-03-31/")
        request["uri"] = uri.replace("/response-streaming-invocations", "/invocations")
        return original(provider, context, request, **rest)

    def parse_response(original: Callable[..., object], integration: object, payload: bytes) -> object:
        prelude, _, body = payload.partition(bytes(8))
        buffered = json.loads(prelude) | {"body": body.decode()}
        return original(integration, json.dumps(buffered).encode())

    wrap(ApigatewayProvider, "put_integration", put_integration)
    wrap(RestApiAwsProxyIntegration, "parse_lambda_response", parse_response)


def honour_retain_except_on_create() -> None:
    """LocalStack deletes a resource with this policy. CloudFormation keeps it, unless its creation is rolled back."""
    from localstack.services.cloudformation.engine.v2.change_set_model_preproc import PreprocResource

    def init(original: Callable[..., None], resource: PreprocResource, **fields: object) -> None:
        if fields.get("deletion_policy") == "RetainExceptOnCreate":
            fields["deletion_policy"] = "Retain"
        original(resource, **fields)

    wrap(PreprocResource, "__init__", init)


def update_stages() -> None:
    """LocalStack skips the update of an API's stage, which then points to a deployment that it has deleted."""
    from localstack.services.apigateway.resource_providers.aws_apigateway_stage import ApiGatewayStageProvider
    from localstack.services.cloudformation.resource_provider import OperationStatus, ProgressEvent, ResourceRequest

    def update(_original: object, _provider: object, request: ResourceRequest[Any]) -> ProgressEvent[Any]:
        stage = request.desired_state
        request.aws_client_factory.apigateway.update_stage(
            restApiId=stage["RestApiId"],
            stageName=stage["StageName"],
            patchOperations=[{"op": "replace", "path": "/deploymentId", "value": stage["DeploymentId"]}],
        )
        return ProgressEvent(status=OperationStatus.SUCCESS, resource_model=stage)

    wrap(ApiGatewayStageProvider, "update", update)


def end_with_input() -> None:
    """Ends this process and its functions, so that none outlives a test that dies."""
    sys.stdin.read()
    os.killpg(os.getpid(), signal.SIGKILL)


os.setpgid(0, 0)
threading.Thread(target=end_with_input, daemon=True).start()
run_functions_as_processes()
keep_tables_in_moto()
buffer_streamed_responses()
honour_retain_except_on_create()
update_stages()
main()
