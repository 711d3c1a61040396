//! Runs one command in a container, in a fork of its monitor that lives as long as the command.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    time::{Duration, Instant},
};

use nix::{poll::PollTimeout, unistd::Pid};

use super::{
    protocol::{ACCEPTED, Execute, LONGEST_MESSAGE, VERSION},
    watch::readable,
};
use crate::{Error, Output, child, context::Context, layout::Layout, processes};

const KEPT_OUTPUT: usize = 10 << 10;

pub fn serve(layout: &Layout, monitor: Pid, mut client: &UnixStream) {
    child::die_with(monitor);
    let reply = read_request(client).and_then(|request| run(layout, request, client));
    // What a finished command left in the background goes on, as part of the container.
    if !matches!(reply, Ok(Output { code: Some(_), .. })) {
        processes::kill_descendants();
    }
    let _ = client.write_all(&serde_json::to_vec(&reply).unwrap_or_default());
}

fn read_request(mut client: &UnixStream) -> Result<Execute, Error> {
    let mut line = Vec::new();
    (client.set_nonblocking(false))
        .and_then(|()| client.write_all(&[VERSION, ACCEPTED]))
        .and_then(|()| BufReader::new(client.take(LONGEST_MESSAGE)).read_until(b'\n', &mut line))
        .cannot("receive the command")?;
    serde_json::from_slice(&line).cannot("decode the command")
}

fn run(layout: &Layout, request: Execute, client: &UnixStream) -> Result<Output, Error> {
    let children = processes::adopt_descendants()?;
    // Our own copy of the writing end keeps the pipe from reading as closed for ever after.
    let (mut output, into_output) = super::output_pipe()?;
    let command = super::launch_beside(layout, request.argv, into_output.try_clone().cannot("copy the output pipe")?)?;
    let (started, timeout) = (Instant::now(), Duration::from_millis(request.timeout_ms));

    let mut text = Vec::new();
    let code = loop {
        let left = timeout.saturating_sub(started.elapsed());
        let wait = PollTimeout::try_from(left.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX);
        let ready = readable(&[Some(client.as_fd()), Some(children.as_fd()), Some(output.as_fd())], wait);
        let _ = children.read_signal();
        if let Some((_, code)) = processes::reap().find(|(pid, _)| *pid == command) {
            break Some(code);
        }
        if left.is_zero() || ready[0] {
            break None;
        }
        collect(&mut output, &mut text);
    };
    while text.len() < KEPT_OUTPUT && collect(&mut output, &mut text) {}
    Ok(Output { code, text })
}

fn collect(output: &mut File, text: &mut Vec<u8>) -> bool {
    let mut piece = [0; 8192];
    let length = output.read(&mut piece).unwrap_or(0);
    text.extend_from_slice(&piece[..length.min(KEPT_OUTPUT - text.len())]);
    length > 0
}
