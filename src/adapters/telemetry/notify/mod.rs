//! Gathers events into digests and posts them to a webhook. The posting runs in its own task, so that a slow webhook
//! cannot delay a sweep.

mod digest;

use std::{cell::RefCell, collections::BTreeMap, sync::Arc, time::Duration};

use reqwest::{Client, Url};
use tokio::{
    sync::mpsc::{self, Receiver, Sender},
    task::JoinHandle,
    time::{Instant, sleep, timeout, timeout_at},
};

use self::digest::{Digest, Topic};
use crate::{
    adapters::files,
    domain::{
        advice::Wording,
        model::{Class, MINUTE},
        policy::{Notify, NotifyFormat},
        row::Row,
        text::root_cause,
        work::Outcome,
    },
    engine::ports::{Listener, Update},
};

const URL_VARIABLE: &str = "EBS_JANITOR_WEBHOOK_URL";
const URL_FILE_LIMIT_MIB: u64 = 1;
/// Marks are announced once no new mark has come for this long. The wait is short, so that people still have time to
/// keep a volume.
const MARKS_SETTLE: Duration = Duration::from_secs(3);
/// Finished volumes are announced when the sweep has no more work, or at the latest after this long.
const LONGEST_DELAY: Duration = MINUTE.saturating_mul(5);
const POST_TIMEOUT: Duration = Duration::from_secs(10);
const ATTEMPTS: u32 = 3;
/// The longest time that the process waits for the webhook before it exits.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);
/// The most messages that may wait to be sent. Later ones are dropped, so that memory stays limited.
const BACKLOG: usize = 20_000;

/// What the `Notifier` tells the task that posts to the webhook.
enum Message {
    /// The cluster's name has changed. Later notifications use this name.
    Cluster(Option<String>),
    Volume(Topic, Box<Row>),
    /// The sweep has no more work, so the finished volumes can be announced now.
    Idle,
}

/// Listens to a sweep, and passes its events to the task that posts them.
pub struct Notifier {
    sender: RefCell<Option<Sender<Message>>>,
    task: RefCell<Option<JoinHandle<()>>>,
    cluster: RefCell<Option<String>>,
}

/// The webhook's URL, if one is configured. The URL is a secret, so no error quotes it.
pub fn url(settings: &Notify) -> Result<Option<Url>, String> {
    let (source, text) = match (&settings.url_file, std::env::var(URL_VARIABLE)) {
        (Some(path), _) => (
            "notify.urlFile",
            files::read(path, URL_FILE_LIMIT_MIB)
                .map_err(|why| format!("notify.urlFile: {}: {why}", path.display()))?,
        ),
        (None, Ok(text)) if !text.is_empty() => (URL_VARIABLE, text),
        (None, _) => return Ok(None),
    };
    let url = Url::parse(text.trim())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && !text.trim().contains('\n'));
    url.map(Some).ok_or_else(|| format!("{source} does not hold one http or https URL"))
}

impl Notifier {
    pub fn start(url: Url, format: NotifyFormat, wording: Arc<dyn Wording>) -> Result<Self, String> {
        let client = Client::builder().timeout(POST_TIMEOUT).build();
        let client = client.map_err(|error| format!("notifications cannot be sent: {}", root_cause(&error)))?;
        let (sender, receiver) = mpsc::channel(BACKLOG);
        let task = tokio::spawn(WebhookPoster { client, url, format, wording, cluster: None }.run(receiver));
        Ok(Self { sender: Some(sender).into(), task: Some(task).into(), cluster: None.into() })
    }

    /// Sends the notifications that are still waiting.
    pub async fn finish(&self) {
        self.sender.take();
        if let Some(task) = self.task.take()
            && timeout(EXIT_TIMEOUT, task).await.is_err()
        {
            tracing::warn!("the webhook is too slow, so a notification may be lost");
        }
    }

    fn send(&self, message: Message) {
        if self.sender.borrow().as_ref().is_some_and(|sender| sender.try_send(message).is_err()) {
            tracing::warn!("the webhook has fallen too far behind, so a notification is dropped");
        }
    }
}

