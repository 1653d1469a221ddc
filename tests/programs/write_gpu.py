"""Writes a process with a GPU to the folder `out`, in Score-P's layout and with OTF2's own writer. Times are milliseconds."""

import otf2
from otf2.enums import GroupType, LocationGroupType, LocationType, Paradigm, RegionRole

# Each step of 100 ms has these calls on the host, and one copy and one kernel on the stream.
CALLS = [("load_batch", 0, 60), ("cudaMemcpy", 60, 70), ("cudaLaunchKernel", 70, 72), ("cudaDeviceSynchronize", 72, 100)]
COPY, KERNEL = (61, 69), (73, 99)

with otf2.writer.open("out", timer_resolution=1000) as archive:
    define = archive.definitions
    node = define.system_tree_node("host")
    process = define.location_group("app", system_tree_parent=node)
    context = define.location_group(
        "CUDA Context 1",
        location_group_type=LocationGroupType.ACCELERATOR,
        system_tree_parent=define.system_tree_node("0", class_name="CUDA Device", parent=node),
        creating_location_group=process,
    )
    locations = [define.location("Master thread", group=process), define.location("CUDA[0:7]", type=LocationType.ACCELERATOR_STREAM, group=context)]
    define.group("all", group_type=GroupType.COMM_LOCATIONS, paradigm=Paradigm.CUDA, members=locations)
    members = define.group("members", group_type=GroupType.COMM_GROUP, paradigm=Paradigm.CUDA, members=[0, 1])
    window = define.rma_win("CUDA_WINDOW", comm=define.comm("CUDA", group=members))
    host, stream = map(archive.event_writer_from_location, locations)
    kernel = define.region("_Z5trainPf", paradigm=Paradigm.CUDA)
    for step in range(0, 300, 100):
        for name, start, end in CALLS:
            role, paradigm = (RegionRole.WRAPPER, Paradigm.CUDA) if name.startswith("cuda") else (RegionRole.FUNCTION, Paradigm.COMPILER)
            region = define.region(name, region_role=role, paradigm=paradigm)
            host.enter(step + start, region)
            host.leave(step + end, region)
        stream.rma_get(step + COPY[0], window, 0, 80_000_000, 42)
        stream.rma_op_complete_blocking(step + COPY[1], window, 42)
        stream.enter(step + KERNEL[0], kernel)
        stream.leave(step + KERNEL[1], kernel)
