"""Counts the samples in the archive `out` or in one of its exports, and those whose stacks have `long_step`."""

import json
import sys


def outwards(frame, caller_of):
    while frame is not None:
        yield frame
        frame = caller_of(frame)


def from_otf2():
    import otf2

    with otf2.reader.open("out/traces.otf2") as trace:
        for _, event in trace.events:
            if isinstance(event, otf2.events.ParameterUnsignedInt) and event.parameter.name.startswith("Sample: "):
                (context,) = event.attributes.values()
                yield [frame.region.name for frame in outwards(context, lambda frame: frame.parent)]


def from_parquet():
    from pyarrow import parquet

    stacks = {row["stack"]: row for row in parquet.read_table("tables/stacks.parquet").to_pylist()}
    for sample in parquet.read_table("tables/samples.parquet").to_pylist():
        yield [frame["function"] for frame in outwards(stacks[sample["stack"]], lambda row: stacks.get(row["caller"]))]


def from_perfetto():
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

    with open("trace", "rb") as file:
        packets = Trace.FromString(file.read()).packet
    interned = packets[0].interned_data
    names = {name.iid: name.str.decode() for name in interned.function_names}
    frames = {frame.iid: names[frame.function_name_id] for frame in interned.frames}
    stacks = {stack.iid: [frames[frame] for frame in stack.frame_ids] for stack in interned.callstacks}
    return [stacks[packet.perf_sample.callstack_iid] for packet in packets if packet.HasField("perf_sample")]


stacks = list({"otf2": from_otf2, "parquet": from_parquet, "perfetto": from_perfetto}[sys.argv[1]]())
print(json.dumps({"samples": len(stacks), "in_long_step": sum("long_step" in stack for stack in stacks)}))
