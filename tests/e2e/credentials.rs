//! Credentials and proxies as people have them.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
};

use crate::harness::*;

fn audit_with_plugin(world: &World, command: &str, script: &str) -> Finished {
    let mut kubeconfig: Value = serde_yaml::from_str(&world.audit().kubeconfig()).unwrap();
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": command, "args": ["-c", script], "interactiveMode": "Never"});
    kubeconfig["users"][0]["user"] = json!({"exec": exec});
    world.audit().env("KUBECONFIG", &world.file(&world.unique("kubeconfig"), kubeconfig.to_string())).run().exits(1)
}

#[test]
fn a_plugin_that_is_missing_or_fails_is_named_and_its_output_is_never_shown() {
    let world = World::new();
    let expired = json!({"status": {"token": world.audit().token(), "expirationTimestamp": "2020-01-01T00:00:00Z"}});
    let fails_later =
        format!("if [ -e ran ]; then echo s3cr3t; echo session over >&2; exit 1; fi; touch ran; echo '{expired}'");
    for (command, script, parts) in [
        ("no-such-plugin", "", ["no-such-plugin cannot be run", "install it"]),
        ("sh", "echo s3cr3t; echo log in first >&2; exit 7", ["status: 7", "log in first"]),
        ("sh", "echo 'status: [s3cr3t'", ["printed no ExecCredential", "by hand"]),
        ("sh", &fails_later, ["credentials cannot be loaded", "session over"]),
    ] {
        let run = audit_with_plugin(&world, command, script);
        assert_mentions(&run.stderr, &parts);
        assert!(!(run.stderr + &run.stdout).contains("s3cr3t"), "{script}");
    }
}

#[test]
fn a_session_that_is_over_comes_with_the_command_that_renews_it() {
    let world = World::new();
    let profiles = "[profile base]\nsso_session = corp\nsso_account_id = 111122223333\nsso_role_name = sre\n\
                    [sso-session corp]\nsso_region = us-east-1\nsso_start_url = https://127.0.0.1/start\n\
                    [profile prod]\nsource_profile = base\nrole_arn = arn:aws:iam::111122223333:role/janitor\n\
                    [profile console]\nlogin_session = arn:aws:iam::111122223333:user/sre\n";
    let audit = |profile| {
        world
            .audit()
            .args(&["--profile", profile])
            .env("AWS_CONFIG_FILE", &world.file("aws-config", profiles))
            .run()
            .exits(1)
    };
    assert_mentions(&audit("prod").stderr, &["aws sso login --profile base"]);
    let login = audit("console").stderr;
    assert!(login.contains("aws login --profile console") && !login.contains("feature"), "{login}");
}

#[test]
fn the_session_of_aws_login_is_used() {
    use sha2::Digest;
    let (world, session) = (World::new(), "arn:aws:iam::111122223333:user/sre");
    let name = String::from_iter(sha2::Sha256::digest(session).iter().map(|byte| format!("{byte:02x}")));
    let token = json!({"accessKeyId": "logged-in", "secretAccessKey": "s", "sessionToken": "t", "accountId": "111122223333", "expiresAt": "2999-01-01T00:00:00Z"});
    let cached = json!({"accessToken": token, "tokenType": "aws_sigv4", "refreshToken": "r", "idToken": "i", "clientId": "c", "dpopKey": "k"});
    world.file(&format!("{name}.json"), cached.to_string());
    let config = world.file("aws-config", format!("[profile console]\nlogin_session = {session}\n"));
    let cache = world.folder.join("").display().to_string();
    world
        .audit()
        .args(&["--profile", "console"])
        .env("AWS_CONFIG_FILE", &config)
        .env("AWS_LOGIN_CACHE_DIRECTORY", &cache)
        .run()
        .exits(0);
    assert!(world.ec2.calls().iter().all(|call| call.caller == "logged-in"));
}

/// Starts a proxy that records where it is asked to connect, and refuses. Returns its URL and that record.
fn proxy() -> (String, Arc<Mutex<Vec<String>>>) {
    let (listener, asked) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<String>>>::default());
    let (url, log) = (format!("http://{}", listener.local_addr().unwrap()), asked.clone());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            log.lock().unwrap().extend(BufReader::new(&stream).lines().next().and_then(Result::ok));
            _ = stream.write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n");
        }
    });
    (url, asked)
}

#[test]
fn both_clients_go_through_https_proxy_unless_no_proxy_names_their_server() {
    let world = World::new();
    let over_tls = world.ec2.url().replace("http:", "https:");
    let asked_for = |no_proxy: &str| {
        let (url, asked) = proxy();
        world
            .janitor(&["doctor"])
            .env("AWS_ENDPOINT_URL", &over_tls)
            .env("HTTPS_PROXY", &url)
            .env("NO_PROXY", no_proxy)
            .run()
            .exits(1);
        let asked = asked.lock().unwrap();
        [&world.kube.url, &over_tls]
            .map(|server| asked.iter().any(|line| line.starts_with(&server.replace("https://", "CONNECT "))))
    };
    assert_eq!([asked_for("example.invalid"), asked_for("example.invalid,127.0.0.1")], [[true; 2], [false; 2]]);
}

#[test]
fn a_profile_that_needs_an_mfa_code_says_so_and_how_to_go_on() {
    let world = World::new();
    let profiles = "[profile base]\naws_access_key_id = base\naws_secret_access_key = s\n\
                    [profile prod]\nsource_profile = base\nrole_arn = arn:aws:iam::111122223333:role/janitor\n\
                    mfa_serial = arn:aws:iam::111122223333:mfa/sre\n";
    let audit = world.audit().args(&["--profile", "prod"]).env("AWS_CONFIG_FILE", &world.file("aws-config", profiles));
    assert_mentions(&audit.run().exits(1).stderr, &["mfa_serial", "aws configure export-credentials --profile prod"]);
}

#[test]
fn the_credential_calls_of_a_profile_obey_the_fips_and_dual_stack_settings() {
    let world = World::new();
    let profiles = "[profile base]\naws_access_key_id = base\naws_secret_access_key = s\n\
                    [profile prod]\nsource_profile = base\nrole_arn = arn:aws:iam::111122223333:role/janitor\n";
    let config = world.file("aws-config", profiles);
    let audit = || world.audit().args(&["--profile", "prod"]).env("AWS_CONFIG_FILE", &config);
    let has_asked_sts = || world.ec2.calls().iter().any(|call| call.action == "AssumeRole");
    // The SDK refuses either setting together with a custom endpoint. So a call that obeys the setting is never sent.
    for setting in ["AWS_USE_FIPS_ENDPOINT", "AWS_USE_DUALSTACK_ENDPOINT"] {
        assert_mentions(&audit().env(setting, "true").run().exits(1).stderr, &["credentials cannot be loaded"]);
        assert!(!has_asked_sts(), "{setting} was ignored");
    }
    audit().run().exits(1);
    assert!(has_asked_sts());
}