impl Listener for Notifier {
    fn notify(&self, update: &Update) {
        match update {
            Update::Survey { judge, .. } if self.cluster.borrow().as_deref() != judge.cluster_name => {
                self.cluster.replace(judge.cluster_name.map(str::to_owned));
                self.send(Message::Cluster(self.cluster.borrow().clone()));
            }
            Update::Marked(row) => match row.class {
                Some(Class::ExpiredClaim) => self.send(Message::Volume(Topic::Expiring, row.clone())),
                // A discard has no grace period, so nobody could act on a notice of its marks.
                Some(class) if class.is_by_order() => {}
                _ => self.send(Message::Volume(Topic::Marked, row.clone())),
            },
            Update::Finished(row) if row.outcome != Some(Outcome::Spared) => {
                self.send(Message::Volume(Topic::Finished, row.clone()))
            }
            Update::Idle => self.send(Message::Idle),
            _ => {}
        }
    }
}

/// The task that gathers messages into digests and posts them.
struct WebhookPoster {
    client: Client,
    url: Url,
    format: NotifyFormat,
    wording: Arc<dyn Wording>,
    cluster: Option<String>,
}

impl WebhookPoster {
    async fn run(mut self, mut receiver: Receiver<Message>) {
        let mut marked = BTreeMap::<Topic, Vec<Row>>::new();
        let mut finished = Vec::new();
        // When the marks must be sent.
        let mut marks_due: Option<Instant> = None;
        // When everything that waits must be sent.
        let mut all_due: Option<Instant> = None;
        loop {
            // None means that a deadline has passed, and Some(None) that the channel is closed.
            let message = match marks_due.into_iter().chain(all_due).min() {
                Some(due) => timeout_at(due, receiver.recv()).await.ok(),
                None => Some(receiver.recv().await),
            };
            let now = Instant::now();
            let is_closed = matches!(message, Some(None));
            match message.flatten() {
                Some(Message::Cluster(name)) => self.cluster = name,
                Some(Message::Volume(topic, row)) => {
                    all_due.get_or_insert(now + LONGEST_DELAY);
                    if topic != Topic::Finished {
                        marks_due = Some(now + MARKS_SETTLE);
                        marked.entry(topic).or_default().push(*row);
                    } else {
                        finished.push(*row);
                    }
                }
                Some(Message::Idle) if !finished.is_empty() => all_due = Some(now),
                Some(Message::Idle) | None => {}
            }
            let sends_all = all_due.take_if(|due| *due <= now).is_some() || is_closed;
            if marks_due.take_if(|due| *due <= now || sends_all).is_some() {
                for (topic, rows) in std::mem::take(&mut marked) {
                    self.post(topic, rows).await;
                }
            }
            if sends_all && !finished.is_empty() {
                self.post(Topic::Finished, std::mem::take(&mut finished)).await;
            }
            if is_closed {
                return;
            }
        }
    }

    async fn post(&self, topic: Topic, volumes: Vec<Row>) {
        let digest = Digest { wording: &*self.wording, topic, cluster: self.cluster.as_deref(), volumes: &volumes };
        let request = self.client.post(self.url.clone());
        let request = match self.format {
            NotifyFormat::Json => request.json(&digest.json()),
            NotifyFormat::Slack => request.json(&digest.slack()),
        };
        for attempt in 1..=ATTEMPTS {
            let reply = request.try_clone().expect("the body is JSON in memory").send().await;
            let Err(error) = reply.and_then(reqwest::Response::error_for_status) else { return };
            // Log only the kind of failure, because even the cause of an error can quote the host of the secret URL.
            let why = match error.status() {
                Some(status) => status.to_string(),
                None if error.is_timeout() => "a timeout".into(),
                None => "no connection".into(),
            };
            tracing::warn!("a notification failed, on attempt {attempt} of {ATTEMPTS}: {why}");
            if attempt < ATTEMPTS {
                sleep(Duration::from_secs(attempt.into())).await;
            }
        }
    }
}
