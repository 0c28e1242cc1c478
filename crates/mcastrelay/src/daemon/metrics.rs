//! Serves the status over HTTP, for Prometheus and for health checks.
//!
//! Its threads ask the relay as any program does, so a slow client holds up no packet.

use mcastrelay::client::Client;
use mcastrelay::{Time, prometheus};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::Builder;
use std::time::Instant;

const MAX_CLIENTS: usize = 32;
const MAX_REQUEST_BYTES: usize = 8 << 10;
const CLIENT_TIME: Time = Time::from_secs(3);

pub fn serve(address: SocketAddr, tap: &str) -> io::Result<()> {
    // Each client's thread holds a reference to the name, and so is counted.
    let (listener, tap) = (TcpListener::bind(address)?, Arc::<str>::from(tap));
    let accept = move || {
        for stream in listener.incoming() {
            match stream {
                Ok(mut stream) if Arc::strong_count(&tap) <= MAX_CLIENTS => {
                    let tap = tap.clone();
                    let _ = Builder::new().spawn(move || answer(&mut stream, &tap));
                }
                Ok(_) => {}
                // Out of descriptors, most likely.
                Err(_) => std::thread::sleep(CLIENT_TIME),
            }
        }
    };
    Builder::new().spawn(accept).map(drop)
}

/// Returns the method and the path of a request, or `None` if it is not HTTP.
fn read_request(stream: &mut TcpStream) -> io::Result<Option<(String, String)>> {
    let (deadline, mut bytes, mut length) =
        (Instant::now() + CLIENT_TIME, [0; MAX_REQUEST_BYTES], 0);
    loop {
        // A timeout of zero is an error, which ends the request as it should.
        stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        let count = stream.read(&mut bytes[length..])?;
        length += count;
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&bytes[..length]) {
            Ok(httparse::Status::Complete(_)) => {
                let path = request.path.and_then(|target| target.split('?').next());
                return Ok(request.method.map(Into::into).zip(path.map(Into::into)));
            }
            Ok(httparse::Status::Partial) if count > 0 => {}
            _ => return Ok(None),
        }
    }
}

fn page(path: &str, tap: &str) -> (&'static str, String) {
    if !["/metrics", "/health"].contains(&path) {
        return ("404 Not Found", "there are /metrics and /health\n".into());
    }
    match Client::connect(Some(tap)).and_then(|mut client| client.status(true)) {
        Err(error) => ("503 Service Unavailable", format!("{error:#}\n")),
        Ok(status) if path == "/metrics" => ("200 OK", prometheus::exposition(&status)),
        Ok(status) => match status.problem {
            Some(problem) => ("503 Service Unavailable", format!("{problem}\n")),
            None => ("200 OK", "ok\n".into()),
        },
    }
}

fn answer(stream: &mut TcpStream, tap: &str) -> io::Result<()> {
    let request = read_request(stream)?;
    let method = request.as_ref().map(|(method, _)| method.as_str());
    let (status, body) = match (&request, method) {
        (Some((_, path)), Some("GET" | "HEAD")) => page(path, tap),
        (Some(_), _) => ("405 Method Not Allowed", String::new()),
        (None, _) => ("400 Bad Request", String::new()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
        body.len()
    );
    stream.set_write_timeout(Some(CLIENT_TIME))?;
    stream.write_all((head + if method == Some("HEAD") { "" } else { &body }).as_bytes())
}
