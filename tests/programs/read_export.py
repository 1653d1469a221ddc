"""Prints an export as JSON, as its format's own reader sees it. usage: read_export.py parquet|perfetto PATH"""

import json
import sys
from collections import Counter
from pathlib import Path


def parquet(folder):
    from pyarrow.parquet import ParquetFile

    return {path.stem: ParquetFile(path).read().to_pylist() for path in folder.iterdir()}


def perfetto(path):
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

    trace = Trace.FromString(path.read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size, "some fields are not Perfetto's"
    names = {name.iid: name.name for packet in trace.packet for name in packet.interned_data.event_names}
    tracks = {packet.track_descriptor.uuid: packet.track_descriptor for packet in trace.packet}
    slices, depths, counters, starts, ends = Counter(), Counter(), {}, {}, {}
    for packet in (packet for packet in trace.packet if packet.HasField("track_event")):
        event, track = packet.track_event, tracks[packet.track_event.track_uuid]
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            slices[names[event.name_iid]] += 1
        if event.type == TrackEvent.TYPE_COUNTER and track.HasField("counter"):
            counters[track.name] = max(event.double_counter_value, counters.get(track.name, 0))
        depths[track.uuid] += (event.type == TrackEvent.TYPE_SLICE_BEGIN) - (event.type == TrackEvent.TYPE_SLICE_END)
        starts.update(dict.fromkeys(event.flow_ids, packet.timestamp))
        ends.update(dict.fromkeys(event.terminating_flow_ids, packet.timestamp))
    assert not any(depths.values()), "a slice has no end"
    assert starts.keys() == ends.keys() and all(starts[flow] <= ends[flow] for flow in starts)
    return {"slices": slices, "flows": len(starts), "counters": counters}


print(json.dumps({"parquet": parquet, "perfetto": perfetto}[sys.argv[1]](Path(sys.argv[2]))))
