//! Both ends of a connection, for tests that need control of each byte.

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, ToSocketAddrs},
};

use crate::within;

/// An upstream whose connections the test serves itself.
pub struct RawMock {
    pub url: String,
    pub listener: TcpListener,
}

impl RawMock {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        Self { url: format!("http://{}", listener.local_addr().unwrap()), listener }
    }

    /// The next connection, and the request on it.
    pub async fn accept(&self) -> (TcpStream, Vec<u8>) {
        let (mut socket, _) = within("a connection", self.listener.accept()).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let request = read_message(&mut socket).await;
        (socket, request)
    }
}

/// Sends these bytes on a new connection, and returns the first reply as it came.
pub async fn raw_call(address: impl ToSocketAddrs, request: impl AsRef<[u8]>) -> String {
    let mut socket = TcpStream::connect(address).await.unwrap();
    // A server may answer and close before it has read everything.
    let _ = socket.write_all(request.as_ref()).await;
    String::from_utf8_lossy(&read_message(&mut socket).await).into()
}

/// One HTTP/1.1 message with its framing, or as much as came before the connection closed.
pub async fn read_message(socket: &mut (impl AsyncRead + Unpin)) -> Vec<u8> {
    let mut message = Vec::new();
    let read = async {
        read_through(socket, &mut message, b"\r\n\r\n").await;
        let head = String::from_utf8_lossy(&message).to_lowercase();
        let header = |name| head.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        if header("transfer-encoding:").is_some() {
            read_through(socket, &mut message, b"\r\n0\r\n\r\n").await;
        } else if let Some(length) = header("content-length:") {
            let _ = socket.take(length.parse().unwrap()).read_to_end(&mut message).await;
        }
    };
    within("an HTTP message", read).await;
    message
}

async fn read_through(socket: &mut (impl AsyncRead + Unpin), message: &mut Vec<u8>, end: &[u8]) {
    while !message.ends_with(end)
        && let Ok(byte) = socket.read_u8().await
    {
        message.push(byte);
    }
}
