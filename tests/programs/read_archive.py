"""Prints the number of events that OTF2's Python reader finds in an archive."""

import sys

import otf2

with otf2.reader.open(sys.argv[1]) as trace:
    print(sum(1 for _ in trace.events))
