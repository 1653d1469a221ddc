//! Made-up jobs, and the verdicts on them.

use rtrace_hang::{
    Comm, Diagnosis, Direction, Frame, Job, Length, Match, Message, Need, Operation, Process, State, Text, Thread,
    Verdict, Wait,
};

fn operation(direction: Direction, peer: u32, tag: u32) -> Operation {
    Operation { direction, context: Some(0), peer: Match::Only(peer), tag: Match::Only(tag), is_internal: false }
}

fn wait(call: &str, need: Need) -> State {
    State::Waiting(Wait { call: call.into(), is_polling: false, is_certain: true, need })
}

fn receive(peer: u32) -> State {
    wait("MPI_Recv", Need::All(vec![operation(Direction::Receive, peer, 1)]))
}

fn send(peer: u32) -> State {
    wait("MPI_Send", Need::All(vec![operation(Direction::Send, peer, 1)]))
}

fn collective(call: &str) -> State {
    wait(call, Need::Collective { context: 0, synchronises: call != "MPI_Reduce" })
}

fn job(states: impl IntoIterator<Item = State>) -> Job {
    let states: Vec<_> = states.into_iter().collect();
    let size = states.len() as u32;
    let frame =
        |function: &str, line| Frame { function: function.into(), file: Some("a.c".into()), line, is_runtime: false };
    let process = |(rank, state)| {
        let stack = vec![frame("main", Some(1)), frame("step", Some(rank % 50))];
        Process { rank: Some((rank, size)), threads: vec![Thread { stack, state }], ..Process::default() }
    };
    Job { processes: (0..).zip(states).map(process).collect(), seconds: 2.0, is_whole: true, warnings: vec![] }
}

fn verdict(job: &Job) -> (Verdict, Vec<u32>) {
    let diagnosis = Diagnosis::of(job);
    (diagnosis.verdict, diagnosis.culprits)
}

fn barrier() -> State {
    collective("MPI_Barrier")
}

#[test]
fn a_cycle_is_blamed_and_those_behind_it_are_not() {
    assert_eq!(verdict(&job([barrier(), receive(2), receive(1), receive(0)])), (Verdict::Deadlock, vec![1, 2]));
    assert_eq!(verdict(&job([send(1), send(0), State::Computing])), (Verdict::Deadlock, vec![0, 1]));
    assert_eq!(verdict(&job([receive(0), State::Communicating])), (Verdict::Deadlock, vec![0]));
}

#[test]
fn the_few_ranks_in_another_collective_are_blamed() {
    let diagnosis = Diagnosis::of(&job([barrier(), barrier(), collective("MPI_Allreduce"), barrier()]));
    assert_eq!((diagnosis.verdict, diagnosis.culprits), (Verdict::Deadlock, vec![2]));
    assert!(diagnosis.hints[0].ends_with("rank 2 in MPI_Allreduce, but ranks 0-1,3 in MPI_Barrier"));
}

#[test]
fn a_chain_of_waits_ends_at_a_rank_that_computes_or_is_dead() {
    let mut job = job([receive(1), receive(2), State::Computing, State::Computing]);
    assert_eq!(verdict(&job), (Verdict::Waiting, vec![2]));
    job.processes.remove(2);
    assert!(Diagnosis::of(&job).explanation.ends_with("because rank 2 is dead."));
}

#[test]
fn what_may_still_end_is_no_deadlock() {
    let any = |peers: [u32; 2]| Need::Any(peers.map(|peer| operation(Direction::Receive, peer, 1)).into());
    let doubtful =
        State::Waiting(Wait { call: "MPI_Recv".into(), is_polling: false, is_certain: false, need: any([1, 1]) });
    let polling =
        State::Waiting(Wait { call: "MPI_Iprobe".into(), is_polling: true, is_certain: true, need: any([1, 1]) });
    let mut threaded = job([receive(1), receive(0)]);
    threaded.processes[0].threads.push(Thread { stack: vec![], state: State::Computing });
    let jobs = [
        job([send(1), receive(0)]),
        job([barrier(), barrier()]),
        job([collective("MPI_Reduce"), receive(0), State::Computing]),
        job([wait("MPI_Waitany", any([1, 2])), receive(0), State::Sleeping]),
        job([wait("MPI_Wait", Need::Unknown), receive(0)]),
        job([doubtful, receive(0)]),
        job([polling, receive(0), State::Computing]),
        threaded,
    ];
    for (nth, job) in jobs.iter().enumerate() {
        assert_eq!(verdict(job).0, Verdict::Waiting, "job {nth}");
    }
}

#[test]
fn the_receiver_names_a_send_that_its_sender_does_not_show() {
    let unknown = || wait("MPI_Wait", Need::All(vec![Operation::unknown(Direction::Send)]));
    let mut job = job([unknown(), receive(0)]);
    assert_eq!(verdict(&job).0, Verdict::Waiting);
    job.processes[1].unexpected = Some(vec![Message { context: 0, source: 0, tag: 7, sender_waits: true }]);
    let diagnosis = Diagnosis::of(&job);
    assert_eq!((diagnosis.verdict, diagnosis.waits[0].peer), (Verdict::Deadlock, Match::Only(1)));
    assert_eq!(diagnosis.hints, ["rank 1 waits for the tag 1, but rank 0 has sent it the tag 7"]);
}

#[test]
fn peers_are_translated_unless_two_communicators_look_the_same() {
    let partner = |rank| {
        wait("MPI_Recv", Need::All(vec![Operation { context: Some(5), ..operation(Direction::Receive, rank, 1) }]))
    };
    let mut job = job([State::Computing, partner(1), State::Computing, partner(0)]);
    for leaders in [[1, 2], [0, 0]] {
        for (rank, process) in (0..).zip(&mut job.processes) {
            process.comms =
                vec![Comm { context: 5, leader: leaders[rank as usize % 2], rank: rank / 2, size: 2, name: None }];
        }
        assert_eq!(
            verdict(&job),
            if leaders[0] > 0 { (Verdict::Deadlock, vec![1, 3]) } else { (Verdict::Waiting, vec![]) }
        );
    }
}

#[test]
fn ten_thousand_ranks_fit_one_screen() {
    const SIZE: u32 = 10_000;
    let ring = job((0..SIZE).map(|rank| send((rank + 1) % SIZE)));
    let scattered = job((0..SIZE).map(|rank| receive(rank * 7919 % SIZE)));
    let late = job((0..SIZE).map(|rank| if rank % 2 == 0 { barrier() } else { State::Computing }));
    for job in [&ring, &scattered, &late] {
        let Text(lines) = Text::of(&Diagnosis::of(job), Length::OneScreen);
        assert!(lines.len() <= 40, "{}", lines.join("\n"));
    }
    let text = Text::of(&Diagnosis::of(&ring), Length::OneScreen).0.join("\n");
    assert!(text.contains("0-9998  MPI_Send: send to its own rank + 1, tag 1, on MPI_COMM_WORLD"), "{text}");
}

#[test]
fn the_root_of_a_reduction_is_deadlocked_only_if_it_has_asked_for_data() {
    let mut job = job([collective("MPI_Reduce"), barrier(), barrier()]);
    assert_eq!(verdict(&job).0, Verdict::Waiting);
    job.processes[0].pending.push(Operation { is_internal: true, ..operation(Direction::Receive, 1, 0) });
    assert_eq!(verdict(&job), (Verdict::Deadlock, vec![0]));
}
