//! The monitor's loop: output, children and clients, in one `poll` without a timeout.

use std::{
    io::{ErrorKind, Read, Write},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::net::{UnixListener, UnixStream},
    },
    thread,
    time::Duration,
};

use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        signalfd::SignalFd,
        socket::{setsockopt, sockopt::SndBuf},
    },
    unistd::{self, Pid},
};

use super::{console::MainStreams, execute, protocol::*};
use crate::{child, layout::Layout, log, processes};

/// Followers and commands have lower bounds, so that they cannot crowd out a request to stop.
const MOST_CLIENTS: usize = 512;
const MOST_FOLLOWERS: usize = 256;
const MOST_COMMANDS: usize = 64;
/// More than any pipe holds. It ends the draining even if a writer could not be killed.
const LAST_OUTPUT: usize = 16 << 20;

pub struct Watch<'a> {
    layout: &'a Layout,
    listener: &'a UnixListener,
    children: SignalFd,
    streams: MainStreams,
    log: log::Writer,
    main: Pid,
    stop_signal: i32,
    clients: Vec<Client>,
    commands: Vec<Pid>,
}

struct Client {
    socket: UnixStream,
    request: Option<u8>,
}

/// Waits until one of the descriptors is readable or closed, and says which are.
pub fn readable(fds: &[Option<BorrowedFd>]) -> Vec<bool> {
    let mut polled: Vec<_> = fds.iter().flatten().map(|fd| PollFd::new(*fd, PollFlags::POLLIN)).collect();
    if poll(&mut polled, PollTimeout::NONE).is_err() {
        back_off();
    }
    let mut results = polled.iter().map(|fd| fd.any().unwrap_or(true));
    fds.iter().map(|fd| fd.is_some() && results.next() == Some(true)).collect()
}

/// Keeps a lasting shortage of memory or descriptors from becoming a busy loop.
fn back_off() {
    thread::sleep(Duration::from_millis(20));
}

impl<'a> Watch<'a> {
    pub fn new(
        layout: &'a Layout,
        listener: &'a UnixListener,
        children: SignalFd,
        streams: MainStreams,
        main: Pid,
        stop_signal: i32,
    ) -> Self {
        let log = log::Writer::new(layout.data.clone());
        Self { layout, listener, children, streams, log, main, stop_signal, clients: Vec::new(), commands: Vec::new() }
    }

    /// Returns the main process's exit code.
    pub fn until_exit(&mut self) -> i32 {
        loop {
            let listener = (self.clients.len() < MOST_CLIENTS).then(|| self.listener.as_fd());
            let mut fds = vec![Some(self.children.as_fd()), Some(self.streams.news()), listener];
            fds.extend(self.clients.iter().map(|client| Some(client.socket.as_fd())));
            let ready = readable(&fds);
            let [children, output, listener, ref clients @ ..] = ready[..] else { continue };

            if children && let Some(code) = self.reap() {
                return code;
            }
            if output && self.streams.copy_output(&mut self.log) > 0 {
                self.tell(OUTPUT, |request| request == FOLLOW);
            }
            for index in (0..clients.len()).rev().filter(|index| clients[*index]) {
                let client = self.clients.swap_remove(index);
                self.serve(client);
            }
            if listener {
                self.accept();
            }
        }
    }

    pub fn drain_output(&mut self) {
        let mut total = 0;
        while total < LAST_OUTPUT
            && let copied @ 1.. = self.streams.copy_last_output(&mut self.log)
        {
            total += copied;
        }
        // Followers need not wait for the syncs that precede the news of the end.
        if total > 0 {
            self.tell(OUTPUT, |request| request == FOLLOW);
        }
    }

    pub fn announce_end(&mut self) {
        self.tell(ENDED, |_| true);
    }

    pub fn sync_log(&self) {
        self.log.sync();
    }

    fn reap(&mut self) -> Option<i32> {
        let _ = self.children.read_signal();
        for (pid, code) in processes::reap() {
            if pid == self.main {
                return Some(code);
            }
            self.commands.retain(|command| *command != pid);
        }
        None
    }

    /// A client whose socket is full already has news waiting.
    fn tell(&mut self, event: u8, wants: fn(u8) -> bool) {
        for client in self.clients.iter_mut().filter(|client| client.request.is_some_and(wants)) {
            let _ = client.socket.write(&[event]);
        }
    }

    fn accept(&mut self) {
        match self.listener.accept() {
            Ok((socket, _)) => {
                // It cannot fail on an open socket.
                let _ = socket.set_nonblocking(true);
                // The least there is, as news that a follower has not read takes the kernel's memory.
                let _ = setsockopt(&socket, SndBuf, &0);
                self.clients.push(Client { socket, request: None });
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => back_off(),
        }
    }

    /// A client that has already made its request is readable only because it has hung up.
    fn serve(&mut self, Client { mut socket, request }: Client) {
        let mut message = [0; 2];
        if request.is_some() || !matches!(socket.read(&mut message), Ok(2)) {
            return;
        }
        let [_version, request] = message;
        let followers = self.clients.iter().filter(|client| client.request == Some(FOLLOW)).count();
        let accepted = match request {
            PING | WAIT | INPUT | TERMINAL => true,
            FOLLOW => followers < MOST_FOLLOWERS,
            ASK => self.signal(self.stop_signal),
            KILL => self.signal(libc::SIGKILL),
            EXECUTE if self.commands.len() < MOST_COMMANDS => {
                let monitor = unistd::getpid();
                match child::fork(&[socket.as_raw_fd()], || execute::serve(self.layout, monitor, &socket)) {
                    Ok(command) => return self.commands.push(command),
                    Err(_) => false,
                }
            }
            _ => false,
        };
        let answered = socket.write_all(&[VERSION, if accepted { ACCEPTED } else { REFUSED }]).is_ok();
        match request {
            WAIT | FOLLOW if answered && accepted => self.clients.push(Client { socket, request: Some(request) }),
            INPUT if answered => drop(self.streams.lend_input(&socket)),
            TERMINAL if answered => drop(self.streams.lend_terminal(&socket)),
            _ => {}
        }
    }

    fn signal(&self, signal: i32) -> bool {
        // SAFETY: the call takes no pointers. The wrapper in nix cannot send real-time signals.
        unsafe { libc::kill(self.main.as_raw(), signal) == 0 }
    }
}
