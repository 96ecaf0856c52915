//! Real etcd and kube-apiserver processes. Starting them is slow, so the tests take turns with a small pool.

use std::{
    collections::BTreeMap,
    env,
    fs::{self, File},
    ops::Deref,
    path::PathBuf,
    process::{Command, Stdio},
    sync::{Condvar, Mutex},
};

use super::{
    CLUSTER, Kube, PROVIDER, Port, REGION, Rights, Scratch, Tethered, ZONE, await_some, in_tree::assert_isolated, json,
    output_of, until,
};

/// The most control planes that run at once. Each takes about 400 MiB.
const POOL_SIZE: usize = 6;
/// The controllers that take part in deleting a claim or a namespace.
const CONTROLLERS: &str = "garbagecollector,namespace,persistentvolume-binder,pv-protection,pvc-protection";
pub const ADMIN_TOKEN: &str = "token-of-the-admin";

pub struct ControlPlane {
    pub kube: Kube,
    pub authority: PathBuf,
    pub etcd_url: String,
    tokens: Mutex<BTreeMap<Rights, String>>,
    _processes: [Tethered; 2],
    _ports: [Port; 3],
    folder: Scratch,
}

impl ControlPlane {
    fn start() -> Self {
        let folder = Scratch::create();
        let ports = [(); 3].map(|()| Port::reserve());
        let [api, etcd, peers] = &ports;
        let path = |name| folder.join(name).display().to_string();
        let signing_key = path("accounts.key");
        output_of(Command::new("openssl").args([
            "ecparam",
            "-name",
            "prime256v1",
            "-genkey",
            "-noout",
            "-out",
            &signing_key,
        ]));
        fs::write(path("users.csv"), format!("{ADMIN_TOKEN},admin,admin,system:masters\n")).unwrap();

        let etcd_flags = [
            format!("--data-dir={}", path("etcd")),
            format!("--listen-client-urls={}", etcd.url()),
            format!("--advertise-client-urls={}", etcd.url()),
            format!("--listen-peer-urls={}", peers.url()),
            "--unsafe-no-fsync".to_owned(),
        ];
        let api_flags = [
            format!("--etcd-servers={}", etcd.url()),
            format!("--secure-port={}", api.address.port()),
            format!("--cert-dir={}", path("tls")),
            format!("--token-auth-file={}", path("users.csv")),
            format!("--service-account-key-file={signing_key}"),
            format!("--service-account-signing-key-file={signing_key}"),
            "--service-account-issuer=https://127.0.0.1".to_owned(),
            "--bind-address=127.0.0.1".to_owned(),
            // A loopback address may be advertised only if it is never published as an endpoint.
            "--advertise-address=127.0.0.1".to_owned(),
            "--endpoint-reconciler-type=none".to_owned(),
            "--service-cluster-ip-range=10.0.0.0/24".to_owned(),
            "--authorization-mode=RBAC".to_owned(),
            // No controller makes the default service account that this plugin demands of a pod.
            "--disable-admission-plugins=ServiceAccount".to_owned(),
        ];
        let mut processes = [("etcd", &etcd_flags[..]), ("kube-apiserver", &api_flags)]
            .map(|(program, flags)| Tethered::spawn(&mut command(&folder, program, flags)));
        let mut assert_alive = || {
            for (process, name) in processes.iter_mut().zip(["etcd", "kube-apiserver"]) {
                let log = || fs::read_to_string(folder.join(format!("{name}.log"))).unwrap();
                assert!(process.status().is_none(), "{name} exited:\n{}", log());
            }
        };

        let authority = folder.join("tls/apiserver.crt");
        let kube = await_some("kube-apiserver listens", || {
            assert_alive();
            std::net::TcpStream::connect(api.address).ok()?;
            // The server writes the key after the certificate, so the certificate is complete once the key exists.
            folder.join("tls/apiserver.key").exists().then(|| Kube::new(format!("https://{}", api.address), &authority))
        });
        until("kube-apiserver is ready", || {
            assert_alive();
            ["/readyz", "/api/v1/namespaces/kube-system", "/api/v1/namespaces/default"]
                .iter()
                .all(|path| kube.try_send("GET", path, None).is_ok_and(|(status, _)| status == 200))
        });
        let etcd_url = etcd.url();
        Self { kube, authority, etcd_url, tokens: Mutex::default(), _processes: processes, _ports: ports, folder }
    }

    /// A bearer token with these rights. Roles survive from one test to the next.
    pub fn token(&self, rights: &Rights) -> String {
        let mut tokens = self.tokens.lock().unwrap();
        let release = format!("ebs-janitor-{}", tokens.len());
        tokens.entry(rights.clone()).or_insert_with(|| rights.grant(&self.kube, &release)).clone()
    }

