//! A service that does to one socket whatever each line on a control connection says.
//!
//! It is compiled on its own with `rustc`, so it uses the standard library only.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use std::time::Duration;

pub(crate) const PORT: u16 = 7000;

pub(crate) fn main() -> io::Result<()> {
    for control in TcpListener::bind(("0.0.0.0", PORT))?.incoming() {
        let control = control?;
        std::thread::spawn(move || obey(control));
    }
    Ok(())
}

fn obey(mut control: TcpStream) -> io::Result<()> {
    let mut puppet = Puppet::default();
    for line in BufReader::new(control.try_clone()?).lines() {
        let line = line?;
        let (verb, object) = line.split_once(' ').unwrap_or((&line, ""));
        let answer = puppet.act(verb, object).unwrap_or_else(|error| format!("{:?}", error.kind()));
        control.write_all(format!("{answer}\n").as_bytes())?;
    }
    Ok(())
}

#[derive(Default)]
struct Puppet {
    listener: Option<TcpListener>,
    stream: Option<TcpStream>,
    datagrams: Option<UdpSocket>,
    patience: Option<Duration>,
}

impl Puppet {
    fn act(&mut self, verb: &str, object: &str) -> io::Result<String> {
        let unset = || io::Error::from(io::ErrorKind::NotConnected);
        let mut buffer = [0; 4096];
        let text = |bytes: &[u8]| format!("got {}", String::from_utf8_lossy(bytes).replace("\r\n", "|"));
        match verb {
            "patience" => self.patience = object.parse().ok().map(Duration::from_millis),
            "listen" => self.listener = Some(TcpListener::bind(object)?),
            "accept" => self.stream = Some(self.listener.as_ref().ok_or_else(unset)?.accept()?.0),
            "connect" => {
                let address = object.to_socket_addrs()?.next().ok_or_else(unset)?;
                let patience = self.patience.unwrap_or(Duration::from_secs(120));
                self.stream = Some(TcpStream::connect_timeout(&address, patience)?);
            }
            "close" => self.stream = None,
            "bind" => self.datagrams = Some(UdpSocket::bind(object)?),
            "throw" => drop(self.datagrams.as_ref().ok_or_else(unset)?.send_to(b"ball", object)?),
            "catch" => {
                let length = self.datagrams.as_ref().ok_or_else(unset)?.recv(&mut buffer)?;
                return Ok(text(&buffer[..length]));
            }
            _ => {
                let mut stream = self.stream.as_ref().ok_or_else(unset)?;
                stream.set_read_timeout(self.patience)?;
                match verb {
                    "send" => stream.write_all(object.replace('|', "\r\n").as_bytes())?,
                    "shut" => stream.shutdown(Shutdown::Write)?,
                    // Closing over unread bytes sends a reset.
                    "reset" => {
                        stream.peek(&mut buffer)?;
                        self.stream = None;
                    }
                    _ => {
                        let length = stream.read(&mut buffer)?;
                        return Ok(if length == 0 { "end".into() } else { text(&buffer[..length]) });
                    }
                }
            }
        }
        Ok("ok".into())
    }
}
