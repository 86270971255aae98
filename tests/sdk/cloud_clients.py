"""Has the clouds' official packages do what the gateway did, for tests/gateway/clouds.rs to compare.

Usage: cloud_clients.py TASK URL_OF_THE_MOCK. The credentials are in the environment, as they were for the gateway.
"""

import json
import os
import sys
from pathlib import Path

import anthropic
import botocore.session
import google.auth
import google.auth.jwt
from azure.core.pipeline.transport import HttpRequest, HttpResponse, RequestsTransport
from azure.identity import EnvironmentCredential, WorkloadIdentityCredential, get_bearer_token_provider
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from cryptography.hazmat.primitives import serialization

TASK, MOCK = sys.argv[1:]
MOCK_AS_HTTPS = MOCK.replace("http:", "https:")


def call(client: anthropic.Anthropic, model: str = "claude-sonnet-5") -> None:
    fields = {"model": model, "max_tokens": 100, "messages": [{"role": "user", "content": "Say hello."}]}
    client.messages.create(**fields)
    list(client.messages.create(**fields, stream=True))


def google_file() -> dict:
    return json.loads(Path(os.environ["GOOGLE_APPLICATION_CREDENTIALS"]).read_text())


def sign() -> None:
    """Prints the Authorization header that botocore gives each request in calls.json."""
    signer = SigV4Auth(botocore.session.get_session().get_credentials(), "bedrock", "us-east-1")
    for sent in json.loads(Path("calls.json").read_text()):
        # The length is added after signing.
        headers = {name: value for name, value in sent["headers"].items() if name != "content-length"}
        del headers["authorization"]
        request = AWSRequest(sent["method"], MOCK + sent["path"], headers, sent["body"].encode())
        request.context["timestamp"] = headers["x-amz-date"]
        text = signer.string_to_sign(request, signer.canonical_request(request))
        signer._inject_signature_to_request(request, signer.signature(text, request))
        print(request.headers["Authorization"])


def verify() -> None:
    """Prints the issuer of assertion.jwt, if the service account's key signed it and its times are right."""
    key = serialization.load_pem_private_key(google_file()["private_key"].encode(), password=None).public_key()
    pem = key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    print(google.auth.jwt.decode(Path("assertion.jwt").read_text(), certs=pem)["iss"])


def bedrock() -> None:
    # This is the package's client for Bedrock's Messages API, which is the same on the runtime's host as on Mantle's.
    client = anthropic.AnthropicBedrockMantle(aws_region="us-east-1", base_url=f"{MOCK}/anthropic")
    call(client, "global.anthropic.claude-sonnet-5")


def vertex() -> None:
    credentials = None
    if google_file()["type"] == "authorized_user":
        # google-auth ignores a user's `token_uri`, and would ask Google.
        credentials, _ = google.auth.default(scopes=["https://www.googleapis.com/auth/cloud-platform"])
        credentials = credentials.with_token_uri(google_file()["token_uri"])
    call(anthropic.AnthropicVertex(project_id="p", region="us-east5", base_url=f"{MOCK}/v1", credentials=credentials))


class ToTheMock(RequestsTransport):
    """azure-identity insists on an https authority, and the mock speaks plain HTTP."""

    def send(self, request: HttpRequest, **options: object) -> HttpResponse:
        assert request.url.startswith(MOCK_AS_HTTPS), request.url
        request.url = request.url.replace(MOCK_AS_HTTPS, MOCK)
        return super().send(request, **options)


def foundry() -> None:
    os.environ["AZURE_AUTHORITY_HOST"] = MOCK_AS_HTTPS
    if "AZURE_CLIENT_SECRET" in os.environ:
        credential = EnvironmentCredential(transport=ToTheMock(), disable_instance_discovery=True)
    else:
        credential = WorkloadIdentityCredential(transport=ToTheMock())
    token = get_bearer_token_provider(credential, "https://cognitiveservices.azure.com/.default")
    call(anthropic.AnthropicFoundry(base_url=f"{MOCK}/anthropic", azure_ad_token_provider=token))


{task.__name__: task for task in [sign, verify, bedrock, vertex, foundry]}[TASK]()
