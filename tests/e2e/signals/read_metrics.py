"""Reads a scrape with Prometheus's own strict parser, and prints the names of its families."""

import sys

from prometheus_client.openmetrics.parser import text_string_to_metric_families

for family in text_string_to_metric_families(sys.argv[1]):
    print(family.name + {"counter": "_total", "info": "_info"}.get(family.type, ""))
