//! Setting up one run of the binary, in an environment that reaches nothing but its world.

use std::{collections::BTreeMap, fs, path::PathBuf, process::Command};

use super::{CLUSTER, Finished, Port, Process, REGION, Rights, Value, World, json, merge};

/// `detach.timeout` in the default test configuration.
pub const DETACH_TIMEOUT_SECONDS: u64 = 3;
pub const SECRET_ACCESS_KEY: &str = "secret-of-the-access-key";

/// A command line to run. Its configuration has `dryRun` off, no grace period and short timeouts.
#[derive(Clone)]
#[must_use]
pub struct Janitor<'a> {
    world: &'a World,
    binary: PathBuf,
    args: Vec<String>,
    config: Value,
    config_path: Option<String>,
    master: String,
    rights: Option<Rights>,
    env: BTreeMap<String, Option<String>>,
    on_terminal: bool,
}

/// A configuration under which every untracked volume is deleted at once.
pub fn deleting_untracked() -> Value {
    json!({"untracked": {"action": "delete", "gracePeriod": "0s", "maxShare": 1}})
}

impl World {
    pub fn janitor(&self, args: &[&str]) -> Janitor<'_> {
        let config = json!({
            "clusterName": CLUSTER,
            "dryRun": false,
            "gracePeriod": "0s",
            "detach": {"timeout": format!("{DETACH_TIMEOUT_SECONDS}s"), "pollInterval": "1s"},
            "limits": {"reads": {"perSecond": 15, "burst": 30}, "writes": {"perSecond": 10, "burst": 10}},
        });
        let janitor = Janitor {
            world: self,
            binary: self.binary.clone(),
            args: Vec::new(),
            config,
            config_path: None,
            master: "a".to_owned(),
            rights: None,
            env: BTreeMap::new(),
            on_terminal: false,
        };
        janitor.args(args)
    }

    pub fn sweep(&self) -> Janitor<'_> {
        self.janitor(&["--once", "--output", "json"])
    }

    pub fn audit(&self) -> Janitor<'_> {
        self.janitor(&["audit", "--output", "json"])
    }

    /// The service. It lists EC2 only once an hour, so that a test knows that any quicker reaction came from a watch.
    pub fn service(&self) -> Janitor<'_> {
        self.janitor(&[]).config(json!({"interval": "1h", "leaderElection": {"leaseDuration": "8s"}}))
    }
}

impl World {
    /// Runs a kubectl command that the janitor has printed, in a shell and as the administrator.
    pub fn run_kubectl_as_printed(&self, line: &str) {
        let kubeconfig = self.file(&self.unique("kubeconfig"), self.janitor(&[]).rights(Rights::Admin).kubeconfig());
        let mut shell = Command::new("sh");
        super::output_of(shell.args(["-c", line]).env("KUBECONFIG", kubeconfig).env("HOME", self.state_dir("kubectl")));
    }

    /// A command line that the janitor has printed, with the configuration that it names.
    #[track_caller]
    pub fn as_printed(&self, output: &str, start: &str) -> Janitor<'_> {
        let line = output.lines().find_map(|line| Some(&line[line.find(&format!("ebs-janitor {start}"))?..]));
        let mut words = shlex::split(line.unwrap_or_else(|| panic!("no ebs-janitor {start} in:\n{output}"))).unwrap();
        let at = words.iter().position(|word| word == "--config").expect("it should repeat --config");
        let config = words.drain(at..at + 2).next_back().unwrap();
        self.janitor(&Vec::from_iter(words[1..].iter().map(String::as_str))).config_path(&config)
    }
}

