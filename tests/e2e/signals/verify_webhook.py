"""Verifies a delivery with the official library."""

import json
import sys

from standardwebhooks import Webhook

secret, body, headers = sys.argv[1:]
Webhook(secret).verify(body, json.loads(headers))
