//! A TCP relay on loopback that can be cut, as a network partition does.

use std::net::TcpListener;

use tokio::runtime::Runtime;

pub struct Relay {
    pub address: String,
    target: String,
    runtime: Option<Runtime>,
}

impl Relay {
    pub fn to(target: &str) -> Self {
        let mut relay = Self {
            address: format!("127.0.0.1:{}", crate::process::free_port()),
            target: target.into(),
            runtime: None,
        };
        relay.mend();
        relay
    }

    /// Closes every connection, and takes no new one.
    pub fn cut(&mut self) {
        self.runtime = None;
    }

    pub fn mend(&mut self) {
        let (listener, target) = (TcpListener::bind(&self.address).unwrap(), self.target.clone());
        listener.set_nonblocking(true).unwrap();
        self.runtime.insert(Runtime::new().unwrap()).spawn(async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            while let Ok((mut client, _)) = listener.accept().await {
                let server = tokio::net::TcpStream::connect(target.clone());
                tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server.await?).await });
            }
        });
    }
}