impl<'a> Janitor<'a> {
    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(|&arg| arg.to_owned()));
        self
    }

    /// Runs another build of the janitor.
    pub fn binary(self, path: impl Into<PathBuf>) -> Self {
        Self { binary: path.into(), ..self }
    }

    /// Changes the configuration by a merge patch, in which null restores the product's default.
    pub fn config(mut self, patch: Value) -> Self {
        merge(&mut self.config, patch);
        self
    }

    /// Replaces the whole configuration file.
    pub fn config_text(self, text: impl Into<Vec<u8>>) -> Self {
        let path = self.config_file(text.into());
        self.config_path(&path)
    }

    pub fn config_path(self, path: &str) -> Self {
        Self { config_path: Some(path.to_owned()), ..self }
    }

    /// Sets the machine to run on, `a` by default. The name is used for the state folder, and for the caller in the
    /// logs of calls.
    pub fn master(self, name: &str) -> Self {
        Self { master: name.to_owned(), ..self }
    }

    /// Sets the rights in the cluster. The default is the least that the chart grants for this command and
    /// configuration.
    pub fn rights(self, rights: Rights) -> Self {
        Self { rights: Some(rights), ..self }
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.insert(name.to_owned(), Some(value.to_owned()));
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.env.insert(name.to_owned(), None);
        self
    }

    /// Runs the janitor on a pseudo-terminal, so all of its output arrives as stdout.
    pub fn on_terminal(self) -> Self {
        Self { on_terminal: true, ..self }.env("TERM", "xterm-256color")
    }

    #[track_caller]
    pub fn run(self) -> Finished {
        self.spawn().finish()
    }

    pub fn spawn(mut self) -> Process<'a> {
        let port = Port::reserve();
        if self.config["listen"].is_null() {
            self.config["listen"] = port.address.to_string().into();
        }
        let config_path = self.write_config();
        Process::start(self.world, self.command_with(&config_path), config_path, port)
    }

    /// The command, not yet started, for a test that must connect the process's input and output itself.
    pub fn command(&self) -> Command {
        self.command_with(&self.write_config())
    }

    /// The text of the kubeconfig that the janitor would get.
    pub fn kubeconfig(&self) -> String {
        self.world.plane.kubeconfig(&self.world.kubernetes_url_for(&self.master), &self.token())
    }

    /// Gives the janitor one kubeconfig with these contexts, and no cluster name. The first context is the current one.
    pub fn among(self, contexts: &[(&str, String)]) -> Self {
        let mut merged = json!({"current-context": contexts[0].0, "contexts": [], "clusters": [], "users": []});
        for (name, text) in contexts {
            let mut one: Value = serde_yaml::from_str(text).unwrap();
            one["contexts"][0]["context"] = json!({"cluster": name, "user": name});
            for list in ["contexts", "clusters", "users"] {
                one[list][0]["name"] = json!(name);
                merged[list].as_array_mut().unwrap().push(one[list][0].take());
            }
        }
        let path = self.world.file(&self.world.unique("kubeconfig"), merged.to_string());
        self.env("KUBECONFIG", &path).config(json!({"clusterName": null}))
    }

    pub fn token(&self) -> String {
        self.world.plane.token(&self.rights.clone().unwrap_or_else(|| self.least_rights()))
    }

    fn least_rights(&self) -> Rights {
        let given = |words: &[&str]| self.args.iter().any(|arg| words.contains(&arg.as_str()));
        let only_reads = given(&["audit", "--dry-run", "explain", "stuck", "wait", "history", "status", "fleet"]);
        if given(&["pause", "resume", "expedite", "restore", "hand-back", "discard", "drill", "uninstall", "withdraw"])
        {
            // A person runs these commands, with their own rights and not the chart's.
            Rights::Admin
        } else if only_reads || (self.config["dryRun"] != false && !given(&["--no-dry-run"])) {
            Rights::audit()
        } else if self.config["stuckPods"]["action"] == "delete" {
            Rights::chart(&["config.dryRun=false", "config.stuckPods.action=delete"])
        } else {
            Rights::enforce()
        }
    }

    fn write_config(&self) -> String {
        self.config_path.clone().unwrap_or_else(|| self.config_file(serde_yaml::to_string(&self.config).unwrap()))
    }

    fn config_file(&self, text: impl AsRef<[u8]>) -> String {
        self.world.file(&format!("{}.yaml", self.world.unique("config")), text)
    }

    fn command_with(&self, config_path: &str) -> Command {
        let world = self.world;
        let mut words = vec![self.binary.display().to_string(), "--config".to_owned(), config_path.to_owned()];
        words.extend(self.args.clone());
        if self.on_terminal {
            let quoted: Vec<_> = words.iter().map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect();
            let line = format!("stty cols 200 rows 50; exec {}", quoted.join(" "));
            words = ["script", "--quiet", "--return", "--command", &line, "/dev/null"].map(str::to_owned).into();
        }
        let state_dir = world.state_dir(&self.master);
        fs::create_dir_all(&state_dir).unwrap();

        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .current_dir(&state_dir)
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap_or_default())
            .env("HOME", &state_dir)
            .env("STATE_DIRECTORY", &state_dir)
            .env("KUBECONFIG", world.file(&world.unique("kubeconfig"), self.kubeconfig()))
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .env("AWS_ENDPOINT_URL", world.ec2.url())
            .env("AWS_REGION", REGION)
            .env("AWS_ACCESS_KEY_ID", &self.master)
            .env("AWS_SECRET_ACCESS_KEY", SECRET_ACCESS_KEY);
        for (name, value) in &self.env {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }
}
