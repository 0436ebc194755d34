"""Stand in for the service that delivers webhooks."""

import argparse
import sys
import time
from http.client import HTTPConnection

from signing import read_secret, sign

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("delivery", help="the delivery's id")
parser.add_argument("body", help="its JSON")
parser.add_argument("--port", type=int, default=8000)
given = parser.parse_args()

timestamp, body = str(int(time.time())), given.body.encode()
signature = sign(read_secret(), given.delivery, timestamp, body)
headers = {"Webhook-Id": given.delivery, "Webhook-Timestamp": timestamp, "Webhook-Signature": signature}
connection = HTTPConnection("127.0.0.1", given.port, timeout=30)
try:
    connection.request("POST", "/webhook", body, headers)
    response = connection.getresponse()
except OSError as error:
    sys.exit(f"cannot reach the receiver on port {given.port}: {error}")
print(response.status, response.read().decode())
sys.exit(response.status >= 300)
