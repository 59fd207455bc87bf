//! A small HTTP server on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};

pub(crate) struct Server {
    /// `127.0.0.1:PORT`.
    pub(crate) address: String,
    requests: Receiver<String>,
}

pub(crate) trait Client: Read + Write + Send {}
impl<T: Read + Write + Send> Client for T {}

impl Server {
    /// Gives these answers in turn, and the last from then on.
    pub(crate) fn answering(answers: &[Vec<u8>]) -> Self {
        let (answers, mut next) = (answers.to_vec(), 0);
        Self::start(
            |client| Box::new(client),
            move |client| {
                let _ = client.write_all(&answers[next]);
                next = (next + 1).min(answers.len() - 1);
            },
        )
    }

    /// `wrap` may put TLS on a connection, and `answer` is called once the request is read.
    pub(crate) fn start(
        wrap: impl Fn(TcpStream) -> Box<dyn Client> + Send + 'static,
        mut answer: impl FnMut(&mut dyn Client) + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (log, requests) = mpsc::channel();
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten().map(wrap) {
                let _ = log.send(read_head(&mut client));
                answer(&mut client);
            }
        });
        Self { address, requests }
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}/", self.address)
    }

    /// The heads, in lower case, of the requests since the last call.
    pub(crate) fn requests(&self) -> Vec<String> {
        self.requests.try_iter().collect()
    }
}

pub(crate) fn read_head(client: &mut dyn Client) -> String {
    let lines = BufReader::new(client).lines().map_while(Result::ok);
    lines.take_while(|line| !line.is_empty()).map(|line| line.to_lowercase() + "\n").collect()
}

/// `head` is a status, and any header lines after it.
pub(crate) fn answer(head: &str, body: &[u8]) -> Vec<u8> {
    let head = format!("HTTP/1.1 {head}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}
