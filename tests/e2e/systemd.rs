//! The package and its units under real systemd. `tests/systemd/run` builds the machine, and runs this test.

use std::{
    env,
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixStream,
    process::Command,
    time::Duration,
};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::harness::*;

/// The address at which the guest finds the world's two servers. The guest can reach nothing else.
const SERVERS: &str = "10.0.2.100";

struct Machine {
    shell: BufReader<UnixStream>,
    _qemu: Tethered,
}

impl Machine {
    fn boot(world: &World) -> Self {
        let [files, package] =
            ["VIRTUAL_MACHINE", "PACKAGE_ARCHIVE"].map(|name| env::var(name).expect("tests/systemd/run sets it"));
        let socket = world.folder.join("shell");
        let forward = |port, url: &str| {
            format!("guestfwd=tcp:{SERVERS}:{port}-cmd:socat - TCP:{}", url.split("//").last().unwrap())
        };
        let mut qemu = Command::new("qemu-system-x86_64");
        qemu.args([
            "-nodefaults",
            "-display",
            "none",
            "-m",
            "1024",
            "-cpu",
            "max",
            "-snapshot",
            "-device",
            "virtio-rng",
        ])
        .args(["-kernel", &format!("{files}/kernel"), "-initrd", &format!("{files}/initrd")])
        .args(["-append", "root=/dev/vda rw net.ifnames=0"])
        .args(
            [format!("{files}/disk"), package]
                .iter()
                .flat_map(|file| ["-drive".into(), format!("file={file},format=raw,if=virtio")]),
        )
        .args([
            "-nic",
            &format!(
                "user,model=virtio,restrict=on,{},{}",
                forward(6443, &world.kube.url),
                forward(80, &world.ec2.url())
            ),
        ])
        .args(["-chardev", &format!("socket,id=shell,path={},server=on", socket.display())])
        .args(["-device", "virtio-serial", "-device", "virtserialport,chardev=shell,name=shell"]);
        let qemu = Tethered::spawn(&mut qemu);
        let stream = await_some("qemu listens", || UnixStream::connect(&socket).ok());
        stream.set_read_timeout(Some(Duration::from_secs(3))).unwrap();
        let mut machine = Self { shell: BufReader::new(stream), _qemu: qemu };
        // Input that is sent before the shell has opened its port may be lost, so it is sent until the shell answers.
        until("the machine has booted", || {
            writeln!(machine.shell.get_mut(), "echo up").unwrap();
            machine.shell.read_line(&mut String::new()).is_ok()
        });
        machine.shell.get_ref().set_read_timeout(Some(PATIENCE)).unwrap();
        machine.run("true");
        machine
    }

    /// Runs a command as root, with an empty environment. Returns whether it succeeded, and what it printed.
    fn attempt(&mut self, command: &str) -> (bool, String) {
        writeln!(self.shell.get_mut(), "({command}) </dev/null; printf '\\nended %s\\n' $?").unwrap();
        let mut output = String::new();
        loop {
            let mut line = String::new();
            assert!(self.shell.read_line(&mut line).unwrap() > 0, "the machine is gone");
            match line.strip_prefix("ended ") {
                Some(status) => return (status.trim() == "0", output),
                None => output += &line,
            }
        }
    }

    #[track_caller]
    fn run(&mut self, command: &str) -> String {
        let (has_succeeded, output) = self.attempt(command);
        assert!(has_succeeded, "{command} failed:\n{output}\n{}", self.attempt("journalctl -n 40 -u 'ebs-janitor*'").1);
        output
    }

    #[track_caller]
    fn await_success(&mut self, command: &str) {
        println!("waiting for: {command}");
        until(command, || self.attempt(&format!("sleep 1; {command}")).0);
    }

    fn put(&mut self, name: &str, mode: &str, text: &str) {
        let encoded = BASE64_STANDARD.encode(text);
        self.run(&format!("echo {encoded} | base64 -d | install -D -m {mode} /dev/stdin /etc/{name}"));
    }

    fn put_key(&mut self, key: &str) {
        self.put(
            "ebs-janitor/aws-credentials",
            "600",
            &format!("[default]\naws_access_key_id = {key}\naws_secret_access_key = s\n"),
        );
    }

    fn configure(&mut self, grace: &str) {
        let config =
            json!({"dryRun": false, "gracePeriod": grace, "interval": "30s", "detach": {"pollInterval": "2s"}});
        self.put("ebs-janitor/config.yaml", "644", &config.to_string());
    }

