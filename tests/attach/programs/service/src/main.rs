//! An HTTP service on loopback that keeps a little of each request. Run it with a port.

use std::sync::Mutex;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

static SEEN: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

#[inline(never)]
fn remember(request: &[u8]) {
    SEEN.lock().unwrap().push(request.to_vec());
}

async fn answer(mut client: TcpStream) -> std::io::Result<()> {
    let mut request = vec![0; 4096];
    let length = client.read(&mut request).await?;
    remember(&request[..length]);
    let total = tokio::task::spawn_blocking(|| (0..100).sum::<u32>()).await?;
    client.write_all(format!("HTTP/1.0 200 OK\r\n\r\n{{\"total\": {total}}}").as_bytes()).await
}

fn main() -> std::io::Result<()> {
    let address = format!("127.0.0.1:{}", std::env::args().nth(1).unwrap());
    tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_io().build()?.block_on(async {
        let listener = TcpListener::bind(address).await?;
        loop {
            tokio::spawn(answer(listener.accept().await?.0));
        }
    })
}
