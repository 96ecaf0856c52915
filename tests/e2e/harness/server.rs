//! HTTP on loopback, for tests that are not themselves async.

use std::sync::{LazyLock, Mutex};

use axum::{Router, serve::ListenerExt};
use tokio::{
    net::TcpListener,
    runtime::{Builder, Runtime},
};

use super::{PATIENCE, Port, await_some};

fn runtime() -> Runtime {
    Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    static CLIENTS: LazyLock<Runtime> = LazyLock::new(runtime);
    CLIENTS.block_on(future)
}

/// A client for plain HTTP.
pub fn http_client() -> reqwest::Client {
    static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
        let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        builder.pool_max_idle_per_host(0).timeout(PATIENCE).build().unwrap()
    });
    CLIENT.clone()
}

/// Sends a GET, and returns the status and body. Returns None if nothing answers.
pub fn http_get(url: &str) -> Option<(u16, String)> {
    block_on(async {
        let response = http_client().get(url).send().await.ok()?;
        Some((response.status().as_u16(), response.text().await.ok()?))
    })
}

/// A server that can go away and come back on the same port.
pub struct Server {
    port: Port,
    /// The server has its own runtime, so that shutting it down breaks every connection, as a crash would.
    runtime: Mutex<Option<Runtime>>,
}

impl Server {
    pub fn stopped() -> Self {
        Self { port: Port::reserve(), runtime: Mutex::default() }
    }

    pub fn url(&self) -> String {
        self.port.url()
    }

    pub fn start(&self, router: Router) {
        let runtime = runtime();
        let bind = || runtime.block_on(TcpListener::bind(self.port.address)).ok();
        let listener = await_some("the port is free again", bind).tap_io(|stream| drop(stream.set_nodelay(true)));
        runtime.spawn(axum::serve(listener, router).into_future());
        *self.runtime.lock().unwrap() = Some(runtime);
    }

    pub fn stop(&self) {
        if let Some(runtime) = self.runtime.lock().unwrap().take() {
            runtime.shutdown_background();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}
