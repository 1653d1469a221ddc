//! Orders from other threads for the one that owns the probes.

use crate::{Membership, fast::ControlBlock};
use anyhow::{Context, Result};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::unistd::Pid;
use rtrace_spool::Metadata;
use std::{
    os::fd::{AsFd, BorrowedFd},
    sync::{
        Arc,
        mpsc::{Receiver, Sender, channel},
    },
};

pub enum Order {
    DropFunctions(Vec<u32>),
    Switch {
        on: bool,
        done: Sender<()>,
    },
    /// A process that waits to start is to be part of the job.
    Admit {
        pid: Pid,
        done: Sender<()>,
    },
    State(Metadata),
    /// Nothing more can be kept.
    Stop,
}

/// Steers a recording while it runs.
#[derive(Clone)]
pub struct Remote {
    orders: Sender<Order>,
    bell: Arc<EventFd>,
    control_block: Option<Arc<ControlBlock>>,
}

pub struct Orders {
    orders: Receiver<Order>,
    bell: Arc<EventFd>,
}

pub fn connect(control_block: Option<Arc<ControlBlock>>) -> Result<(Remote, Orders)> {
    let bell = Arc::new(EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC)?);
    let (sender, receiver) = channel();
    Ok((Remote { orders: sender, bell: bell.clone(), control_block }, Orders { orders: receiver, bell }))
}

impl Remote {
    /// Returns once the switch has taken effect.
    pub fn switch(&self, on: bool) -> Result<()> {
        let (done, wait) = channel();
        self.send(Order::Switch { on, done });
        wait.recv().ok().context("the recording has ended")?;
        self.control_block.iter().for_each(|control_block| control_block.note_switch());
        Ok(())
    }

    /// For `Job::Coming`. Returns once the process may start, which it does untraced if the recording has ended.
    pub fn admit(&self, pid: Pid) {
        let (done, wait) = channel();
        self.send(Order::Admit { pid, done });
        _ = wait.recv();
    }

    /// More of the job's hosts may be known than at the start.
    pub fn restate(&self, membership: Membership) {
        self.send(Order::State(membership.into()));
    }

    pub(crate) fn drop_functions(&self, functions: Vec<u32>) {
        self.send(Order::DropFunctions(functions));
    }

    pub(crate) fn stop(&self) {
        self.send(Order::Stop);
    }

    /// An order that comes after the end needs no carrying out.
    fn send(&self, order: Order) {
        _ = self.orders.send(order);
        _ = self.bell.write(1);
    }
}

impl Orders {
    pub fn take(&self) -> Vec<Order> {
        _ = self.bell.read();
        self.orders.try_iter().collect()
    }
}

impl AsFd for Orders {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}
