"""Signs again, with botocore, the requests that an upstream received, and compares."""

import json
import re
import sys

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

signer = SigV4Auth(Credentials("KEYID", "sample-secret", "session"), "bedrock", "eu-west-1")
for got in json.loads(sys.argv[1]):
    headers = got["headers"]
    pattern = r"/eu-west-1/bedrock/aws4_request, SignedHeaders=(.*), Signature=(.*)"
    names, signature = re.search(pattern, headers["authorization"]).groups()
    signed = {name: headers[name] for name in names.split(";")}
    assert "host" in signed and signed["x-amz-security-token"] == "session"

    request = AWSRequest("POST", got["url"], signed, got["body"].encode())
    request.context["timestamp"] = headers["x-amz-date"]
    text = signer.string_to_sign(request, signer.canonical_request(request))
    assert signer.signature(text, request) == signature, got["url"]
