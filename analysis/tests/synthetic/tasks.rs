//! The figures of a task graph.

use crate::builder::*;

/// Task 1 comes before 2 and 3, and those come before 4. Task 3 is the longer, but task 2 ends later.
pub fn diamond() -> [Thread; 2] {
    [
        rank().task(1, "split", 0..10, &[]).task(2, "left", 50..70, &[1]).task(4, "join", 80..100, &[2, 3]),
        thread().enter_task(3, "right", 10, &[1]).iteration(10..20).iteration(20..40).leave(50),
    ]
}

#[test]
fn the_bounds_follow_from_the_work_and_from_the_longest_path() {
    let tasks = report(diamond()).tasks.unwrap();
    assert_eq!((tasks.count, tasks.dependencies, tasks.iterations), (4, 4, 2));
    // Two workers share 90 of work. The longest path is 1, 3, 4.
    let times = [tasks.span_seconds, tasks.area_bound_seconds, tasks.critical_path_bound_seconds];
    assert_eq!((times.map(ms), percent(tasks.idle_share)), ([100.0, 45.0, 70.0], 55.0));
}

#[test]
fn the_last_chain_follows_the_predecessor_that_ended_last() {
    let chain = report(diamond()).tasks.unwrap().last_chain;
    assert_eq!(chain.iter().map(|task| task.id).collect::<Vec<_>>(), [1, 2, 4]);
}

#[test]
fn a_worker_has_its_idle_share_and_its_means() {
    let worker = &report(diamond()).tasks.unwrap().workers[1];
    assert_eq!((&*worker.name, worker.tasks, percent(worker.idle_share)), ("rank 0, thread", 1, 60.0));
    assert_eq!((worker.task_size, ms(worker.task_seconds), ms(worker.iteration_seconds)), (2.0, 40.0, 15.0));
}

#[test]
fn a_task_inside_another_does_not_make_its_worker_busier() {
    let worker =
        rank().enter_task(1, "outer", 0, &[]).task(2, "inner", 10..30, &[]).leave(40).task(3, "last", 90..100, &[]);
    assert_eq!(percent(report([worker]).tasks.unwrap().idle_share), 50.0);
}

#[test]
fn an_outlier_is_longer_than_the_upper_fence_of_its_name() {
    // Among 10, 12, 14, 16 and one longer time, Q1 is 12 and Q3 is 16. So the fence is at 22.
    let outliers = |longest: u64| {
        let add = |worker: Thread, (id, length): (u64, u64)| worker.task(id, "gemm", 100 * id..100 * id + length, &[]);
        let worker = (1..).zip([10, 12, 14, 16, longest]).fold(rank(), add).task(6, "other", 600..900, &[]);
        report([worker]).tasks.unwrap().outliers.iter().map(|task| task.id).collect::<Vec<_>>()
    };
    assert_eq!((outliers(22), outliers(23)), (vec![], vec![5]));
}

#[test]
fn dependencies_on_unknown_or_later_tasks_are_ignored() {
    let tasks = report([rank().task(1, "first", 0..10, &[1, 2, 9]).task(2, "second", 10..30, &[1])]).tasks.unwrap();
    assert_eq!((tasks.dependencies, ms(tasks.critical_path_bound_seconds)), (1, 30.0));
}
