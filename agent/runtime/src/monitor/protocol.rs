//! What a monitor speaks on its socket, version 1.
//!
//! Whoever starts a container binds the socket and hands it to the monitor. So there is no moment at which a start
//! is under way and the socket refuses, and a socket that refuses or hangs up means that the monitor is gone.
//!
//! A client sends two bytes: its version and a request. Once the program runs, the monitor answers with two: its
//! version and `+`, or `-` if it does not know the request or is too busy. A newer client may meet an older monitor.
//!
//! | Request | After the answer |
//! |---|---|
//! | `p` ping | Nothing |
//! | `a` ask, `k` kill | Nothing; the signal has been sent |
//! | `w` wait | `e` once the exit is recorded. The connection closes when the monitor has cleaned up |
//! | `f` follow | The same, and `o` when the log has grown, unless many are unread |
//! | `x` execute | The client sends `{"argv":[…],"timeout_ms":N}` and a newline. The monitor sends `{"Ok":{"code":N or null,"text":[BYTE…]}}` or `{"Err":{"Start" or "Config" or "System":MESSAGE}}`, and closes. Hanging up kills the command |

use serde::{Deserialize, Serialize};

pub const VERSION: u8 = 1;
pub const SOCKET: &str = "monitor.sock";

pub const PING: u8 = b'p';
pub const ASK: u8 = b'a';
pub const KILL: u8 = b'k';
pub const WAIT: u8 = b'w';
pub const FOLLOW: u8 = b'f';
pub const EXECUTE: u8 = b'x';

pub const ACCEPTED: u8 = b'+';
pub const REFUSED: u8 = b'-';
pub const OUTPUT: u8 = b'o';
pub const ENDED: u8 = b'e';

/// Of a JSON message in either direction.
pub const LONGEST_MESSAGE: u64 = 4 << 20;

#[derive(Serialize, Deserialize)]
pub struct Execute {
    pub argv: Vec<String>,
    pub timeout_ms: u64,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Error, Output};

    #[test]
    fn messages_keep_the_form_of_version_1() {
        let request = Execute { argv: vec!["a".into()], timeout_ms: 5 };
        assert_eq!(serde_json::to_string(&request).unwrap(), r#"{"argv":["a"],"timeout_ms":5}"#);
        for (text, reply) in [
            (r#"{"Ok":{"code":null,"text":[104]}}"#, Ok(Output { code: None, text: b"h".into() })),
            (r#"{"Err":{"Start":"no"}}"#, Err(Error::Start("no".into()))),
        ] {
            assert_eq!(serde_json::from_str::<Result<Output, Error>>(text).unwrap(), reply);
        }
    }
}
