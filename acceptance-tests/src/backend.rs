//! An instance behind Traefik that tells who it is.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Answers with its name, and for any path but `/` with that too. It has no `/missing`.
pub struct Backend {
    pub port: u16,
    is_dropped: Arc<AtomicBool>,
}

impl Backend {
    pub fn start(name: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let backend = Self { port: listener.local_addr().unwrap().port(), is_dropped: Arc::default() };
        let (name, is_dropped) = (name.to_string(), backend.is_dropped.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !is_dropped.load(Ordering::Relaxed)) {
                answer(&name, &stream);
            }
        });
        backend
    }
}

fn answer(name: &str, mut stream: &TcpStream) {
    let head = Vec::from_iter(BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
    let path = head.first().and_then(|line| line.split([' ', '?']).nth(1)).unwrap_or_default();
    let status = if path == "/missing" { "404 Not Found" } else { "200 OK" };
    let body = format!("{name}{}", path.trim_end_matches('/'));
    let response = format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    _ = stream.write_all(response.as_bytes());
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.is_dropped.store(true, Ordering::Relaxed);
        _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}
