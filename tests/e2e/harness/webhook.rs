//! A webhook that keeps what is posted to it.

use std::sync::{Arc, Mutex};

use axum::{Router, extract::DefaultBodyLimit, routing::post};

use super::{Server, Value};

pub struct Receiver {
    server: Server,
    bodies: Arc<Mutex<Vec<String>>>,
}

impl Receiver {
    pub fn start(answers: bool) -> Self {
        let (server, bodies) = (Server::stopped(), Arc::new(Mutex::new(Vec::new())));
        let received = bodies.clone();
        let receive = move |body: String| async move {
            received.lock().unwrap().push(body);
            if !answers {
                std::future::pending::<()>().await;
            }
        };
        server.start(Router::new().route("/hook", post(receive)).layer(DefaultBodyLimit::disable()));
        Self { server, bodies }
    }

    pub fn url(&self) -> String {
        format!("{}/hook", self.server.url())
    }

    pub fn take(&self) -> Vec<Value> {
        self.bodies.lock().unwrap().drain(..).map(|body| serde_json::from_str(&body).unwrap()).collect()
    }
}
