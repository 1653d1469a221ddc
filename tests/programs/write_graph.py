"""Writes seven tasks on two workers to the folder `out`, with OTF2's own writer. Times are milliseconds."""

import otf2
from otf2.enums import ParameterType, RegionRole, Type

# By worker: id, name, start, end, predecessors, and the spans of the iterations.
WORKERS = [
    [
        (1, "</script><b>", 0, 10, [], []),
        (2, "step", 10, 20, [1], []),
        (3, "step", 20, 30, [1], []),
        (4, "step", 30, 40, [2], []),
        (5, "step", 40, 50, [3], []),
        (7, '=1+"2",\x1b[2J', 80, 100, [5, 6], []),
    ],
    [(6, "step", 25, 75, [1], [(30, 40), (40, 70)])],
]

with otf2.writer.open("out", timer_resolution=1000) as archive:
    define = archive.definitions
    process = define.location_group("app", system_tree_parent=define.system_tree_node("host"))
    task_id = define.attribute("TaskId", type=Type.UINT64)
    predecessor = define.parameter("Predecessor", parameter_type=ParameterType.UINT64)
    iteration = define.region("iteration", region_role=RegionRole.LOOP)
    for number, tasks in enumerate(WORKERS):
        worker = archive.event_writer(f"worker {number}", group=process)
        for task, name, start, end, after, iterations in tasks:
            region = define.region(name, region_role=RegionRole.TASK)
            worker.enter(start, region, {task_id: task})
            for other in after:
                worker.parameter_unsigned_int(start, predecessor, other)
            for first, last in iterations:
                worker.enter(first, iteration)
                worker.leave(last, iteration)
            worker.leave(end, region)