    /// Installs and configures the package as `docs/install.md` says.
    fn set_up(&mut self, world: &World) {
        self.run("tar -xf /dev/vdb -C /root && dpkg -i /root/*.deb");
        let rights = Rights::chart(&["config.dryRun=false", "allowRestore=true"]);
        let mut kubeconfig: Value = serde_yaml::from_str(&world.service().rights(rights).kubeconfig()).unwrap();
        let cluster = &mut kubeconfig["clusters"][0]["cluster"];
        let authority = BASE64_STANDARD.encode(std::fs::read(text(&cluster["certificate-authority"])).unwrap());
        *cluster = json!({
            "server": format!("https://{SERVERS}:6443"),
            "tls-server-name": "kubernetes",
            "certificate-authority-data": authority,
        });
        self.put("ebs-janitor/kubeconfig", "600", &kubeconfig.to_string());
        self.put(
            "ebs-janitor/environment",
            "600",
            &format!("AWS_ENDPOINT_URL=http://{SERVERS}\nAWS_EC2_METADATA_DISABLED=true\n"),
        );
        self.put_key("first");
        self.configure("0s");
    }
}

#[test]
#[ignore = "it needs the virtual machine that tests/systemd/run builds"]
fn a_master_works_as_installed() {
    let world = World::new();
    let mut machine = Machine::boot(&world);
    machine.set_up(&world);
    let diagnosis = machine.run("ebs-janitor doctor --restore");
    assert_mentions(&diagnosis, &["/etc/ebs-janitor/kubeconfig", "/etc/ebs-janitor/aws-credentials", "Ready to act"]);

    println!("start");
    let first = world.orphan();
    machine.run("systemctl enable --now ebs-janitor");
    world.await_cleared(&first);

    println!("a person's commands, of which one begins a new journal file");
    assert_mentions(&machine.run("ebs-janitor history --all"), &[first.id.as_str(), "delete the volume"]);
    machine.run("cd /var/lib/ebs-janitor && mv journal.jsonl journal.jsonl.1 && ebs-janitor pause --reason drill");
    assert_mentions(&machine.run("ebs-janitor status"), &["drill"]);
    assert_mentions(&machine.run("ebs-janitor audit"), &["Audit of cluster test"]);
    assert_mentions(&machine.run(&format!("ebs-janitor restore {}", first.id)), &["kind: PersistentVolumeClaim"]);
    assert!(!machine.attempt("KUBECONFIG=/dev/null ebs-janitor status").0);
    machine.run("ebs-janitor resume");
    world.await_cleared(&world.orphan());

    println!("reload");
    machine.configure("1s");
    machine.run("systemctl reload ebs-janitor");
    machine.await_success("journalctl -u ebs-janitor | grep 'configuration is reloaded'");
    assert_eq!(machine.run("systemctl show -P NRestarts ebs-janitor").trim(), "0");

    println!("reload of a bad file");
    machine.put("ebs-janitor/config.yaml", "644", "gracePeriod: soon");
    assert!(!machine.attempt("systemctl reload ebs-janitor").0);
    machine.await_success("journalctl -u ebs-janitor | grep 'the reload is refused'");
    assert_eq!(machine.run("systemctl show -P ActiveState -P NRestarts ebs-janitor | sort").trim(), "0\nactive");
    machine.configure("1s");

    println!("rotated credentials");
    world.ec2.before(|call| if call.caller == "first" { Err(Refusal::new("AuthFailure")) } else { Ok(()) });
    machine.put_key("second");
    machine.await_success("test $(systemctl show -P NRestarts ebs-janitor) = 1");
    world.await_cleared(&world.orphan());

    println!("an upgrade with a sweep in flight");
    world.ec2.account().behaviour.snapshot_takes = Duration::from_secs(45);
    let (in_flight, before) = (world.orphan(), world.await_leader());
    world.await_step(&in_flight, "CreateSnapshot");
    machine.run("dpkg -i /root/*.deb");
    until("a new process leads", || world.lease_holder().is_some_and(|holder| holder != before));
    world.await_cleared(&in_flight);
    world.assert_cleared(&in_flight);
    world.ec2.account().behaviour.snapshot_takes = Duration::from_secs(1);

    println!("watchdog");
    machine.run("systemctl kill --signal STOP ebs-janitor");
    machine.await_success("journalctl -u ebs-janitor | grep 'Watchdog timeout'");
    world.await_cleared(&world.orphan());

    println!("timer");
    machine.run("systemctl disable --now ebs-janitor");
    assert_eq!(world.lease_holder(), None);
    let hourly = world.orphan();
    machine.configure("0s");
    machine.put(
        "systemd/system/ebs-janitor-sweep.timer.d/soon.conf",
        "644",
        "[Timer]\nOnActiveSec=1s\nRandomizedDelaySec=0\nAccuracySec=1s\n",
    );
    machine.run("systemctl daemon-reload && systemctl enable --now ebs-janitor-sweep.timer");
    world.await_cleared(&hourly);
    machine.await_success("journalctl -u ebs-janitor-sweep | grep Finished");

    println!("removal");
    machine.run(
        "dpkg --purge ebs-janitor && test ! -e /usr/bin/ebs-janitor && test -s /var/lib/ebs-janitor/journal.jsonl",
    );
    assert!(!machine.attempt("systemctl is-active ebs-janitor-sweep.timer").0);
    assert!(world.shared_state()["pause"].is_null(), "removing one master's package has paused the others");
}