    pub fn kubeconfig(&self, server: &str, token: &str) -> String {
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": self.authority}}],
            "users": [{"name": "test", "user": {"token": token}}],
        });
        serde_yaml::to_string(&config).unwrap()
    }

    pub fn start_controllers(&self) -> Tethered {
        Tethered::spawn(&mut self.controller_manager(CONTROLLERS))
    }

    pub fn start_controllers_with_stateful_sets(&self) -> Tethered {
        Tethered::spawn(&mut self.controller_manager(&format!("{CONTROLLERS},statefulset")))
    }

    pub fn start_in_tree_controllers(&self, ec2_url: &str) -> Tethered {
        assert_isolated();
        // With a zone, a VPC, a subnet and a cluster, the provider does not look for an instance of its own.
        let config = format!(
            "[Global]\nZone = {ZONE}\nVPC = vpc-1\nSubnetID = subnet-1\nKubernetesClusterID = {CLUSTER}\n\
             [ServiceOverride \"1\"]\nService = ec2\nRegion = {REGION}\nURL = {ec2_url}\nSigningRegion = {REGION}\n"
        );
        let path = self.folder.join("cloud.conf");
        fs::write(&path, config).unwrap();
        Tethered::spawn(
            self.controller_manager(&format!("{CONTROLLERS},attachdetach"))
                .args(["--cloud-provider=aws", &format!("--cloud-config={}", path.display())])
                // kube-controller-manager creates this folder, by default under /usr, where a test may not write.
                .arg(format!("--flex-volume-plugin-dir={}", self.folder.join("plugins").display()))
                .env_clear()
                .env("AWS_EC2_METADATA_DISABLED", "true")
                .env("AWS_ACCESS_KEY_ID", PROVIDER)
                .env("AWS_SECRET_ACCESS_KEY", "testing"),
        )
    }

    pub fn start_scheduler(&self) -> Tethered {
        let kubeconfig = self.folder.join("scheduler.kubeconfig");
        fs::write(&kubeconfig, self.kubeconfig(&self.kube.url, ADMIN_TOKEN)).unwrap();
        let mut flags = vec![
            format!("--kubeconfig={}", kubeconfig.display()),
            "--leader-elect=false".into(),
            "--secure-port=0".into(),
        ];
        if self.kube.minor_version() < 22 {
            flags.push("--port=0".to_owned());
        }
        Tethered::spawn(&mut command(&self.folder, "kube-scheduler", &flags))
    }

    pub fn controllers_log(&self) -> String {
        fs::read_to_string(self.folder.join("kube-controller-manager.log")).unwrap_or_default()
    }

    fn controller_manager(&self, controllers: &str) -> Command {
        let kubeconfig = self.folder.join("controllers.kubeconfig");
        fs::write(&kubeconfig, self.kubeconfig(&self.kube.url, ADMIN_TOKEN)).unwrap();
        let mut flags = vec![
            format!("--kubeconfig={}", kubeconfig.display()),
            format!("--controllers={controllers}"),
            "--pvclaimbinder-sync-period=1s".to_owned(),
            "--leader-elect=false".to_owned(),
            "--secure-port=0".to_owned(),
        ];
        if self.kube.minor_version() < 22 {
            // `--port=0` turns off the insecure port, which would listen on all interfaces.
            flags.push("--port=0".to_owned());
        }
        command(&self.folder, "kube-controller-manager", &flags)
    }
}

fn command(folder: &Scratch, program: &str, flags: &[String]) -> Command {
    let assets = env::var_os("KUBEBUILDER_ASSETS")
        .expect("KUBEBUILDER_ASSETS should name a folder with etcd and kube-apiserver; tests/run sets it");
    let log = File::create(folder.join(format!("{program}.log"))).unwrap();
    let mut command = Command::new(PathBuf::from(assets).join(program));
    command.args(flags).stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
    command
}

struct Pool {
    idle: Vec<ControlPlane>,
    lent: usize,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { idle: Vec::new(), lent: 0 });
static RETURNED: Condvar = Condvar::new();

/// An empty cluster, lent to one test at a time.
pub struct Loan(Option<ControlPlane>);

impl Loan {
    pub fn take() -> Self {
        let mut pool = RETURNED.wait_while(POOL.lock().unwrap(), |pool| pool.lent == POOL_SIZE).unwrap();
        pool.lent += 1;
        let used = pool.idle.pop();
        drop(pool);
        // The loan is made first, so that a panic below still frees its place in the pool.
        let mut loan = Self(None);
        loan.0 = Some(used.inspect(|plane| plane.kube.wipe()).unwrap_or_else(ControlPlane::start));
        loan
    }
}

impl Deref for Loan {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        self.0.as_ref().unwrap()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let mut pool = POOL.lock().unwrap();
        pool.lent -= 1;
        pool.idle.extend(self.0.take());
        RETURNED.notify_one();
    }
}
