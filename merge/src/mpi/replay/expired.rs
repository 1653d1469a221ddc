//! Goes on counting where a checkpoint of `--last` has left off.

use super::state::Replay;
use rtrace_spool::checkpoint::ProcessState;

impl<'a> Replay<'a> {
    pub fn resume(&mut self, state: Option<&'a ProcessState>) {
        self.expired = state.map_or(&[], |state| &state.collectives);
    }

    /// Counts those that came before the call that began at `time`.
    #[cold]
    pub fn count_expired_collectives(&mut self, time: u64) {
        let (due, later) = self.expired.split_at(self.expired.partition_point(|expired| expired.after < time));
        for expired in due {
            let Some(comm) = self.objects.comms.iter_mut().rfind(|comm| comm.key() == expired.comm) else { continue };
            // A damaged count must not overflow.
            comm.collectives = comm.collectives.saturating_add(expired.count).min(1 << 62);
            comm.expired_collectives = comm.collectives;
        }
        self.expired = later;
    }

    pub fn receive_of(&self, request: u64) -> Option<usize> {
        self.requests.receive_of(request)
    }
}
