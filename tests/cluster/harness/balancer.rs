//! One address in front of several replicas, as a Service is.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::{TcpSocket, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::free_port;

pub struct Balancer {
    pub port: u16,
    pub backends: Arc<Mutex<Vec<u16>>>,
    _task: AbortOnDropHandle<()>,
}

impl Balancer {
    /// Each connection goes to the next backend that accepts it.
    pub async fn start() -> Self {
        let port = free_port().unwrap();
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], port).into()).unwrap();
        let listener = socket.listen(4096).unwrap();
        let backends = Arc::new(Mutex::new(Vec::new()));
        let shared = backends.clone();
        let task = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let mut backends = shared.lock();
                let turn = backends.len().min(1);
                backends.rotate_left(turn);
                tokio::spawn(relay(client, backends.clone()));
            }
        });
        Self { port, backends, _task: AbortOnDropHandle::new(task) }
    }
}

async fn relay(mut client: TcpStream, backends: Vec<u16>) {
    for port in backends {
        if let Ok(mut server) = TcpStream::connect(("127.0.0.1", port)).await {
            let _ = (client.set_nodelay(true), server.set_nodelay(true));
            let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
            return;
        }
    }
}
