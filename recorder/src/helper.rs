//! The recorder's end of the line to its helper.

pub use rtrace_daemon::protocol::Site;

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::socket::{getsockopt, sockopt::PeerCredentials},
    unistd::Pid,
};
use parking_lot::Mutex;
use rtrace_daemon::{
    Wire,
    protocol::{self, Reply, Request, Setting},
    requirements::is_privileged,
    socket_path,
};
use rtrace_probes::layout::{Binding, BindingFrame, Bindings, Counters, FileKey, Library, Plan};
use std::{
    fs::File,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::PathBuf,
    sync::Arc,
};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

pub const LOST: &str = "the helper was killed, or the daemon has stopped";

#[derive(Debug, thiserror::Error)]
#[error(
    "probes need root, and no daemon listens on {0}; run rtrace with sudo, and the job still runs as you, or ask an \
     administrator to start `rtrace daemon`"
)]
pub struct NoDaemon(PathBuf);

#[derive(Clone)]
pub struct Helper(Arc<Mutex<Wire>>);

impl Helper {
    /// Starts one, or has the daemon do so. The calling process must have one thread.
    pub fn find() -> Result<Self> {
        let socket = if is_privileged() { rtrace_daemon::spawn()? } else { connect()? };
        Ok(Self(Arc::new(Mutex::new(Wire::new(socket, u32::MAX)))))
    }

    pub fn exchange(
        &self,
        request: &impl serde::Serialize,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<(Reply, Vec<OwnedFd>)> {
        let wire = self.0.lock();
        // A refusal may have come before the request, and says more than the broken pipe.
        if let Err(error) = wire.send(request, descriptors) {
            ensure!(error.is::<rustix::io::Errno>() || error.is::<std::io::Error>(), error);
        }
        match wire.receive()?.context(LOST)? {
            (Reply::Refused(why), _) => bail!(why),
            answer => Ok(answer),
        }
    }

    pub fn call(&self, request: &Request) -> Result<Reply> {
        self.exchange(request, &[]).map(|(reply, _)| reply)
    }

    /// If the helper has gone, its socket for events tells so.
    pub fn send(&self, request: &Request) {
        _ = self.0.lock().send(request, &[]);
    }

    pub fn bytes(&self, request: &Request) -> Result<Vec<u8>> {
        let Reply::Bytes(bytes) = self.call(request)? else { bail!(LOST) };
        Ok(bytes)
    }

    /// Returns when the helper has closed its end.
    pub fn await_end(&self) {
        while let Ok(Some(_)) = self.0.lock().receive::<Reply>() {}
    }
}

fn connect() -> Result<UnixStream> {
    let path = socket_path();
    let socket = UnixStream::connect(&path).map_err(|_| NoDaemon(path.clone()))?;
    ensure!(
        getsockopt(&socket, PeerCredentials)?.uid() == 0,
        "{} is not root's, and so not the daemon",
        path.display()
    );
    Ok(socket)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Every process that maps the file.
    Everyone,
    Process(Pid),
}

pub struct Program(Helper, protocol::Program);

pub struct Programs {
    pub enter: Program,
    pub leave: Program,
    pub site: Program,
    pub runtime: Program,
    /// In the first kernels with these links, one for a process covers only its first thread.
    pub filters_by_process: bool,
    /// Each probe takes long to come out again.
    pub are_single: bool,
}

impl Programs {
    pub fn new(helper: &Helper, opened: &protocol::Opened) -> Self {
        let all =
            [protocol::Program::Enter, protocol::Program::Leave, protocol::Program::Site, protocol::Program::Runtime];
        let [enter, leave, site, runtime] = all.map(|program| Program(helper.clone(), program));
        Self {
            enter,
            leave,
            site,
            runtime,
            filters_by_process: opened.filters_by_process,
            are_single: opened.has_single_probes,
        }
    }
}

impl Program {
    pub fn attach(&self, file: &File, sites: &[Site], scope: Scope) -> Result<Link> {
        self.link(file, sites, scope, false)
    }

    /// Each site must have the return address on top of the stack.
    pub fn attach_on_return(&self, file: &File, sites: &[Site], scope: Scope) -> Result<Link> {
        self.link(file, sites, scope, true)
    }

    fn link(&self, file: &File, sites: &[Site], scope: Scope, on_return: bool) -> Result<Link> {
        let pid = if let Scope::Process(pid) = scope { Some(pid.as_raw()) } else { None };
        let request = Request::Link { program: self.1, on_return, pid, sites: sites.into() };
        let (Reply::Linked(id), _) = self.0.exchange(&request, &[file.as_fd()])? else { bail!(LOST) };
        Ok(Link(self.0.clone(), id))
    }
}

/// It stays until it is closed, its process starts another program, or the recording ends. One for a process that had
/// ended has no id.
#[must_use]
pub struct Link(Helper, Option<u64>);

/// Returns when their probes are out.
pub fn close(links: Vec<Link>) {
    if let Some(Link(helper, _)) = links.first() {
        _ = helper.call(&Request::Close { links: links.iter().filter_map(|link| link.1).collect(), wait: true });
    }
}

pub fn close_later(links: Vec<Link>) {
    if let Some(Link(helper, _)) = links.first() {
        helper.send(&Request::Close { links: links.iter().filter_map(|link| link.1).collect(), wait: false });
    }
}

/// What the probes are told.
pub struct Control(pub Helper);

impl Control {
    pub fn set(&mut self, setting: Setting) {
        self.0.send(&Request::Set(setting));
    }

    pub fn counters(&self) -> Result<Counters> {
        Counters::read_from_bytes(&self.0.bytes(&Request::Counters)?).ok().context(LOST)
    }

    pub fn set_plan(&mut self, call: u16, plan: Plan) {
        self.set(Setting::Plan { call, plan: plan.as_bytes().into() });
    }

    pub fn set_library(&mut self, id: u16, library: Library) {
        self.set(Setting::Library { id, library: library.as_bytes().into() });
    }

    /// Mapping this file will no longer stop a thread.
    pub fn clear_file(&mut self, file: FileKey) {
        self.set(Setting::ClearFile(file.as_bytes().into()));
    }

    /// With `None` the probes ask about the address again.
    pub fn set_watch(&mut self, pid: Pid, address: u64, has_probe: Option<bool>) {
        self.set(Setting::Watch { pid: pid.as_raw(), address, has_probe });
    }

    pub fn set_binding_frames(&mut self, frames: impl Iterator<Item = (u64, BindingFrame)>) {
        self.set(Setting::BindingFrames(frames.map(|(key, frame)| (key, zerocopy::transmute!(frame))).collect()));
    }

    pub fn set_bindings(&mut self, pid: Pid, mapped: &[Binding]) {
        let mut all = Bindings::new_zeroed();
        all.all.iter_mut().zip(mapped).for_each(|(to, binding)| *to = *binding);
        let bindings = if mapped.is_empty() { vec![] } else { all.as_bytes().into() };
        self.set(Setting::Bindings { pid: pid.as_raw(), bindings });
    }
}
