//! Passing a sandbox's connections on to a port of the host's loopback, such as that of a database.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use tokio::{
    net::{TcpListener, TcpStream},
    runtime::Runtime,
    sync::Semaphore,
};

use crate::base::log::OrLog;

/// A child must not use up the runner's descriptors. Further connections wait for their turn.
const MOST_CONNECTIONS: usize = 256;
const PAUSE_AFTER_AN_ERROR: Duration = Duration::from_millis(50);

pub(super) fn start(runtime: &Runtime, listeners: Vec<TcpListener>) {
    let permits = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    for listener in listeners {
        runtime.spawn(accept(listener, permits.clone()));
    }
}

async fn accept(listener: TcpListener, permits: Arc<Semaphore>) {
    loop {
        let Ok((inside, _)) = listener.accept().await else {
            tokio::time::sleep(PAUSE_AFTER_AN_ERROR).await;
            continue;
        };
        let permit = permits.clone().acquire_owned().await;
        tokio::spawn(async move {
            pass_on(inside).await.or_log("forward a connection");
            drop(permit);
        });
    }
}

async fn pass_on(mut inside: TcpStream) -> io::Result<()> {
    let asked = inside.local_addr()?;
    // The client has been accepted, so it will not itself try the other address of `localhost`.
    let other: SocketAddr = match asked {
        SocketAddr::V4(_) => (Ipv6Addr::LOCALHOST, asked.port()).into(),
        SocketAddr::V6(_) => (Ipv4Addr::LOCALHOST, asked.port()).into(),
    };
    let mut outside = TcpStream::connect(&[asked, other][..]).await?;
    inside.set_nodelay(true)?;
    outside.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut inside, &mut outside).await.map(drop)
}
