//! Just enough HTTP/1.1 to keep the load and the upstream cheaper than the proxy between them.

use std::io::{self, ErrorKind};

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpStream,
};

pub struct Wire {
    pub socket: BufReader<TcpStream>,
    /// The head that was read last.
    pub head: String,
}

impl Wire {
    pub fn new(socket: TcpStream) -> Self {
        socket.set_nodelay(true).unwrap();
        Self { socket: BufReader::with_capacity(64 << 10, socket), head: String::new() }
    }

    pub async fn read_head(&mut self) -> io::Result<()> {
        self.head.clear();
        while !self.head.ends_with("\r\n\r\n") {
            if self.socket.read_line(&mut self.head).await? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        self.head.make_ascii_lowercase();
        Ok(())
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).map(str::trim)
    }

    /// Hands the body to `sink` as it comes.
    pub async fn read_body(&mut self, mut sink: impl FnMut(&[u8])) -> io::Result<()> {
        if self.header("transfer-encoding").is_none() {
            let length = self.header("content-length").map_or(0, |length| length.parse().unwrap());
            return self.read(length, &mut sink).await;
        }
        let mut line = String::new();
        loop {
            line.clear();
            self.socket.read_line(&mut line).await?;
            let length = usize::from_str_radix(line.trim(), 16).map_err(io::Error::other)?;
            self.read(length, &mut sink).await?;
            self.read(2, &mut |_| ()).await?;
            if length == 0 {
                return Ok(());
            }
        }
    }

    async fn read(&mut self, mut length: usize, sink: &mut impl FnMut(&[u8])) -> io::Result<()> {
        while length > 0 {
            let available = self.socket.fill_buf().await?;
            let taken = available.len().min(length);
            if taken == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            sink(&available[..taken]);
            self.socket.consume(taken);
            length -= taken;
        }
        Ok(())
    }
}
